/**
 * Turns a server's schema, of any draft and with any flaws, into the JSON Schema 2020-12 that calls are checked against.
 * What cannot be checked is left out, in such a way that the result refuses nothing that the server's schema may allow.
 */

import { isObject, type JsonObject, oncePer } from "../../json/value.ts";
import { isPortable } from "../../patterns/dialects.ts";
import { follow } from "../schema-types.ts";

export type Checkable = boolean | Conditions;

export interface Conditions extends JsonObject {
  type?: string | string[];
  enum?: unknown[];
  required?: string[];
  properties?: Record<string, Checkable>;
  additionalProperties?: Checkable;
  prefixItems?: Checkable[];
  items?: Checkable;
  allOf?: Checkable[];
  anyOf?: Checkable[];
  oneOf?: Checkable[];
  /** Always `#/$defs/NUMBER`, and never dangling. */
  $ref?: string;
  $defs?: Record<string, Checkable>;
}

const TYPES: readonly unknown[] = ["string", "number", "integer", "boolean", "null", "array", "object"];
const isCount = (value: unknown): boolean => Number.isInteger(value) && (value as number) >= 0;
const isNames = (value: unknown): boolean => Array.isArray(value) && value.every((name) => typeof name === "string");
const isFilled = (value: unknown): value is unknown[] => Array.isArray(value) && value.length > 0;
const each = (keywords: string, fits: (value: unknown) => boolean) =>
  keywords.split(" ").map((keyword) => [keyword, fits] as const);

/** The keywords that hold no schema, and the values that each can have. */
const PLAIN = new Map<string, (value: unknown) => boolean>([
  ["type", (value) => (isFilled(value) ? value : [value]).every((type) => TYPES.includes(type))],
  ["const", () => true],
  ["enum", isFilled],
  ["required", isNames],
  ["pattern", (value) => typeof value === "string"],
  ["uniqueItems", (value) => typeof value === "boolean"],
  ["multipleOf", (value) => Number.isFinite(value) && (value as number) > 0],
  ["dependentRequired", (value) => isObject(value) && Object.values(value).every(isNames)],
  ...each("minimum maximum exclusiveMinimum exclusiveMaximum", Number.isFinite),
  ...each("minLength maxLength minItems maxItems minProperties maxProperties minContains maxContains", isCount),
]);
const HOLDS_ONE = new Set(
  "items contains additionalProperties propertyNames not if then else unevaluatedItems unevaluatedProperties".split(
    " ",
  ),
);
const HOLDS_LIST = new Set(["allOf", "anyOf", "oneOf", "prefixItems"]);
const HOLDS_MAP = new Set(["properties", "patternProperties", "dependentSchemas", "dependencies"]);
const REFERS = new Set(["$ref", "$dynamicRef", "$recursiveRef"]);

export function checkable(schema: JsonObject): Conditions {
  const first = rewrite(schema, false);
  // Any reference may lead to the part that was loosened.
  return first.isLoose && first.root.$defs ? rewrite(schema, true).root : first.root;
}

function rewrite(whole: JsonObject, doubtsReferences: boolean): { root: Conditions; isLoose: boolean } {
  const written = new Map<JsonObject, { conditions: Conditions; isLoose: boolean }>();
  const targets = new Map<unknown, { number: number; resource: JsonObject }>();
  /** Grows whenever something is written that may allow more than the server does. */
  let loosened = 0;

  function referTo(reference: unknown, within: JsonObject): string | undefined {
    if (typeof reference !== "string") return undefined;
    const [address = "", fragment = ""] = reference.split("#");
    const byName = (name: string): unknown => namedParts(whole).get(name);
    const resource = address === "" ? within : byName(address);
    if (!isObject(resource)) return undefined;
    const pointer = `#${fragment}`;
    const target = /^#\/?$/.test(pointer) ? resource : pointer[1] === "/" ? follow(pointer, resource) : byName(pointer);
    if (!isObject(target) && typeof target !== "boolean") return undefined;
    if (!targets.has(target)) targets.set(target, { number: targets.size, resource });
    return `#/$defs/${targets.get(target)?.number}`;
  }

  function write(node: unknown, resource: JsonObject): Checkable {
    if (typeof node === "boolean") return node;
    if (!isObject(node)) return ++loosened > 0;
    const known = written.get(node);
    if (known?.isLoose) loosened += 1;
    if (known) return known.conditions;
    const before = loosened;
    let conditions = conditionsOf(inLatestDraft(node), /^[^#]/.test(String(node.$id ?? "")) ? node : resource);
    if ((node.nullable === true || node.default === null) && !namesNull(conditions)) {
      loosened += 1;
      const isPlain = !["enum", "const", "$ref", "not", "if", ...HOLDS_LIST].some((keyword) => keyword in conditions);
      if (!isPlain) conditions = { anyOf: [conditions, { type: "null" }] };
      else if (conditions.type) conditions.type = [conditions.type, "null"].flat();
    }
    written.set(node, { conditions, isLoose: loosened > before });
    return conditions;
  }

  function conditionsOf(node: JsonObject, resource: JsonObject): Conditions {
    const conditions: Conditions = {};
    const loose = new Set<string>();
    for (const [keyword, value] of Object.entries(node)) {
      const before = loosened;
      const kept = usable(keyword, value, resource);
      if (kept !== undefined) conditions[REFERS.has(keyword) ? "$ref" : keyword] = kept;
      if (loosened > before) loose.add(keyword);
    }
    const drop = (...keywords: string[]): void => {
      for (const keyword of keywords) delete conditions[keyword];
    };
    // Under these keywords, a part that allows more would make the whole allow less.
    if (loose.has("not")) drop("not");
    if (loose.has("if")) drop("if", "then", "else");
    if (loose.has("contains")) drop("maxContains");
    if (loose.size > 0) drop("unevaluatedProperties", "unevaluatedItems");
    if (loose.has("prefixItems") && !conditions.prefixItems) drop("items");
    const lacks = (keyword: string): boolean => loose.has(keyword) && !conditions[keyword];
    if (lacks("patternProperties") || (lacks("properties") && !isEmpty(node.properties))) drop("additionalProperties");
    if (conditions.oneOf && (loose.has("oneOf") || node.discriminator)) {
      loosened += 1;
      if (conditions.anyOf) conditions.allOf = [...(conditions.allOf ?? []), { anyOf: conditions.oneOf }];
      else conditions.anyOf = conditions.oneOf;
      drop("oneOf");
    }
    return conditions;
  }

  /** Nothing for a keyword that checks nothing, or whose value cannot be used. */
  function usable(keyword: string, value: unknown, resource: JsonObject): unknown {
    const inner = (one: unknown): Checkable => write(one, resource);
    const fits = PLAIN.get(keyword);
    if (fits) {
      if (keyword === "pattern" && typeof value === "string" && !isPortable(value)) loosened += 1;
      if (fits(value)) return value;
    } else if (HOLDS_ONE.has(keyword)) return inner(value);
    else if (HOLDS_LIST.has(keyword)) {
      if (isFilled(value)) return value.map(inner);
    } else if (HOLDS_MAP.has(keyword)) {
      if (isObject(value) && (keyword !== "patternProperties" || Object.keys(value).every(isPortable))) {
        const member = (one: unknown): unknown => (keyword === "dependencies" && isNames(one) ? one : inner(one));
        return Object.fromEntries(Object.entries(value).map(([name, one]) => [name, member(one)]));
      }
    } else if (REFERS.has(keyword)) {
      const reference = referTo(value, resource);
      if (reference === undefined || doubtsReferences) loosened += 1;
      return reference;
    } else return undefined;
    loosened += 1;
    return undefined;
  }

  const top = write(whole, whole) as Conditions;
  // A loop and no recursion, since a chain of references may be long. Writing one target may add others.
  const bodies: Checkable[] = [];
  for (const [target, { resource }] of targets) bodies.push(write(target, resource));
  const $defs = Object.fromEntries(bodies.map((body, number) => [number, moved(body, number)]));
  return { root: bodies.length > 0 ? { ...top, $defs } : top, isLoose: loosened > 0 };
}

/** Leaves a reference in a target's own place, so that no part stands in the result twice. */
function moved(body: Checkable, number: number): Checkable {
  if (typeof body === "boolean") return body;
  const copy = { ...body };
  for (const keyword of Object.keys(body)) delete body[keyword];
  body.$ref = `#/$defs/${number}`;
  return copy;
}

/** Servers mix drafts whatever `$schema` says, so each keyword is read by its own form. */
function inLatestDraft(node: JsonObject): JsonObject {
  let latest = node;
  if (Array.isArray(node.items)) {
    const { items, additionalItems = true, ...rest } = node;
    latest = { ...rest, prefixItems: items, items: additionalItems };
  }
  for (const [flag, bound] of [
    ["exclusiveMinimum", "minimum"],
    ["exclusiveMaximum", "maximum"],
  ] as const) {
    if (node[flag] !== true) continue;
    const { [bound]: limit, ...rest } = latest;
    latest = { ...rest, [flag]: limit };
  }
  return latest;
}

function namesNull({ type, anyOf, enum: values }: Conditions): boolean {
  if (type) return [type].flat().includes("null") && (values?.includes(null) ?? true);
  return anyOf?.some((branch) => isObject(branch) && branch.type === "null") ?? false;
}

/** PHP writes an empty object as an empty list, and Go as null. */
function isEmpty(value: unknown): boolean {
  return value === null || (Array.isArray(value) && value.length === 0);
}

const namedParts = oncePer((whole: JsonObject) => namedIn(whole, new Map()));

/** The parts that have an id, or an anchor, which is kept as `#NAME`. A name that two parts have leads nowhere. */
function namedIn(node: unknown, found: Map<string, unknown>): Map<string, unknown> {
  if (typeof node !== "object" || node === null) return found;
  const { $id, id, $anchor, $dynamicAnchor } = node as JsonObject;
  const anchors = [$anchor, $dynamicAnchor].map((anchor) => typeof anchor === "string" && `#${anchor}`);
  for (const name of new Set([$id ?? id, ...anchors])) {
    if (typeof name !== "string") continue;
    const key = name.replace(/#$/, "");
    found.set(key, found.has(key) ? undefined : node);
  }
  for (const member of Object.values(node)) namedIn(member, found);
  return found;
}
