/** An MCP client throws away a result that does not fit the tool's `outputSchema`, though the tool has run. */

import { Ajv, type Options } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import { fullFormats } from "ajv-formats/dist/formats.js";
import { unlessThrown } from "../../errors/index.ts";
import {
  ExactInteger,
  isObject,
  type JsonObject,
  mapLeaves,
  oncePer,
  parseJson,
  stringifyJson,
} from "../../json/value.ts";
import { Pattern, Postponed, postponeCheck } from "../../patterns/pattern.ts";
import { convertArguments } from "../arguments.ts";
import type { InputSchema } from "../definition.ts";
import { LOOP_REQUIRED } from "../validation/bounds.ts";
import { type Check, compileInParts, isLarge } from "../validation/parts.ts";
import { beginCheck, endCheck } from "../validation/work.ts";
import { mapMembers } from "./values.ts";

const NOTE =
  "The tool ran and reported no error. Its result is marked as one only because it does not fit the tool's outputSchema. Do not repeat the call for that reason.";

/** What the SDK's clients check, at a bounded cost. */
const OPTIONS: Options = {
  strict: false,
  meta: false,
  validateSchema: false,
  formats: fullFormats,
  allErrors: true,
  inlineRefs: false,
  loopRequired: LOOP_REQUIRED,
  logger: false,
  code: {
    optimize: false,
    regExp: Object.assign((source: string) => new Pattern(source, "u"), { code: "Pattern" }),
  },
};

const checkOf = oncePer((schema: JsonObject): Check => {
  const { $schema = "2020-12", ...rest } = schema;
  if (isLarge(rest) && postponeCheck("unless in a long turn")) throw new Postponed();
  const Validator = /2020-12/.test(String($schema)) ? Ajv2020 : /2019-09/.test(String($schema)) ? Ajv2019 : Ajv;
  return unlessThrown(() => compileInParts(new Validator(OPTIONS), rest)) ?? (() => []);
});

/** What is too costly to check here is left to the client. */
function fits(schema: JsonObject, value: unknown): boolean {
  if (value === undefined) return false;
  const rounded = (leaf: unknown): unknown => (leaf instanceof ExactInteger ? Number(leaf.digits) : leaf);
  beginCheck();
  try {
    const check = checkOf(schema);
    return check(value).length === 0 || check(mapLeaves(value, rounded)).length === 0;
  } catch (error) {
    if (error instanceof Postponed) throw error;
    return schema.type !== "object" || isObject(value);
  } finally {
    endCheck();
  }
}

function withoutNullMembers(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withoutNullMembers);
  return isObject(value) ? mapMembers(value, (one) => (one === null ? undefined : withoutNullMembers(one))) : value;
}

const parsed = (text: unknown): unknown => (typeof text === "string" ? unlessThrown(() => parseJson(text)) : undefined);

/**
 * The result in a form that such a client accepts. Data is never made up: where nothing that the server said fits, all
 * of it is given as text in an error result, the only kind that clients take without structured content.
 */
export function fitToOutputSchema(result: JsonObject, schema: JsonObject): JsonObject {
  const sent = result.structuredContent;
  if (sent === undefined ? result.isError === true : fits(schema, sent)) return result;
  const { structuredContent, ...rest } = result;
  const content = result.content as JsonObject[];
  const texts = content.flatMap(({ type, text }) => (type === "text" ? [text] : []));
  const json = sent === undefined ? undefined : stringifyJson(sent);
  const isRepeated = json === undefined || texts.some((text) => stringifyJson(parsed(text)) === json);
  const whole = isRepeated ? content : [...content, { type: "text", text: json }];
  if (result.isError === true) return { ...rest, content: whole };

  const said = sent === undefined ? (texts.length === 1 ? texts[0] : undefined) : sent;
  const data = parsed(said) ?? said;
  // Python's SDK declares a plain value as the member `result`.
  const isWrapped = said !== undefined && isObject(schema.properties) && "result" in schema.properties;
  // Conversion keeps the nulls that the schema allows. It also keeps one whose `default` is null, which clients refuse.
  const converted = isObject(data) ? convertArguments(schema as InputSchema, data) : data;
  const wrapped = isWrapped ? [{ result: said }, { result: data }] : [];
  const readings = [...new Set([data, converted, withoutNullMembers(converted), ...wrapped])];
  const fitting = readings.find((reading) => fits(schema, reading));
  if (fitting !== undefined) return { ...rest, content: whole, structuredContent: fitting };
  return { ...rest, content: [...whole, { type: "text", text: NOTE }], isError: true };
}
