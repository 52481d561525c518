/** The kinds of value in a compose configuration and a registry. Each starts as text. */
import * as z from "zod";
import { LONGEST_TIMEOUT_SECONDS } from "../config/model.ts";

export function matching(pattern: RegExp, rule: string): z.ZodString {
  return z.string(rule).regex(pattern, rule);
}

export function oneOf<const Choices extends readonly string[]>(choices: Choices) {
  return z.enum(choices, `must be one of ${choices.join(", ")}`);
}

export const text = z.string("must be text").regex(/^[^\0]*$/, "cannot hold a NUL character");
export const names = z.array(text, "must be a list of names, such as [first, second]").optional();
const words = z.array(text, 'must be a list of arguments, such as ["node", "main.js"]');
export const command = words.transform((given) => (given.length > 0 ? given : undefined)).optional();
/** An empty list clears the image's own. */
export const entrypoint = words.optional();

/** OSS-CRS reads YAML 1.1, in which `yes` and `on` are true. */
export const flag = z.stringbool({ error: "must be true or false" }).optional();

const SECONDS_RULE = `must be a number of seconds, over 0 and at most ${LONGEST_TIMEOUT_SECONDS}`;
export const seconds = z
  .string(SECONDS_RULE)
  .transform(Number)
  .refine((value) => value > 0 && value <= LONGEST_TIMEOUT_SECONDS, SECONDS_RULE)
  .optional();

const BUDGET_RULE = "must be a number of dollars, over 0";
export const budget = z
  .string(BUDGET_RULE)
  .transform((amount) => Number(amount.replaceAll("_", "")))
  .refine((amount) => amount > 0 && Number.isFinite(amount), BUDGET_RULE)
  .optional();

const CPUSET_RULE = 'must list CPUs and rising ranges, such as "0-3" or "0,2,4-7"';
export const cpuset = z.string(CPUSET_RULE).trim().refine(isCpuset, CPUSET_RULE);

function isCpuset(list: string): boolean {
  return list.split(",").every((part) => {
    const [, first, last = first] = /^(\d+)(?:-(\d+))?$/.exec(part) ?? [];
    return Number(first) <= Number(last);
  });
}

const MEMORY_RULE = "must be a size with a unit, such as 512M or 8G";
const LEAST_MEMORY = 6 * 1024 ** 2;
export const memory = matching(/^\s*\d+(\.\d+)?\s*(B|[KMGT]B?)\s*$/i, MEMORY_RULE)
  .transform((size) => size.replace(/\s/g, "").toUpperCase())
  .transform((size) => {
    const power = "BKMGT".indexOf(size.replace(/[\d.]/g, "").charAt(0));
    return { memory: size, memoryBytes: Math.floor(Number.parseFloat(size) * 1024 ** power) };
  })
  .refine(({ memoryBytes }) => memoryBytes >= LEAST_MEMORY, "must be at least 6M, the least that Docker allows")
  .refine(({ memoryBytes }) => Number.isSafeInteger(memoryBytes), "is too large");

export function isHttpUrl(address: string): boolean {
  return /^https?:\/\/[^\s/\\]\S*$/i.test(address) && URL.canParse(address) && new URL(address).port !== "0";
}

const URL_RULE = "must be an http or https address with its port and path, such as http://server:3000/mcp";
export const url = z.string(URL_RULE).trim().refine(isHttpUrl, URL_RULE);

export const VARIABLE_NAME = /^[A-Za-z_]\w*$/;
export const IMAGE_REFERENCE =
  /^([\w.-]+(:\d+)?\/|\[[\da-f:]+\](:\d+)?\/)?[a-z0-9][a-z0-9._/-]*(:\w[\w.-]*)?(@\w+:[\da-f]+)?$/;
export const IMAGE_RULE = "must be an image reference with a lowercase name, such as example/server:1.0";
