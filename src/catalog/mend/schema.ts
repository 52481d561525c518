/** Mends a tool's JSON Schemas. A condition that cannot be read is left out, so that it refuses no value. */

import { unlessThrown } from "../../errors/index.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import { follow } from "../schema-types.ts";
import { asList, flag, listOf, type Mend, mapMembers, numberWhere, prose, text } from "./values.ts";

const HOLD_ONE = new Set([
  ...["additionalProperties", "unevaluatedProperties", "propertyNames", "not", "if", "then", "else"],
  ...["items", "additionalItems", "unevaluatedItems", "contains"],
]);
const HOLD_LIST = new Set(["allOf", "anyOf", "oneOf", "prefixItems"]);
const HOLD_NAMED = new Set([
  ...["properties", "patternProperties", "$defs", "definitions"],
  ...["dependentSchemas", "dependencies"],
]);
const HOLD_DATA = new Set(["const", "default", "enum", "examples"]);

const TYPES = new Map(
  Object.entries({
    string: ["str"],
    integer: ["int", "long", "int32", "int64"],
    number: ["float", "double", "decimal"],
    boolean: ["bool"],
    array: ["list"],
    object: ["dict", "map"],
    null: ["none"],
  }).flatMap(([type, others]) => [type, ...others].map((name) => [name, type] as const)),
);

const typeName: Mend<string> = (value) => TYPES.get(value === null ? "null" : (text(value)?.toLowerCase() ?? ""));
const onlyText: Mend<string> = (value) => (typeof value === "string" ? value : undefined);
const isEmpty = (value: unknown): boolean => value === null || value === "" || asList(value).length === 0;
const unique = <Item>(list: Item[]): Item[] => (new Set(list).size === list.length ? list : [...new Set(list)]);
const names: Mend<string[]> = (value) =>
  Array.isArray(value) || (typeof value === "string" && flag(value) === undefined && value !== "")
    ? unique(listOf(onlyText)(value) ?? [])
    : undefined;
const number = numberWhere();

function each(keywords: string, mend: Mend): [string, Mend][] {
  return keywords.split(" ").map((keyword) => [keyword, mend]);
}

const KEYWORDS = new Map<string, Mend>([
  ...each("title description $comment", prose),
  ...each("$schema $id $anchor $ref $dynamicRef pattern format contentEncoding contentMediaType", onlyText),
  ...each("uniqueItems deprecated readOnly writeOnly nullable", flag),
  ...each("minimum maximum", number),
  // Draft 4 has a flag here.
  ...each("exclusiveMinimum exclusiveMaximum", (value) => (typeof value === "boolean" ? value : number(value))),
  ...each(
    "minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains",
    numberWhere((count) => Number.isInteger(count) && count >= 0),
  ),
  ["multipleOf", numberWhere((step) => step > 0)],
  ["required", names],
  // Ajv would answer with a promise.
  ["$async", () => undefined],
  ["dependentRequired", (value) => (isObject(value) ? mapMembers(value, names) : undefined)],
  ["enum", (value) => (Array.isArray(value) && value.length > 0 ? value : undefined)],
  ["examples", (value) => (value === null ? undefined : asList(value))],
  [
    "type",
    (value) => {
      if (!Array.isArray(value)) return value === null ? undefined : typeName(value);
      return value.length > 0 && value.every(typeName) ? unique(listOf(typeName)(value) ?? []) : undefined;
    },
  ],
]);

/** Without one of these, a branch may fit values that were meant for another. */
const TELLS_APART = ["type", "enum", "pattern", "patternProperties", "properties", "$ref", "$dynamicRef"];

type Change = (schema: JsonObject) => JsonObject;

/** Applies `change` to a schema and then to each schema in it. Only what changes is copied. */
function rewrite(schema: JsonObject, change: Change): JsonObject {
  const inner = (value: unknown): unknown => (isObject(value) ? rewrite(value, change) : value);
  return mapMembers(change(schema), (value, keyword) => {
    if (HOLD_NAMED.has(keyword)) return isObject(value) ? mapMembers(value, inner) : value;
    if (!HOLD_ONE.has(keyword) && !HOLD_LIST.has(keyword)) return value;
    return Array.isArray(value) ? listOf(inner)(value) : inner(value);
  });
}

function without(schema: JsonObject, ...keywords: string[]): JsonObject {
  return mapMembers(schema, (value, keyword) => (keywords.includes(keyword) ? undefined : value));
}

function subschema(value: unknown): JsonObject | boolean {
  if (isObject(value) || typeof value === "boolean") return value;
  const type = typeof value === "string" ? typeName(value) : undefined;
  return type ? { type } : {};
}

function mendKeyword(value: unknown, keyword: string): unknown {
  if (HOLD_NAMED.has(keyword)) {
    if (!isObject(value)) return Array.isArray(value) && value.length === 0 ? {} : undefined;
    return mapMembers(value, (one, name) => {
      // .NET numbers every object with an `$id`, which a validator would take for the address of these schemas.
      if (name === "$id" && (typeof one === "string" || keyword !== "properties")) return undefined;
      return keyword === "dependencies" && Array.isArray(one) ? names(one) : subschema(one);
    });
  }
  if (HOLD_LIST.has(keyword) || (keyword === "items" && Array.isArray(value) && value.length > 0)) {
    return isEmpty(value) ? undefined : listOf(subschema)(value);
  }
  if (HOLD_ONE.has(keyword)) {
    if (isObject(value)) return value;
    return flag(value) ?? (keyword === "items" && value !== null ? subschema(value) : undefined);
  }
  const mend = KEYWORDS.get(keyword);
  return mend ? mend(value) : value;
}

function withValidKeywords(sent: JsonObject): JsonObject {
  const schema = mapMembers(sent, mendKeyword);
  const { properties } = schema;
  if (!isObject(properties)) return isEmpty(sent.properties) ? schema : without(schema, "additionalProperties");
  if (schema.required !== undefined) return schema;
  // Draft 3 and OpenAPI's parameters say it in the property.
  const required = Object.keys(properties).filter((name) => {
    const property = properties[name];
    return isObject(property) && property.required === true && !("default" in property);
  });
  return required.length > 0 ? { ...schema, required } : schema;
}

/** Where a condition is missing, these keywords could refuse a value that the whole schema allows. */
function withoutExclusions(schema: JsonObject): JsonObject {
  const rest = without(schema, "oneOf", "not", "if", "then", "else", "unevaluatedProperties", "unevaluatedItems");
  return schema.oneOf ? { anyOf: schema.oneOf, ...rest } : rest;
}

const LONGEST_CHAIN = 32;

/** Whether a reference leads to a schema, and not in a circle of references. */
function resolves(root: JsonObject, reference: unknown, isSchema: (target: JsonObject) => boolean): boolean {
  let target = follow(reference, root);
  if (typeof target !== "boolean" && !(isObject(target) && isSchema(target))) return false;
  for (let steps = 0; steps < LONGEST_CHAIN; steps++) {
    if (!isObject(target)) return true;
    target = follow(target.$ref, root);
  }
  return false;
}

function schemasIn(root: JsonObject): Set<JsonObject> {
  const all = new Set<JsonObject>();
  rewrite(root, (schema) => {
    all.add(schema);
    return schema;
  });
  return all;
}

/** `checkerOf` gives the test of a reference within one schema. */
function mendSchema(
  sent: JsonObject,
  change: Change,
  checkerOf: (root: JsonObject) => (reference: string) => boolean,
): JsonObject {
  let hasLostCondition = false;
  let hasReferences = false;
  const withoutDangling = (root: JsonObject): JsonObject => {
    if (!hasReferences) return root;
    const isSound = checkerOf(root);
    return rewrite(root, (schema) => {
      if (typeof schema.$ref !== "string" || isSound(schema.$ref)) return schema;
      hasLostCondition = true;
      return without(schema, "$ref");
    });
  };
  const readable = rewrite(sent, (schema) => {
    const mended = change(schema);
    hasReferences ||= "$ref" in mended;
    hasLostCondition ||= mended !== schema && TELLS_APART.some((key) => !(key in mended) && !isEmpty(schema[key]));
    return mended;
  });
  const linked = withoutDangling(readable);
  const root = hasLostCondition ? withoutDangling(rewrite(linked, withoutExclusions)) : linked;
  if (!isObject(root.properties)) return root;
  // The older revisions allow only objects as the schemas of the top properties.
  const properties = mapMembers(root.properties, (one) => (one === true ? {} : one === false ? { not: {} } : one));
  return properties === root.properties ? root : { ...root, properties };
}

export function mendInputSchema(sent: JsonObject): JsonObject {
  return mendSchema(sent, withValidKeywords, (root) => {
    const named = [...schemasIn(root)].filter((one) => one.$id ?? one.id ?? one.$anchor ?? one.$dynamicAnchor);
    const hasInnerNames = named.some((one) => one !== root);
    const id = text(root.$id ?? root.id);
    // Where parts have names of their own, only a validator can tell what a reference means.
    return (reference) =>
      hasInnerNames ||
      resolves(root, id && reference.startsWith(id) ? reference.slice(id.length) || "#" : reference, () => true) ||
      named.some((one) => reference === `#${one.$anchor ?? one.$dynamicAnchor}`);
  });
}

/** The dialects that the SDK's clients know. A schema that names none is 2020-12. */
const DIALECT = /^https?:\/\/json-schema\.org\/(draft\/20(20-12|19-09)|draft-0[67])\/schema#?$/;

/** A client has one validator for all tools, where these clash with another schema's, or are refused. */
const UNSHAREABLE = [
  ...["$id", "id", "$anchor", "$dynamicAnchor", "$dynamicRef", "$recursiveAnchor", "$recursiveRef"],
  ...["formatMinimum", "formatMaximum", "formatExclusiveMinimum", "formatExclusiveMaximum"],
];

const isJavaScriptPattern = (source: string): boolean => unlessThrown(() => new RegExp(source, "u")) !== undefined;

/** Clients compile each output schema when they list, and the older ones lose the whole list if one fails. */
export function mendOutputSchema(sent: JsonObject): JsonObject {
  const dialect = DIALECT.test(text(sent.$schema) ?? "") ? String(sent.$schema) : undefined;
  const hasTuplesInItems = dialect !== undefined && !dialect.includes("2020-12");
  const isRefused = (schema: JsonObject, value: unknown, keyword: string): boolean => {
    switch (keyword) {
      case "$schema":
        return dialect === undefined;
      case "pattern":
        return !isJavaScriptPattern(String(value));
      case "patternProperties":
        return !Object.keys(value as JsonObject).every(isJavaScriptPattern);
      case "additionalProperties":
        return isObject(schema.patternProperties) && isRefused(schema, schema.patternProperties, "patternProperties");
      case "exclusiveMinimum":
      case "exclusiveMaximum":
        return typeof value === "boolean";
      case "nullable":
        return schema.type === undefined || (value === false && asList(schema.type).includes("null"));
      case "format":
        // No draft has it, and the clients' test for it refuses local addresses and can take minutes.
        return value === "url";
      case "items":
        // Older clients read every schema as draft 7, where `items` also applies to what `prefixItems` describes.
        return Array.isArray(value) ? !hasTuplesInItems : "prefixItems" in schema;
      default:
        if (UNSHAREABLE.includes(keyword)) return true;
        if ([HOLD_ONE, HOLD_LIST, HOLD_NAMED, HOLD_DATA].some((known) => known.has(keyword))) return false;
        // A validator looks for names under unknown keywords too.
        return isObject(value) && /"\$(id|anchor|dynamicAnchor)":/.test(JSON.stringify(value));
    }
  };
  const change: Change = (given) => {
    const schema = withValidKeywords(given);
    return mapMembers(schema, (value, keyword) => (isRefused(schema, value, keyword) ? undefined : value));
  };
  return mendSchema(sent, change, (root) => {
    const mended = schemasIn(root);
    return (reference) => resolves(root, reference, (target) => mended.has(target));
  });
}
