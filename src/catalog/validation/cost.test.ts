import { Ajv2020 } from "ajv/dist/2020.js";
import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { Matches } from "../../patterns/pattern.ts";
import { checkArguments } from "../arguments.ts";
import { stepsTaken } from "./work.ts";

const list = <T>(count: number, item: (at: number) => T) => Array.from({ length: count }, (_, at) => item(at));
const named = (count: number, member: (at: number) => unknown) =>
  Object.fromEntries(list(count, (at) => [`p${at}`, member(at)]));
const taking = (value: unknown, more = {}) => ({ type: "object", properties: { value }, ...more });

function outcomeOf(schema: object, args: object): string {
  try {
    checkArguments(schema as never, args);
    return "valid";
  } catch (error) {
    return `${error.code}: ${error.message}`;
  }
}

/** As the pipeline checks a call. */
async function inTurns(schema: object, args: object) {
  const matches = new Matches();
  for (let turns = 1; ; turns++) {
    const outcome = matches.attempt(() => outcomeOf(schema, args));
    if (outcome) return { outcome, turns };
    await matches.settle("caller");
  }
}

const strings = { type: "array", items: { type: "string" } };
const many = list(50_000, () => 1);
const members = named(5000, () => 1);

it.each([
  ["items", strings, many, 0],
  ["items in an alternative", { anyOf: [strings, { type: "null" }] }, many, 0],
  ["unevaluatedItems", { unevaluatedItems: { type: "string" } }, many, 0],
  ["additionalProperties", { additionalProperties: false }, members, 60],
  ["unevaluatedProperties", { unevaluatedProperties: false }, members, 60],
  ["propertyNames", { propertyNames: { maxLength: 1 } }, members, 60],
  ["required", { required: Object.keys(members) }, {}, 1],
])("stops at ten faults of %s", (_keyword, schema, value, stepsToList) => {
  expect(outcomeOf(taking(schema), { value })).toMatch(/^invalid_arguments/);
  expect(stepsTaken()).toBeLessThan(5000 * stepsToList + 500);
});

describe.each(["$ref", "$dynamicRef"])("a filter that recurs through %s", (keyword) => {
  const self = { [keyword]: keyword === "$ref" ? "#/$defs/filter" : "#filter" };
  const node = (op: string) => ({ properties: { of: { items: self }, op: { const: op } }, required: ["op"] });
  const branches = ["and", "or", "equals"].map(node);
  const nest = (levels: number, op: string): object =>
    levels === 0 ? { op } : { op: "or", of: [nest(levels - 1, op)] };

  it.each([
    ["anyOf", { anyOf: branches }],
    ["oneOf", { oneOf: branches }],
    ["allOf", { allOf: [node("or"), node("or")] }],
    ["if", { if: node("and"), else: node("or") }],
    ["unevaluatedProperties", { anyOf: branches, unevaluatedProperties: false }],
  ])("costs the same at each level with %s, valid or not", (_name, filter) => {
    const schema = taking({ $ref: "#/$defs/filter" }, { $defs: { filter: { $dynamicAnchor: "filter", ...filter } } });
    for (const [op, outcome] of [
      ["or", /^valid/],
      ["xor", /^invalid_arguments/],
    ] as const) {
      const [shallow, deep] = [20, 40].map((levels) => {
        expect(outcomeOf(schema, { value: nest(levels, op) })).toMatch(outcome);
        return stepsTaken();
      });
      expect(deep).toBeLessThan(shallow * 4);
    }
  });
});

it("follows references that double at each of 60 levels", () => {
  const next = (at: number) => ({ $ref: `#/$defs/p${at + 1}` });
  const $defs = { ...named(60, (at) => ({ allOf: [next(at), next(at)] })), p60: { type: "string" } };
  const schema = taking(next(-1), { $defs });
  expect(outcomeOf(schema, { value: "a" })).toBe("valid");
  expect(outcomeOf(schema, { value: 1 })).toBe('invalid_arguments: "value" must be string.');
});

it("compiles only the properties of a wide schema that a call gives", () => {
  const properties = { ...named(20_000, (at) => ({ maxLength: at })), broken: { $ref: "#/nowhere" } };
  const schema = { type: "object", properties, additionalProperties: false };
  expect(outcomeOf(schema, { p19999: "a" })).toBe("valid");
  expect(outcomeOf(schema, { broken: undefined })).toBe("valid");
  expect(outcomeOf(schema, { p1: "ab", q19999: 1 })).toBe(
    'invalid_arguments: "q19999" is not an argument. Did you mean p19999? "p1" must NOT have more than 1 characters.',
  );
  expect(outcomeOf(schema, { broken: 1 })).toBe("valid");
});

it("gives the event loop back while it compiles much, and never for a small call", async () => {
  const schema = { type: "object", properties: named(1000, (at) => ({ maximum: at })) };
  const { outcome, turns } = await inTurns(schema, { ...named(1000, (at) => at), p999: 1000 });
  expect(outcome).toBe('invalid_arguments: "p999" must be <= 999.');
  expect(turns).toBeGreaterThan(3);
  expect(await inTurns(taking(strings), { value: ["a"] })).toEqual({ outcome: "valid", turns: 1 });
});

it("copies large arguments once, however many turns their check takes", async () => {
  let reads = 0;
  const value = list(400_000, () => "a");
  const args = Object.defineProperty({}, "value", { enumerable: true, get: () => ++reads && value });
  const { outcome, turns } = await inTurns(taking(strings), args);
  expect([outcome, turns > 1, reads]).toEqual(["valid", true, 1]);
});

it("checks 150,000 rows against a model with optional fields and a pattern with lookahead", async () => {
  const optional = { anyOf: [{ type: "string" }, { type: "null" }] };
  const properties = { ...named(6, () => optional), mail: { pattern: String.raw`^(?!\.)\w+@(\w+\.)+\w+$` } };
  const row = { type: "object", properties, required: Object.keys(properties), additionalProperties: false };
  const schema = taking({ items: { $ref: "#/$defs/row" } }, { $defs: { row } });
  const value = list(150_000, (at) => ({ ...named(6, () => null), mail: `user${at}@example.com` }));
  expect((await inTurns(schema, { value })).outcome).toBe("valid");
  value[149_999].mail = ".a@example.com";
  expect((await inTurns(schema, { value })).outcome).toMatch(/^invalid_arguments: "value.149999.mail"/);
}, 120_000);

it("reads a part of a large schema in an older draft", () => {
  const schema = { type: "object", properties: { ...named(200, () => ({})), pair: { items: [{ type: "string" }] } } };
  expect(outcomeOf(schema, { pair: [1] })).toBe('invalid_arguments: "pair.0" must be string.');
});

it("finds one duplicate among 50,000 objects, whatever the order of members", () => {
  const value = list(50_000, (id) => ({ id, kind: "a" }));
  const schema = taking({ uniqueItems: true });
  expect(outcomeOf(schema, { value })).toBe("valid");
  expect(outcomeOf(schema, { value: [...value, { kind: "a", id: 7 }] })).toContain("items ## 7 and 50000");
  expect(outcomeOf(schema, { value: [[1], "[1]", '"[1]"', 1, "1"] })).toBe("valid");
});

it("looks a value up among 100,000 choices", () => {
  const choices = list(100_000, (at) => `c${at}`);
  expect(outcomeOf(taking({ items: { enum: choices } }), { value: choices })).toBe("valid");
  const titled = taking({ oneOf: choices.slice(0, 20_000).map((one) => ({ const: one, title: one })) });
  expect(outcomeOf(titled, { value: "c19999" })).toBe("valid");
  expect(outcomeOf(titled, { value: "d" })).toMatch(/^invalid_arguments/);
});

it("refuses a check that is over the limit of steps, and a part that is too large to compile", () => {
  const each = { allOf: list(100, (at) => ({ maxLength: 100_000 + at })) };
  const value = list(1000, () => "a".repeat(10_000));
  expect(outcomeOf(taking({ items: each }), { value })).toMatch(/^too_large: .*20,000,000 steps/);
  const tuple = taking({ prefixItems: list(3000, () => ({ minimum: 0 })) });
  expect(outcomeOf(tuple, { value: [] })).toMatch(/^bad_schema: .*more conditions/);
});

it("agrees with Ajv as it comes, whether a schema is compiled whole or in parts", { timeout: 120_000 }, () => {
  const name = fc.constantFrom("a", "b", "c");
  const { value } = fc.letrec((tie) => ({
    value: fc.oneof(
      { maxDepth: 2 },
      fc.constantFrom(0, 1, 1.5, "a", "bb", null),
      fc.array(tie("value"), { maxLength: 14, size: "max" }),
      fc.dictionary(name, tie("value"), { noNullPrototype: true }),
    ),
  }));
  const leaf = fc.constantFrom<unknown>(
    ...[true, false, { type: "string" }, { type: "object" }, { minimum: 1 }, { required: ["a"] }, { maxLength: 1 }],
    ...[{ type: "null" }, { type: "integer" }, { anyOf: [{ minLength: 2 }, { type: "number" }, { type: "integer" }] }],
    ...[{ uniqueItems: true }, { enum: [0, "a", [], {}] }, { const: {} }, { const: 1 }, { $ref: "#/$defs/tree" }],
  );
  const { schema } = fc.letrec((tie) => {
    const one = fc.constantFrom("items", "additionalProperties", "propertyNames", "not", "if", "then", "else");
    const keyword = fc.oneof(
      fc.tuple(one, tie("schema")),
      fc.tuple(fc.constantFrom("allOf", "anyOf", "oneOf"), fc.array(tie("schema"), { minLength: 1, maxLength: 3 })),
      fc.tuple(fc.constant("properties"), fc.dictionary(name, tie("schema"), { noNullPrototype: true })),
    );
    return { schema: fc.oneof({ maxDepth: 3 }, leaf, fc.array(keyword, { maxLength: 3 }).map(Object.fromEntries)) };
  });
  const padding = named(200, () => []);
  const padded = (node: unknown) =>
    JSON.parse(JSON.stringify(node), (_key, one) =>
      one?.type || one?.required ? { ...one, dependentRequired: padding } : one,
    );
  const $defs = { tree: { type: ["array", "number"], items: { $ref: "#/$defs/tree" } } };

  const agrees = (inner: unknown, values: unknown[]) => {
    const whole = taking(inner, { $defs });
    const plain = new Ajv2020({ strict: false, allErrors: true, meta: false, validateSchema: false }).compile(whole);
    for (const form of [whole, padded(whole)]) {
      for (const one of values) {
        const [args, outcome] = [{ value: one }, outcomeOf(form, { value: one })];
        if (plain(args)) expect(checkArguments(form, args)).toEqual(args);
        // Only leaving out a null can mend these values.
        else if (outcome === "valid") expect(plain(checkArguments(form, args))).toBe(true);
        else expect(outcome).toMatch(/^invalid_arguments/);
      }
    }
  };
  fc.assert(fc.property(schema, fc.array(value, { minLength: 8 }), agrees), { seed: 1, numRuns: 300 });
});

it.each([0, 200])("knows what references and branches have looked at, with %i more properties", (count) => {
  const $defs = { base: { properties: { a: {}, ...named(count, () => ({})) }, prefixItems: [{}] }, all: { items: {} } };
  const anyOf = [{ $ref: "#/$defs/base" }, { properties: { b: { type: "string" }, ...named(count, () => ({})) } }];
  const schema = taking({ items: { anyOf, unevaluatedProperties: false, unevaluatedItems: false } }, { $defs });
  expect(outcomeOf(schema, { value: [{ a: 1, b: "b" }, [1]] })).toBe("valid");
  expect(outcomeOf(schema, { value: [{ b: "b" }, { b: 1 }] })).toMatch(/^invalid_arguments: "value.1"/);
  expect(outcomeOf(schema, { value: [[1, 2]] })).toMatch(/^invalid_arguments/);
  expect(outcomeOf(taking({ $ref: "#/$defs/all", unevaluatedItems: false }, { $defs }), { value: [1, 2] })).toBe(
    "valid",
  );
});

it("looks past many items for the one that `contains` asks for", () => {
  const schema = taking({ contains: { type: "string" } });
  expect(outcomeOf(schema, { value: [...many, "a"] })).toBe("valid");
  expect(outcomeOf(schema, { value: many })).toMatch(/^invalid_arguments/);
});
