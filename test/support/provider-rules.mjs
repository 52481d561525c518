// What each provider refuses in a tool. It shares no code with the adapters, so that it can catch them out.
import Ajv2020 from "ajv/dist/2020.js";

const isDraft2020 = new Ajv2020({ strict: false }).getSchema("https://json-schema.org/draft/2020-12/schema");

function* everySchema(schema) {
  if (typeof schema !== "object" || schema === null) return;
  if (!Array.isArray(schema)) yield schema;
  const named = ["properties", "patternProperties", "$defs", "definitions"].map((key) =>
    Object.values(schema[key] ?? {}),
  );
  const direct = ["items", "prefixItems", "additionalProperties", "anyOf", "oneOf", "allOf", "not"].map(
    (key) => schema[key],
  );
  for (const child of [...named, ...direct].flat()) yield* everySchema(child);
}

const anywhere = (test) => (tool) => [...everySchema(tool.schema)].some((schema) => test(schema, tool.schema));
const is = (schema, type) => [schema.type].flat().includes(type);
const atRoot =
  (...keywords) =>
  ({ schema }) =>
    schema.type !== "object" || keywords.some((keyword) => keyword in schema);
const nameIsNot =
  (pattern) =>
  ({ name }) =>
    !pattern.test(name);
const follow = (root, pointer) =>
  pointer
    .split("/")
    .slice(1)
    .reduce((at, step) => at?.[step], root);

const COMMON = {
  "no description": ({ description }) => !description,
  "dangling $ref": anywhere(({ $ref }, root) => $ref !== undefined && !($ref.startsWith("#") && follow(root, $ref))),
};
const arrayWithoutItems = anywhere((schema) => is(schema, "array") && (!schema.items || Array.isArray(schema.items)));

const namesOf = ({ properties }) => Object.keys(properties ?? {});

/** Each is refused by an engine that the provider was seen to use. A token is an escape, or else one character. */
const foreignPattern = anywhere(({ pattern, patternProperties }) =>
  [pattern ?? [], Object.keys(patternProperties ?? {})].flat().some((one) => {
    const tokens = String(one).match(/\\u\{|\\.|\(\?[^:]|./gs) ?? [];
    return tokens.some((token) => /^(?:\(\?|\\u\{|\\[pPkhzG1-9])/.test(token));
  }),
);

export const RULES = {
  openai: {
    ...COMMON,
    name: nameIsNot(/^[\w-]{1,64}$/),
    "root is no plain object": atRoot("anyOf", "oneOf", "allOf", "enum", "not"),
    "object without properties": anywhere((schema) => is(schema, "object") && !schema.properties),
    "array without items": arrayWithoutItems,
    "pattern of another dialect": foreignPattern,
  },
  anthropic: {
    ...COMMON,
    name: nameIsNot(/^[\w-]{1,128}$/),
    "root is no plain object": atRoot("anyOf", "oneOf", "allOf"),
    "argument name": ({ schema }) => namesOf(schema).some((name) => !/^[a-zA-Z0-9_.-]{1,64}$/.test(name)),
    "not draft 2020-12": ({ schema }) => !isDraft2020(schema),
  },
  gemini: {
    ...COMMON,
    name: nameIsNot(/^[A-Za-z_][\w.-]{0,63}$/),
    "root is no plain object": atRoot(),
    "array without items": arrayWithoutItems,
    "pattern of another dialect": foreignPattern,
    "argument name": anywhere((schema) => namesOf(schema).some((name) => !/^[a-zA-Z_][a-zA-Z0-9_]{0,63}$/.test(name))),
    "keyword beside $ref": anywhere((schema) => schema.$ref && Object.keys(schema).some((key) => key[0] !== "$")),
    "required name is undeclared": anywhere(
      ({ required, properties }) =>
        Array.isArray(required) && required.some((name) => properties?.[name] === undefined),
    ),
  },
};

/** The rules that `{ name, description, schema }` breaks. */
export function brokenRules(provider, tool) {
  return Object.keys(RULES[provider]).filter((rule) => RULES[provider][rule](tool));
}
