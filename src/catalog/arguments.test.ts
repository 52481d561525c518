import { expect, it } from "vitest";
import { checkArguments } from "./arguments.ts";

const schemaOf = (value: object, more: object = {}) =>
  ({ type: "object" as const, properties: { value }, ...more }) as never;
const draft = (name: string) => ({ $schema: `http://json-schema.org/${name}/schema#` });

it.each([
  ["2020-12 by default", schemaOf({ prefixItems: [{ type: "string" }] }), ["a"], [1]],
  ["a draft-07 tuple with no $schema", schemaOf({ items: [{ type: "string" }] }), ["a"], [1]],
  ["draft-04", schemaOf({ minimum: 0, exclusiveMinimum: true }, draft("draft-04")), 1, 0],
  ["local references", schemaOf({ $ref: "#/$defs/n" }, { $defs: { n: { type: "number" } } }), 1, "one"],
  ["a pattern that is no Unicode expression", schemaOf({ pattern: "^a\\_b$" }), "a_b", "ab"],
  ["the type beside a pattern in Python's syntax", schemaOf({ type: "string", pattern: "(?P<x>a)" }), "b", 1],
  ["a decimal multiple", schemaOf({ multipleOf: 0.1 }), 0.3, 0.35],
  ["$async", schemaOf({ type: "string" }, { $async: true }), "a", 1],
])("checks %s", (_title, schema, good, bad) => {
  expect(checkArguments(schema, { value: good })).toEqual({ value: good });
  expect(() => checkArguments(schema, { value: bad })).toThrow(expect.objectContaining({ code: "invalid_arguments" }));
});

it("lists every fault with its way out, and quotes no value", () => {
  const properties = { path: {}, order: { enum: ["asc", "desc"] } };
  const schema = { type: "object" as const, properties, required: ["path"], additionalProperties: false };
  expect(() => checkArguments(schema, { pth: "a", order: "hunter2" })).toThrow(
    '"path" is required. Did you mean path for "pth"? "pth" is not an argument. Did you mean path? ' +
      '"order" must be equal to one of the allowed values: ["asc","desc"].',
  );
});

it("checks what JSON would send, and adds no defaults", () => {
  const schema = schemaOf({ type: "string", default: "x" });
  expect(checkArguments(schema, { value: new Date(0) })).toEqual({ value: "1970-01-01T00:00:00.000Z" });
  expect(checkArguments(schema, {})).toEqual({});
  expect(() => checkArguments(schemaOf({}), { value: Number.NaN })).toThrow("no JSON value");
});

it("refuses arguments that contain themselves", () => {
  const loop: Record<string, unknown> = {};
  loop.value = loop;
  expect(() => checkArguments(schemaOf({}), loop)).toThrow(expect.objectContaining({ code: "too_large" }));
});
