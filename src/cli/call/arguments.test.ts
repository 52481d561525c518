import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { stringifyJson } from "../../json/value.ts";
import { buildArguments, splitPairs } from "./arguments.ts";

const build = (schema: object, words: string[], base = {}) =>
  buildArguments({ id: "s:t", inputSchema: { type: "object", ...schema } }, base, splitPairs(words));
const listOf = (type: string) => ({ type: "array", items: { type } });

describe("a value follows its schema", () => {
  it.each([
    [{ type: "string" }, ["1.10"], '"1.10"'],
    [{ type: "string" }, [""], '""'],
    [{ type: "string" }, ["a=b"], '"a=b"'],
    [{ type: "string" }, ['{"a":1}'], '"{\\"a\\":1}"'],
    [{ type: "number" }, ["1.10"], "1.1"],
    [{ type: "number" }, ["1e999"], '"1e999"'],
    [{ type: "integer" }, ["-9007199254740993"], "-9007199254740993"],
    [{ type: "integer" }, ["007"], '"007"'],
    [{ type: "boolean" }, ["false"], "false"],
    [{ type: "boolean" }, ["no"], '"no"'],
    [{ type: "object" }, ['{"id":9007199254740993}'], '{"id":9007199254740993}'],
    [{ type: ["integer", "null"] }, ["null"], "null"],
    [{ type: ["string", "null"] }, ["null"], '"null"'],
    [{ type: ["string", "number"] }, ["1.10"], '"1.10"'],
    [{ enum: ["1", "2"] }, ["1"], '"1"'],
    [{ enum: [1, "auto"] }, ["1"], "1"],
    [{ anyOf: [{ type: "integer" }, { type: "string", const: "auto" }] }, ["5"], "5"],
    [{ $ref: "#/$defs/version" }, ["2"], '"2"'],
    [listOf("string"), ["1.10"], '["1.10"]'],
    [listOf("string"), ["[id].tsx"], '["[id].tsx"]'],
    [listOf("string"), ['["a","b"]'], '["a","b"]'],
    [listOf("string"), ["[]"], "[]"],
    [listOf("integer"), ["1", "2"], "[1,2]"],
    [listOf("object"), ['{"a":1}'], '[{"a":1}]'],
    [{ anyOf: [{ type: "string" }, listOf("string")] }, ["a"], '"a"'],
    [{ anyOf: [{ type: "string" }, listOf("string")] }, ["a", "b"], '["a","b"]'],
    [{}, ["5"], "5"],
    [{}, ["true"], "true"],
    [{}, ["1.10"], '"1.10"'],
    [{}, ["9007199254740993"], "9007199254740993"],
  ])("%j reads %j as %s", (schema, texts, json) => {
    const words = texts.map((text) => `x=${text}`);
    const args = build({ properties: { x: schema }, $defs: { version: { type: "string" } } }, words);
    expect(stringifyJson(args.x)).toBe(json);
  });

  it("leaves any text for a string as it was typed", () => {
    const schema = { properties: { x: { type: "string" } } };
    fc.assert(fc.property(fc.oneof(fc.string(), fc.json()), (text) => build(schema, [`x=${text}`]).x === text));
  });
});

describe("keys", () => {
  const properties = { path: { type: "string" }, dryRun: { type: "boolean" }, tags: listOf("string") };

  it.each([
    [["dryrun=true"], {}, '"dryrun" is not an argument. Did you mean dryRun? Nothing was called.'],
    [[], { dry_run: true }, "Did you mean dryRun?"],
    [["colour=red"], {}, "It takes: path, dryRun, tags."],
    [["path=a", "path=b"], {}, '"path" is given 2 times'],
    [["tags=[a,b]"], {}, '"tags" looks like a list, and is not valid JSON'],
    [["path=a", "b"], {}, "Argument 2 is not key=value"],
    [["=a"], {}, "Argument 1 is not key=value"],
  ])("refuses %j over %j", (words, base, message) => {
    expect(() => build({ properties }, words, base)).toThrow(message);
  });

  it.each([
    [{ properties }, ["path=b"], { path: "a", dryRun: true }, { path: "b", dryRun: true }],
    [{ properties }, [], { colour: "red" }, { colour: "red" }],
    [{ properties, required: ["id"] }, ["id=1"], {}, { id: 1 }],
    [{ properties, additionalProperties: { type: "string" } }, ["n=1"], {}, { n: "1" }],
    [{ oneOf: [{ properties }, { properties: { n: { type: "string" } } }] }, ["n=1"], {}, { n: "1" }],
    [{}, ["__proto__={}"], {}, JSON.parse('{"__proto__":{}}')],
  ])("accepts case %#", (schema, words, base, expected) => {
    expect(JSON.stringify(build(schema, words, base))).toBe(JSON.stringify(expected));
  });
});
