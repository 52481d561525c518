import { follow } from "../../catalog/schema-types.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import { mapChildren } from "./draft.ts";

const DEFS = "#/$defs/";
/** References can double a schema's size at each level, so inlining stops after this many. */
const MAX_INLINED = 200;
/** Or once the copies after each target's first hold this many characters. */
const MAX_REPEATED_CHARS = 1_000_000;

/**
 * Rewrites every schema that is in use with `change`, and moves whatever a `$ref` points at into the root's `$defs`,
 * where later steps cannot move it from under the pointer. A reference that leads nowhere is dropped.
 */
export function gatherReferences(root: JsonObject, change: (schema: JsonObject) => JsonObject): JsonObject {
  const names = new Map<JsonObject, string>();
  const freeName = namer();
  const visit = (given: JsonObject): JsonObject => {
    const { $ref, ...schema } = mapChildren(change(given), visit);
    const target = typeof $ref === "string" ? targetOf(root, $ref) : undefined;
    if (!target) return schema;
    if (!names.has(target)) names.set(target, freeName(String($ref)));
    return { ...schema, $ref: DEFS + names.get(target) };
  };
  const gathered = visit(root);
  const defs: [string, JsonObject][] = [];
  // The map grows while it is read.
  for (const [target, name] of names) defs.push([name, visit(target)]);
  return defs.length === 0 ? gathered : { ...gathered, $defs: Object.fromEntries(defs) };
}

/** Where a schema comes back to itself, only its type and description remain. */
export function inlineReferences({ $defs, ...root }: JsonObject): JsonObject {
  let inlined = 0;
  let repeated = 0;
  const sizes = new Map<JsonObject, number>();
  const hasRoomFor = (target: JsonObject): boolean => {
    if (++inlined > MAX_INLINED) return false;
    const size = sizes.get(target);
    if (size === undefined) sizes.set(target, JSON.stringify(target).length);
    else repeated += size;
    return size === undefined || repeated <= MAX_REPEATED_CHARS;
  };
  const visit = ({ $ref, ...own }: JsonObject, open: readonly unknown[]): JsonObject => {
    const schema = mapChildren(own, (child) => visit(child, open));
    const target = targetOf({ $defs }, String($ref));
    if (!target) return schema;
    if (open.includes($ref) || !hasRoomFor(target)) {
      const outline = ["type", "description"]
        .filter((keyword) => keyword in target)
        .map((keyword) => [keyword, target[keyword]]);
      return { ...Object.fromEntries(outline), ...schema };
    }
    const shared = visit(target, [...open, $ref]);
    const extendsIt = isObject(shared.properties) && isObject(schema.properties);
    return extendsIt ? { allOf: [shared, schema] } : { ...shared, ...schema };
  };
  return visit(root, []);
}

export function targetOf(root: JsonObject, reference: string): JsonObject | undefined {
  const found = follow(reference, root);
  return isObject(found) ? found : undefined;
}

/** Gives each reference a name that it has given to no other. */
function namer(): (reference: string) => string {
  const counts = new Map<string, number>();
  return (reference) => {
    const start = Math.max(reference.lastIndexOf("#"), reference.lastIndexOf("/")) + 1;
    const stem = reference.slice(start).replace(/\W/g, "_") || "root";
    let name = stem;
    let count = counts.get(stem) ?? 1;
    while (counts.has(name)) name = `${stem}${++count}`;
    counts.set(name, 1).set(stem, count);
    return name;
  };
}

interface Fields {
  readonly properties: readonly [name: string, schema: unknown][];
  readonly required: readonly string[];
}

const REFUSED_AT_ROOT = ["$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const", "if", "then", "else"];

/** One plain object with the properties of every branch. It requires what all the alternatives require. */
export function flattenRoot(root: JsonObject): JsonObject {
  const known = new Map<JsonObject, Fields>();
  const choices = new Set<string>();

  const fieldsOf = (schema: unknown): Fields => {
    if (!isObject(schema)) return { properties: [], required: [] };
    const seen = known.get(schema);
    if (seen) return seen;
    const own = { properties: Object.entries(schema.properties ?? {}), required: (schema.required ?? []) as string[] };
    known.set(schema, own);
    const all = [targetOf(root, String(schema.$ref)), ...listOf(schema.allOf)].map(fieldsOf);
    const either = [schema.anyOf, schema.oneOf].map((branches) => eitherOf(listOf(branches).map(fieldsOf)));
    const parts = [...new Set([own, ...all, ...either])];
    const fields = {
      properties: [...new Set(parts.flatMap(({ properties }) => properties))],
      required: [...new Set(parts.flatMap(({ required }) => required))],
    };
    known.set(schema, fields);
    return fields;
  };

  const eitherOf = (branches: readonly Fields[]): Fields => {
    const lists = [...new Set(branches)].map(({ required }) => new Set(required));
    const common = new Set([...(lists[0] ?? [])].filter((name) => lists.every((list) => list.has(name))));
    const extras = lists.map((list) => [...list].filter((name) => !common.has(name)).join(" and "));
    if (extras.length > 0 && !extras.includes("")) choices.add(`Give ${extras.join(", or ")}.`);
    return { properties: [...new Set(branches)].flatMap(({ properties }) => properties), required: [...common] };
  };

  const { properties, required } = fieldsOf(root);
  const description = [root.description, ...choices].filter(Boolean).join(" ");
  return {
    ...Object.fromEntries(Object.entries(root).filter(([keyword]) => !REFUSED_AT_ROOT.includes(keyword))),
    type: "object",
    properties: merged(properties),
    ...(required.length > 0 && { required }),
    ...(description !== "" && { description }),
  };
}

/** A property that branches describe differently may take any of their forms. */
function merged(properties: Fields["properties"]): JsonObject {
  const forms = new Map<string, Map<string, unknown>>();
  for (const [name, schema] of properties) {
    forms.set(name, (forms.get(name) ?? new Map()).set(JSON.stringify(schema), schema));
  }
  return Object.fromEntries(
    [...forms].map(([name, found]) => {
      const anyOf = [...found.values()];
      return [name, anyOf.length === 1 ? anyOf[0] : { anyOf }];
    }),
  );
}

function listOf(value: unknown): unknown[] {
  return Array.isArray(value) ? value : [];
}
