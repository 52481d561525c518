/** Servers write a schema's patterns for their own language. What JavaScript would read otherwise is left to them. */

import { Pattern } from "./pattern.ts";
import { isValid } from "./syntax.ts";

/** The escapes that mean without the `u` flag what they mean elsewhere. Others, such as `\A`, become plain letters. */
const COMMON_ESCAPES = /\\(?:[^A-Za-z]|[bBdDsSwWfnrtv]|x[\da-fA-F]{2}|u[\da-fA-F]{4}|c[A-Z]|k<)/g;
const ESCAPES = /\\./gs;
const CLASSES = /\[[^\]]*\]/g;
/** A POSIX class or an intersection, in a class. */
const FOREIGN_MEMBER = /^\[.*(?:\[:\^?[a-z]{4,6}:\]|&&)/s;
const NOT_ASCII = /[^\0-\x7f]/;

/** The flags under which JavaScript reads a pattern as its author meant it, if there are any. */
function flagsFor(source: string): "u" | "" | undefined {
  const flags = (["u", ""] as const).find((one) => isValid(source, one));
  if (flags === undefined) return undefined;
  const bare = source.replace(flags === "u" ? ESCAPES : COMMON_ESCAPES, "_");
  if (bare.match(CLASSES)?.some((members) => FOREIGN_MEMBER.test(members))) return undefined;
  // A bracket that is left over closes a nested class, and `{,3}` is a repeat in Python.
  return bare.includes("\\") || /\]|\{,\d/.test(bare.replace(CLASSES, "_")) ? undefined : flags;
}

/** In Python, Rust and .NET, `\w`, `\d`, `\s` and `\b` know all of Unicode. */
function dependsOnUnicode(source: string): boolean {
  return source.match(ESCAPES)?.some((escaped) => /[wdsb]/i.test(escaped)) ?? false;
}

/** Whether `schemaPattern` surely judges every text. A property such as `\p{L}` is too slow to look into here. */
export function isPortable(source: string): boolean {
  return !/\\p/i.test(source) && !dependsOnUnicode(source) && flagsFor(source) !== undefined;
}

/** A schema's `pattern`. It matches each text that only the server can judge. */
export function schemaPattern(source: string): Pick<Pattern, "test" | "toString"> {
  const flags = flagsFor(source);
  if (flags === undefined) return new Pattern("", "");
  const pattern = new Pattern(source, flags);
  if (!dependsOnUnicode(source)) return pattern;
  return { test: (text) => NOT_ASCII.test(text) || pattern.test(text), toString: () => pattern.toString() };
}
