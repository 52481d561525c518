import { unlessThrown } from "../../errors/index.ts";
import { isObject, type JsonObject, stringifyJson } from "../../json/value.ts";
import { mapChildren, withRemark } from "./draft.ts";

type PatternTest = (pattern: string) => boolean;

/** `\p{L}` and other escapes that engines read differently, lookaround, named groups, and empty or nested classes. */
const DIALECT = /\\[pPkc\d]|\\u\{|\(\?[^:]|\[\^?\]|\[[^[\]]*\[/;

export const isPattern: PatternTest = (pattern) => unlessThrown(() => new RegExp(pattern)) !== undefined;

/** OpenAI and Vertex AI compile patterns with engines that lack parts of JavaScript's syntax. */
export const isPlainPattern: PatternTest = (pattern) =>
  !DIALECT.test(pattern.replace(/\\\W/g, "_")) && unlessThrown(() => new RegExp(pattern, "u")) !== undefined;

/** A copy in which each pattern that the provider would refuse is told in words. */
export function withPatternsTold(root: JsonObject, isTaken: PatternTest): JsonObject {
  let told = 0;
  const tell = (schema: JsonObject, remark: string): JsonObject => {
    told += 1;
    return withRemark(schema, remark);
  };
  const visit = ({ not, ...given }: JsonObject): JsonObject => {
    let schema = mapChildren(given, visit);
    if (typeof schema.pattern === "string" && !isTaken(schema.pattern)) {
      const { pattern, ...rest } = schema;
      schema = tell(rest, `Must match the pattern ${pattern}`);
    }
    const refused = Object.keys(schema.patternProperties ?? {}).filter((pattern) => !isTaken(pattern));
    if (refused.length > 0) {
      const { patternProperties, unevaluatedProperties, ...rest } = schema;
      const remark = `Members whose names match a pattern have its schema: ${stringifyJson(given.patternProperties)}`;
      schema = tell({ ...rest, additionalProperties: true }, remark);
    }
    if (not === undefined) return schema;
    // Under `not`, a schema that has lost its pattern would forbid every value.
    const before = told;
    if (isObject(not)) visit(not);
    return told === before ? { ...schema, not } : withRemark(schema, `Must not fit ${stringifyJson(not)}`);
  };
  return visit(root);
}
