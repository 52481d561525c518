import type { InputSchema, ToolDefinition } from "../../catalog/definition.ts";
import type { JsonObject } from "../../json/value.ts";
import { inCurrentDraft, mapSchemas } from "./draft.ts";
import { type NameRule, type Renaming, renamingOf } from "./names.ts";
import { isPattern, isPlainPattern, withPatternsTold } from "./patterns.ts";
import { flattenRoot, gatherReferences, inlineReferences } from "./references.ts";

export type Provider = "openai" | "anthropic" | "gemini" | "portable";

interface Form {
  /** Starts from the common form. */
  mend(schema: JsonObject): JsonObject;
  readonly names?: NameRule;
}

const GEMINI: Form = { mend: forGemini, names: { allowed: /^[A-Za-z_]\w{0,63}$/, isNested: true } };

const PROVIDERS: Record<Provider, Form> = {
  openai: { mend: forOpenai },
  anthropic: { mend: forAnthropic, names: { allowed: /^[\w.-]{1,64}$/, isNested: false } },
  gemini: GEMINI,
  /** For a framework, which does not say what model it will ask. Gemini's form meets the others' rules too. */
  portable: GEMINI,
};

/** A copy that the provider accepts. It may allow more than the original, against which calls are still checked. */
export function schemaFor(provider: Provider, inputSchema: InputSchema): InputSchema {
  const { mend, names } = PROVIDERS[provider];
  const common = commonForm(structuredClone(inputSchema));
  const renaming = names && renamingOf(common, names);
  return (renaming ? renaming.inSchema(mend(common)) : mend(common)) as InputSchema;
}

export function renamesArguments(provider: Provider): boolean {
  return PROVIDERS[provider].names !== undefined;
}

/** The renaming that `schemaFor` applies, if it applies one. */
export function renamingFor(provider: Provider, inputSchema: InputSchema): Renaming | undefined {
  const { names } = PROVIDERS[provider];
  return names && renamingOf(commonForm(inputSchema), names);
}

/** Never empty, which Bedrock refuses. */
export function descriptionOf({ description, title, name }: ToolDefinition): string {
  return description?.trim() || title?.trim() || name;
}

/** Valid draft 2020-12, with no combinator at the root. Each provider's form starts from this one. */
export function commonForm(schema: JsonObject): JsonObject {
  return flattenRoot(gatherReferences(schema, inCurrentDraft));
}

function forAnthropic(schema: JsonObject): JsonObject {
  return withPatternsTold(schema, isPattern);
}

function forOpenai(schema: JsonObject): JsonObject {
  return mapSchemas(withPatternsTold(schema, isPlainPattern), withMembers);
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
  const inlined = withPatternsTold(inlineReferences(schema), isPlainPattern);
  return mapSchemas(inlined, (one) => withMembers(withDeclaredNames(withEnum(one))));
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
