/** The `when` of a rule: CEL over `args`, `agent`, `mode` and `tool`. */

import { isAbsolute, relative, sep } from "node:path";
import { Environment } from "@marcbachmann/cel-js";
import { messageOf } from "../errors/index.ts";
import { ExactInteger, isObject } from "../json/value.ts";
import type { Condition } from "./model.ts";
import { locate, READINGS, type Reading } from "./real-path.ts";

/** One run of a condition. It is synchronous, so the functions that CEL calls find it here. */
interface Evaluation {
  /** Absent for a remote server, whose links cannot be seen from here. */
  readonly reading: Reading | undefined;
  /** The strings in the condition, with any of which it may compare the names that it goes through. */
  readonly literals: readonly string[];
  /** Whether another reading of its paths could give another answer. */
  dependsOnReading: boolean;
  /** Kept apart from CEL's errors, which `||` and `&&` may pass over. */
  doubt: string | undefined;
}

let current: Evaluation;

const CEL = new Environment({ enableOptionalTypes: true, homogeneousAggregateLiterals: false })
  .registerVariable("args", "map")
  .registerVariable("agent", "string")
  .registerVariable("mode", "string")
  .registerVariable("tool", "string")
  .registerFunction("within(string, string): bool", within);

/** Throws for an expression that could never give true or false. So does the condition, where it cannot tell. */
export function compileCondition(source: string): Condition {
  const { valid, type, error } = CEL.check(source);
  if (!valid) throw new Error(firstLine(error));
  if (type !== "bool" && type !== "dyn") throw new Error(`it gives a ${type}, not true or false`);
  const evaluate = CEL.parse(source);
  const literals = literalsIn(evaluate.ast);
  return ({ isLocal, ...facts }) => {
    const variables = { ...facts, args: asCel(facts.args) };
    const holds = (reading: Reading | undefined): boolean => {
      current = { reading, literals, dependsOnReading: false, doubt: undefined };
      let outcome: unknown;
      try {
        outcome = evaluate(variables);
      } catch (thrown) {
        throw new Error(current.doubt ?? firstLine(thrown));
      }
      if (current.doubt) throw new Error(current.doubt);
      if (typeof outcome !== "boolean") throw new Error("it gave neither true nor false");
      return outcome;
    };
    // Rules only narrow, so one applies if it does in any way that the server may read the paths.
    return holds(isLocal ? READINGS[0] : undefined) || (current.dependsOnReading && READINGS.slice(1).some(holds));
  };
}

function literalsIn(node: unknown): string[] {
  if (Array.isArray(node)) return node.flatMap(literalsIn);
  if (typeof node !== "object" || node === null || !("op" in node && "args" in node)) return [];
  return node.op === "value" && typeof node.args === "string" ? [node.args] : literalsIn(node.args);
}

/** Only the server knows where a relative path starts. Either answer would open some rule, so there is none. */
function within(path: string, folder: string): boolean {
  if (!isAbsolute(path) || !isAbsolute(folder) || path.includes("\0")) throw new Error("within needs absolute paths");
  if (!current.reading) return isUnder(path, folder);
  const [place, real] = [locate(path, current.reading), locate(folder, READINGS[0])];
  current.dependsOnReading ||= place.hasLinks || path.includes("..");
  // The folder may itself be a link, and naming it is no way out of it.
  return isUnder(place.path, real.path) || (real.hasLinks && relative(folder, path) === "" && !path.includes(".."));
}

function isUnder(path: string, folder: string): boolean {
  const route = relative(folder, path);
  return route !== ".." && !route.startsWith(`..${sep}`) && !isAbsolute(route);
}

/** Maps, so that an argument named `constructor` is an argument like any other. */
function asCel(value: unknown): unknown {
  if (value instanceof ExactInteger) return BigInt(value.digits);
  if (Array.isArray(value)) return value.map(asCel);
  if (!isObject(value)) return value;
  // A server that copies its arguments by assignment would inherit members that the condition never saw.
  if (Object.hasOwn(value, "__proto__")) throw new Error("the arguments have a member named __proto__");
  const members = Object.entries(value).filter(([, member]) => member !== undefined);
  // CEL takes no subclass of Map, so the methods are replaced on the instance.
  return Object.assign(new Map(members.map(([name, member]) => [name, asCel(member)])), IN_DOUBT);
}

const IN_DOUBT = { get: getUnlessInDoubt, keys: listing("keys"), [Symbol.iterator]: listing("entries") };

/** `exists`, the other macros and `==` go through a map's names, and look none of them up. */
function listing(method: "keys" | "entries") {
  return function (this: Map<string, unknown>): Iterable<unknown> {
    for (const literal of current.literals) this.get(literal);
    return Map.prototype[method].call(this);
  };
}

const spellings = new WeakMap<object, Map<string, string[]>>();

/** A server that ignores case, as Go's JSON decoder does, would obey a `Force` where the rule looked for `force`. */
function getUnlessInDoubt(this: Map<string, unknown>, name: string): unknown {
  if (typeof name !== "string") return undefined;
  const byFolded = spellings.get(this) ?? groupByFolded(this);
  const other = byFolded.get(folded(name))?.find((spelling) => spelling !== name);
  if (other !== undefined) {
    current.doubt ??= `it reads "${name.slice(0, 100)}", and the call has "${other.slice(0, 100)}". Use only the first spelling`;
  }
  return Map.prototype.get.call(this, name);
}

function groupByFolded(members: Map<string, unknown>): Map<string, string[]> {
  const byFolded = new Map<string, string[]>();
  for (const name of Map.prototype.keys.call(members))
    byFolded.set(folded(name), [name, ...(byFolded.get(folded(name)) ?? []).slice(0, 1)]);
  spellings.set(members, byFolded);
  return byFolded;
}

/** Both ways, since Go also takes the long s for `s` and the Kelvin sign for `k`. */
function folded(name: string): string {
  return name.toUpperCase().toLowerCase();
}

function firstLine(error: unknown): string {
  return messageOf(error).split("\n", 1)[0]?.slice(0, 200) ?? "";
}
