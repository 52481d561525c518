import type { InputSchema, ToolDefinition } from "../../catalog/definition.ts";
import type { JsonObject } from "../../json/value.ts";
import { inCurrentDraft, mapSchemas } from "./draft.ts";
import { flattenRoot, gatherReferences, inlineReferences } from "./references.ts";

const PROVIDERS = {
  openai: forOpenai,
  anthropic: forAnthropic,
  gemini: forGemini,
  /** For a framework, which does not say what model it will ask. Gemini's form meets the others' rules too. */
  portable: forGemini,
};

type Provider = keyof typeof PROVIDERS;

/** A copy that the provider accepts. It may allow more than the original, against which calls are still checked. */
export function schemaFor(provider: Provider, inputSchema: InputSchema): InputSchema {
  return PROVIDERS[provider](structuredClone(inputSchema)) as InputSchema;
}

/** Never empty, which Bedrock refuses. */
export function descriptionOf({ description, title, name }: ToolDefinition): string {
  return description?.trim() || title?.trim() || name;
}

/** Valid draft 2020-12, with no combinator at the root. The other providers' forms start from this one. */
function forAnthropic(schema: JsonObject): JsonObject {
  return flattenRoot(gatherReferences(schema, inCurrentDraft));
}

function forOpenai(schema: JsonObject): JsonObject {
  return mapSchemas(forAnthropic(schema), withMembers);
}

/** Every object has `properties`, and every array a schema in `items`. */
function withMembers(given: JsonObject): JsonObject {
  const schema = { ...given };
  const types = [schema.type].flat();
  if (types.includes("object") && !schema.properties) {
    schema.properties = {};
    // Empty `properties` alone would read as "send nothing".
    schema.additionalProperties ??= true;
  }
  if (types.includes("array") && typeof schema.items !== "object") {
    if (schema.items === false) schema.maxItems ??= Array.isArray(schema.prefixItems) ? schema.prefixItems.length : 0;
    schema.items = {};
  }
  return schema;
}

/** For `parametersJsonSchema`. Gemini's response schemas limit recursion and `$ref`'s neighbours, so none is sent. */
function forGemini(schema: JsonObject): JsonObject {
  return mapSchemas(inlineReferences(forAnthropic(schema)), (one) => withMembers(withDeclaredNames(withEnum(one))));
}

function withEnum({ const: only, ...schema }: JsonObject): JsonObject {
  return only === undefined ? schema : { ...schema, enum: [only] };
}

/** Gemini refuses a name in `required` that `properties` lacks. */
function withDeclaredNames(schema: JsonObject): JsonObject {
  const properties = (schema.properties ?? {}) as JsonObject;
  const missing = ((schema.required ?? []) as string[]).filter((name) => !Object.hasOwn(properties, name));
  if (missing.length === 0) return schema;
  return { ...schema, properties: { ...properties, ...Object.fromEntries(missing.map((name) => [name, {}])) } };
}
