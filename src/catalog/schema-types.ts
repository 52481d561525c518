import { unlessThrown } from "../errors/index.ts";
import { isObject, type JsonObject } from "../json/value.ts";

/** A schema and all those that it may stand for, through local references and combinators. */
export function branchesOf(schema: unknown, root: JsonObject, seen = new Set<JsonObject>()): JsonObject[] {
  if (!isObject(schema) || seen.has(schema)) return [];
  seen.add(schema);
  const inner = [follow(schema.$ref, root), schema.anyOf, schema.oneOf, schema.allOf].flat();
  return [schema, ...inner.flatMap((branch) => branchesOf(branch, root, seen))];
}

/** The JSON types that a schema names. Empty where it names none. */
export function typesOf(schema: unknown, root: JsonObject): Set<string> {
  const named = branchesOf(schema, root).flatMap((branch) => {
    if (branch.type !== undefined) return [branch.type].flat().map(String);
    const values: unknown[] = "const" in branch ? [branch.const] : Array.isArray(branch.enum) ? branch.enum : [];
    return values.map((value) => (value === null ? "null" : Array.isArray(value) ? "array" : typeof value));
  });
  return new Set(named);
}

/** What a `$ref` within the same document points at. */
export function follow(reference: unknown, root: JsonObject): unknown {
  if (typeof reference !== "string" || !/^#(\/|$)/.test(reference)) return undefined;
  let node: unknown = root;
  for (const step of reference.split("/").slice(1)) {
    const key = unlessThrown(() => decodeURIComponent(step).replaceAll("~1", "/").replaceAll("~0", "~"));
    if (key === undefined || typeof node !== "object" || node === null || !Object.hasOwn(node, key)) return undefined;
    node = (node as JsonObject)[key];
  }
  return node;
}
