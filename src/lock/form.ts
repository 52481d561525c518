/** The one spelling of a definition, in which it is written, compared and shown. */

import { type ToolDefinition, unmended, whyMalformed } from "../catalog/definition.ts";
import { escapeMatches } from "../json/escape.ts";
import { isObject, type JsonObject } from "../json/value.ts";
import { hideIn, type Redact } from "../log/redact.ts";

/** A tool's name, and each definition that it has: more than one where it depends on the client's capabilities. */
export type LockedTools = ReadonlyMap<string, readonly JsonObject[]>;
export type LockedServers = ReadonlyMap<string, LockedTools>;

/** Controls, format marks, tags, variation selectors, fillers and every space but the plain one. */
const INVISIBLE = /(?![ \n])[\p{Cc}\p{Cf}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}\u2800]/gu;

const malformed = new WeakSet<JsonObject>();

/** A lockfile may lack such a tool though its server has not changed, since an earlier Toolrack may have left it out. */
export function isMalformed(form: JsonObject): boolean {
  return malformed.has(form);
}

/** A definition as the lockfile holds it: unmended, with no secret, and with text split into lines, which diff better. */
export function formOf(definition: ToolDefinition, redact: Redact): JsonObject {
  const convert = (value: unknown): unknown => {
    if (typeof value === "string") {
      const text = redact(value);
      return text.includes("\n") ? { $lines: text.split("\n") } : text;
    }
    if (Array.isArray(value)) return value.map(convert);
    if (!isObject(value)) return value;
    // A server's own `$lines` member gains another `$`, so that it cannot pass for text.
    const keyOf = (key: string): string => (/^\$+lines$/.test(key) ? `$${key}` : redact(key));
    return Object.fromEntries(Object.entries(value).map(([key, member]) => [keyOf(key), convert(member)]));
  };
  const form = convert(unmended(definition)) as JsonObject;
  if (whyMalformed(definition)) malformed.add(form);
  return form;
}

export function toolsOf(definitions: readonly ToolDefinition[], redact: Redact): LockedTools {
  const tools = new Map<string, Map<string, JsonObject>>();
  for (const definition of definitions) {
    const [name, form] = [redact(definition.name), formOf(definition, redact)];
    tools.set(name, (tools.get(name) ?? new Map()).set(spell(form), form));
  }
  return new Map([...tools].map(([name, forms]) => [name, [...forms].sort(byKey).map(([, form]) => form)]));
}

/** For comparing, since an entry may spell a secret in a way that its writer did not recognise. */
export function withSecretsHidden(servers: LockedServers, redact: Redact): LockedServers {
  const hidden = (tools: LockedTools): LockedTools =>
    new Map([...tools].map(([name, forms]) => [name, hideIn(forms, redact)]));
  return new Map([...servers].map(([server, tools]) => [server, hidden(tools)]));
}

/** Indented JSON with sorted keys, in which nothing is invisible. */
export function spell(value: unknown): string {
  const sorted = (_: string, member: unknown): unknown =>
    isObject(member) ? Object.fromEntries(Object.entries(member).sort(byKey)) : member;
  return reveal(JSON.stringify(value, sorted, 2));
}

/** Shows each invisible character as an escape, so that a reviewer sees all that a model would read. */
export function reveal(text: string): string {
  return escapeMatches(text, INVISIBLE);
}

/** By code unit, since a locale's order differs between machines. */
function byKey([a]: readonly [string, unknown], [b]: readonly [string, unknown]): number {
  return a < b ? -1 : Number(a > b);
}
