/** Argument names that a provider refuses are changed for the model, and changed back for the server. */

import { MAX_ARGUMENT_DEPTH } from "../../catalog/json-arguments.ts";
import { ToolrackError, unlessThrown } from "../../errors/index.ts";
import { isObject, type JsonObject, nestsDeeperThan, parseJson, stringifyJson } from "../../json/value.ts";
import { mapSchemas, withRemark } from "./draft.ts";
import { targetOf } from "./references.ts";

export interface NameRule {
  readonly allowed: RegExp;
  /** Whether the rule also holds for the members of objects inside the arguments. */
  readonly isNested: boolean;
}

export interface Renaming {
  /** Takes the schema that the renaming was made from, or a provider's form of it. */
  inSchema(schema: JsonObject): JsonObject;
  inText(text: string): string;
  /** The model's arguments under the server's names. A name that is already the server's stays. */
  restore(args: unknown): unknown;
}

/** Providers take 64 characters, which leaves room for a number. */
const LONGEST_STEM = 56;

/** For a schema in the current draft with a flat root. There is none if the provider takes every name. */
export function renamingOf(root: JsonObject, { allowed, isNested }: NameRule): Renaming | undefined {
  const inReach = (schema: JsonObject, change: (one: JsonObject) => JsonObject): JsonObject =>
    isNested ? mapSchemas(schema, change) : change(schema);
  const names = new Set<string>();
  inReach(root, (schema) => {
    for (const name of namesIn(schema)) names.add(name);
    return schema;
  });
  const aliases = aliasesFor(names, allowed);
  if (aliases.size === 0) return undefined;
  const originals = new Map([...aliases].map(([name, alias]) => [alias, name]));

  const restore = (value: unknown, given: readonly unknown[]): unknown => {
    if (typeof value === "string") return restoreInText(value, given);
    if (given.length === 0 || !(Array.isArray(value) || isObject(value))) return value;
    const schemas = withBranches(root, given);
    if (Array.isArray(value)) {
      return value.map((item, at) =>
        restore(
          item,
          schemas.map(({ prefixItems, items }) => Object(prefixItems)[at] ?? items),
        ),
      );
    }
    // The keys of a free-form object are data, so a name is changed only where the schema has it.
    const declared = new Set(schemas.flatMap(namesIn));
    const members = Object.entries(value).map(([key, member]) => {
      const original = originals.get(key);
      const name = original !== undefined && declared.has(original) ? original : key;
      if (name !== key && Object.hasOwn(value, name)) {
        const message = `"${key}" is given twice, once under the name that it stands for. Nothing was called. Send only "${key}".`;
        throw new ToolrackError("invalid_arguments", message);
      }
      return [name, restore(member, isNested ? schemas.flatMap((schema) => schemasOfMember(schema, name)) : [])];
    });
    return Object.fromEntries(members);
  };

  /** Where the schema allows no text, the call's check converts JSON text, so the names in it must be the server's. */
  const restoreInText = (text: string, given: readonly unknown[]): string => {
    if (!/^\s*[[{]/.test(text) || withBranches(root, given).some(mayBeText)) return text;
    const value = unlessThrown(() => parseJson(text));
    if (value === undefined || nestsDeeperThan(value, MAX_ARGUMENT_DEPTH)) return text;
    const restored = stringifyJson(restore(value, given));
    return restored === stringifyJson(value) ? text : restored;
  };

  return {
    inSchema: (schema) => inReach(schema, (one) => renamed(one, aliases)),
    inText: (text) => replaceNames(text, aliases),
    restore: (args) => restore(args, [root]),
  };
}

function mayBeText({ type, $ref, allOf, anyOf, oneOf }: JsonObject): boolean {
  return type === undefined ? !($ref ?? allOf ?? anyOf ?? oneOf) : [type].flat().includes("string");
}

function namesIn({ properties, required }: JsonObject): string[] {
  return [...Object.keys(properties ?? {}), ...((required ?? []) as string[])];
}

/** `filter[id]` becomes `filter_id`. No alias is the name of another argument, or depends on their order. */
function aliasesFor(names: ReadonlySet<string>, allowed: RegExp): Map<string, string> {
  const aliases = new Map<string, string>();
  const taken = new Set(names);
  const counts = new Map<string, number>();
  for (const name of [...names].filter((one) => !allowed.test(one)).sort()) {
    const words = name.normalize("NFKD").replace(/\p{M}/gu, "").match(/\w+/g) ?? ["arg"];
    const stem = words.join("_").replace(/^\d/, "_$&").slice(0, LONGEST_STEM);
    let alias = stem;
    let count = counts.get(stem) ?? 1;
    while (taken.has(alias)) alias = `${stem}_${++count}`;
    counts.set(stem, count);
    taken.add(alias);
    aliases.set(name, alias);
  }
  return aliases;
}

function renamed(given: JsonObject, aliases: ReadonlyMap<string, string>): JsonObject {
  if (!namesIn(given).some((name) => aliases.has(name))) return given;
  const shown = (name: string): string => aliases.get(name) ?? name;
  // `propertyNames` speaks of the server's names.
  const { propertyNames, ...schema } = given;
  const rekey = (keyword: string, change: (value: unknown, name: string) => unknown): void => {
    const members = schema[keyword];
    if (!isObject(members)) return;
    schema[keyword] = Object.fromEntries(
      Object.entries(members).map(([name, one]) => [shown(name), change(one, name)]),
    );
  };
  // The tool's description may use the server's name, and an alias may have kept little of it.
  rekey("properties", (one, name) =>
    aliases.has(name) && one !== false ? withRemark(isObject(one) ? one : {}, `Stands for "${name}".`) : one,
  );
  rekey("dependentRequired", (needed) => (needed as string[]).map(shown));
  rekey("dependentSchemas", (one) => one);
  if (Array.isArray(schema.required)) schema.required = schema.required.map(shown);
  return schema;
}

/** These schemas, and all others that describe the same value. */
function withBranches(root: JsonObject, given: readonly unknown[]): JsonObject[] {
  const found = new Set(given.filter(isObject));
  // The set grows while it is read.
  for (const schema of found) {
    const branches = ["allOf", "anyOf", "oneOf", "if", "then", "else"].flatMap((keyword) => schema[keyword]);
    const dependent = Object.values(schema.dependentSchemas ?? {});
    for (const one of [targetOf(root, String(schema.$ref)), ...branches, ...dependent]) {
      if (isObject(one)) found.add(one);
    }
  }
  return [...found];
}

/** A server's pattern is not run here, since it may be slow, so any of `patternProperties` may apply. */
function schemasOfMember(schema: JsonObject, name: string): unknown[] {
  const { properties, patternProperties, additionalProperties, unevaluatedProperties } = schema;
  if (isObject(properties) && Object.hasOwn(properties, name)) return [properties[name]];
  return [...Object.values(patternProperties ?? {}), additionalProperties, unevaluatedProperties];
}

function replaceNames(text: string, aliases: ReadonlyMap<string, string>): string {
  // A name with no letter, such as "1", cannot be told from the rest of a message.
  const worded = [...aliases].filter(([name]) => /\p{L}/u.test(name));
  if (worded.length === 0) return text;
  const asPointers = worded.map(([name, alias]) => [name.replaceAll("~", "~0").replaceAll("/", "~1"), alias] as const);
  const spellings = new Map([...asPointers, ...worded]);
  const choices = [...spellings.keys()]
    .sort((a, b) => b.length - a.length)
    .map((name) => name.replace(/[$()*+.?[\\\]^{|}]/g, "\\$&"));
  const anyName = new RegExp(`(?<![\\w$-])(?:${choices.join("|")})(?![\\w-])`, "g");
  return text.replace(anyName, (name) => spellings.get(name) ?? name);
}
