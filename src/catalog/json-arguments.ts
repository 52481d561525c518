import { ToolrackError } from "../errors/index.ts";
import { ExactInteger, isObject, type JsonObject, nestsDeeperThan } from "../json/value.ts";

export const MAX_ARGUMENT_DEPTH = 100;
const AS_ASSIGNED = { enumerable: true, writable: true, configurable: true };

/** The arguments as the server will read them, with a `Date` as text and so on. Checks must see exactly that. */
export function asSent(args: unknown): { sent: JsonObject; hasLargeIntegers: boolean; values: number } {
  if (!isObject(args)) throw new ToolrackError("invalid_arguments", "the arguments must be an object");
  let hasLargeIntegers = false;
  let values = 0;
  // One pass, since listing the members of a large object is the dearest part of a check.
  const copy = (value: unknown, key: string, levels: number): unknown => {
    values += 1;
    if (typeof value === "string" || Number.isFinite(value)) return value;
    const isPlain = Array.isArray(value) || (isObject(value) && typeof value.toJSON !== "function");
    if (isPlain ? levels === 0 : nestsDeeperThan(value, levels)) {
      throw new ToolrackError("too_large", `the arguments nest deeper than the limit of ${MAX_ARGUMENT_DEPTH}`);
    }
    if (!isPlain) {
      const leaf = asJson(value, key);
      hasLargeIntegers ||= leaf instanceof ExactInteger;
      return leaf;
    }
    if (Array.isArray(value)) return value.map((item) => copy(item, key, levels - 1));
    const members: JsonObject = {};
    for (const name of Object.keys(value)) {
      const member = copy(value[name], name, levels - 1);
      if (name === "__proto__") Object.defineProperty(members, name, { ...AS_ASSIGNED, value: member });
      else members[name] = member;
    }
    return members;
  };
  const sent = copy(args, "", MAX_ARGUMENT_DEPTH) as JsonObject;
  return { sent, hasLargeIntegers, values };
}

function asJson(leaf: unknown, key: string): unknown {
  if (typeof leaf === "bigint") return Number.isSafeInteger(Number(leaf)) ? Number(leaf) : new ExactInteger(leaf);
  if (typeof leaf === "function" || typeof leaf === "symbol" || (typeof leaf === "number" && !Number.isFinite(leaf))) {
    throw new ToolrackError("invalid_arguments", `"${key}" is no JSON value.`);
  }
  return isObject(leaf) ? JSON.parse(JSON.stringify(leaf)) : leaf;
}
