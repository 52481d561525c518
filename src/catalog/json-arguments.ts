import { ToolrackError } from "../errors/index.ts";
import { ExactInteger, isObject, type JsonObject, mapLeaves, nestsDeeperThan } from "../json/value.ts";

const MAX_ARGUMENT_DEPTH = 100;

/** The arguments as the server will read them, with a `Date` as text and so on. Checks must see exactly that. */
export function asSent(args: unknown): { sent: JsonObject; hasLargeIntegers: boolean } {
  if (!isObject(args)) throw new ToolrackError("invalid_arguments", "the arguments must be an object");
  if (nestsDeeperThan(args, MAX_ARGUMENT_DEPTH)) {
    throw new ToolrackError("too_large", `the arguments nest deeper than the limit of ${MAX_ARGUMENT_DEPTH}`);
  }
  let hasLargeIntegers = false;
  const sent = mapLeaves(args, (leaf, key) => {
    const value = asJson(leaf, key);
    hasLargeIntegers ||= value instanceof ExactInteger;
    return value;
  }) as JsonObject;
  return { sent, hasLargeIntegers };
}

function asJson(leaf: unknown, key: string): unknown {
  if (typeof leaf === "bigint") return Number.isSafeInteger(Number(leaf)) ? Number(leaf) : new ExactInteger(leaf);
  if (typeof leaf === "function" || typeof leaf === "symbol" || (typeof leaf === "number" && !Number.isFinite(leaf))) {
    throw new ToolrackError("invalid_arguments", `"${key}" is no JSON value.`);
  }
  return isObject(leaf) ? JSON.parse(JSON.stringify(leaf)) : leaf;
}
