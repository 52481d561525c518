import { isObject, type JsonObject } from "../../json/value.ts";

/** The keywords that hold schemas: one, a list, or one for each name. Whatever else a schema holds is data. */
const HOLDS_ONE = [
  "items",
  "contains",
  "additionalProperties",
  "propertyNames",
  "unevaluatedItems",
  "unevaluatedProperties",
  "contentSchema",
  "not",
  "if",
  "then",
  "else",
];
const HOLDS_LIST = ["allOf", "anyOf", "oneOf", "prefixItems"];
const HOLDS_NAMED = ["properties", "patternProperties", "dependentSchemas", "$defs"];

function mapValues(object: JsonObject, change: (value: unknown, key: string) => unknown): JsonObject {
  return Object.fromEntries(Object.entries(object).map(([key, value]) => [key, change(value, key)]));
}

/** A copy with `change` applied to the schemas directly inside. `true` and `false` stay as they are. */
export function mapChildren(schema: JsonObject, change: (child: JsonObject) => JsonObject): JsonObject {
  const one = (child: unknown): unknown => (typeof child === "boolean" ? child : change(isObject(child) ? child : {}));
  return mapValues(schema, (value, keyword) => {
    if (HOLDS_ONE.includes(keyword)) return one(value);
    if (HOLDS_LIST.includes(keyword) && Array.isArray(value)) return value.map(one);
    return HOLDS_NAMED.includes(keyword) && isObject(value) ? mapValues(value, one) : value;
  });
}

/** A copy with `change` applied to every schema, innermost first. */
export function mapSchemas(schema: JsonObject, change: (schema: JsonObject) => JsonObject): JsonObject {
  return change(mapChildren(schema, (child) => mapSchemas(child, change)));
}

/** A copy whose description ends with a line for the model. */
export function withRemark(schema: JsonObject, remark: string): JsonObject {
  return { ...schema, description: schema.description ? `${schema.description}\n${remark}` : remark };
}

// Any draft of JSON Schema, and what servers write in the belief that it is one, as valid draft 2020-12.
type Test = (value: unknown) => boolean;

const TYPES = new Set<unknown>(["object", "array", "string", "number", "integer", "boolean", "null"]);
const BOUNDS = { minimum: "exclusiveMinimum", maximum: "exclusiveMaximum" };

const isText: Test = (value) => typeof value === "string";
const isFilledList: Test = (value) => Array.isArray(value) && value.length > 0;
const isNames: Test = (value) => Array.isArray(value) && value.every(isText);

/** A keyword that is not here, or whose value fails its test, is left out. That only widens what a model may try. */
const KEYWORDS: readonly [keywords: readonly string[], fits: Test][] = [
  [HOLDS_ONE, (value) => isObject(value) || typeof value === "boolean"],
  [[...HOLDS_LIST, "enum"], isFilledList],
  [HOLDS_NAMED.filter((keyword) => keyword !== "$defs"), isObject],
  [["$ref", "title", "description", "format", "pattern", "contentEncoding", "contentMediaType"], isText],
  [["type", "const", "default"], (value) => value !== undefined],
  [Object.entries(BOUNDS).flat(), Number.isFinite],
  [["multipleOf"], (value) => Number.isFinite(value) && Number(value) > 0],
  [
    ["Length", "Items", "Properties", "Contains"].flatMap((counted) => [`min${counted}`, `max${counted}`]),
    (value) => Number.isInteger(value) && Number(value) >= 0,
  ],
  [["uniqueItems", "deprecated", "readOnly", "writeOnly"], (value) => typeof value === "boolean"],
  [["examples"], Array.isArray],
  [["required"], isNames],
  [["dependentRequired"], (value) => isObject(value) && Object.values(value).every(isNames)],
];
const FITS = new Map(KEYWORDS.flatMap(([keywords, fits]) => keywords.map((keyword) => [keyword, fits] as const)));

/** One schema's own keywords. The schemas inside it are the caller's to visit. */
export function inCurrentDraft(given: JsonObject): JsonObject {
  const schema: JsonObject = { ...given, type: typeOf(given) };
  if (Array.isArray(given.items)) Object.assign(schema, { prefixItems: given.items, items: given.additionalItems });
  if (Array.isArray(given.required)) schema.required = [...new Set(given.required)];
  for (const [bound, exclusive] of Object.entries(BOUNDS)) {
    if (given[exclusive] === true) Object.assign(schema, { [exclusive]: given[bound], [bound]: undefined });
  }
  const needs = Object.entries(isObject(given.dependencies) ? given.dependencies : {});
  const dependent = {
    dependentRequired: needs.flatMap(([name, need]) => (Array.isArray(need) ? [[name, [...new Set(need)]]] : [])),
    dependentSchemas: needs.filter(([, need]) => !Array.isArray(need)),
  };
  for (const [keyword, entries] of Object.entries(dependent)) {
    if (entries.length > 0) schema[keyword] = { ...(schema[keyword] as object), ...Object.fromEntries(entries) };
  }
  return Object.fromEntries(Object.entries(schema).filter(([keyword, value]) => FITS.get(keyword)?.(value)));
}

function typeOf({ type, nullable }: JsonObject): unknown {
  const named = [type].flat();
  if (named.length === 0 || !named.every((name) => TYPES.has(name))) return undefined;
  const types = [...new Set(nullable === true ? [...named, "null"] : named)];
  return types.length === 1 ? types[0] : types;
}
