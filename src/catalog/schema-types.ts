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

export function follow(reference: unknown, root: JsonObject): unknown {
  if (typeof reference !== "string" || !reference.startsWith("#/")) return undefined;
  const steps = reference
    .slice(2)
    .split("/")
    .map((step) => step.replaceAll("~1", "/").replaceAll("~0", "~"));
  return steps.reduce<unknown>(
    (node, step) => (Object.hasOwn(Object(node), step) ? (node as JsonObject)[step] : undefined),
    root,
  );
}
