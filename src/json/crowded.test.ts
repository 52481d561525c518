import fc from "fast-check";
import { expect, it } from "vitest";
import { endOfString, isCrowded, MOST_WEIGHT, weightOf } from "./crowded.ts";

const many = "[".repeat(MOST_WEIGHT / 2);

it.each([
  ["at the limit", many, false],
  ["over it", `${many}0`, true],
  ["inside a string", `"\\"${many}"`, false],
  ["after a string that ends in a backslash", `"\\\\"${many}`, true],
])("counts brackets %s", (_, text, expected) => {
  expect(isCrowded(text)).toBe(expected);
});

it.each([
  ["[1, -2.5e3, true, null]", 6],
  ['["a", "a", "over ten characters", [], {}]', 11],
  ["[1234567890123456789, 0.1234567890123456789]", 13],
  ['{"a" : 1}', 13],
  ['[{"a":1},{"a":2},{"a":3}]', 21],
  ['[{"a":1,"b":1},{"b":1,"a":1}]', 50],
])("weighs %s as %i", (text, weight) => {
  expect(weightOf(text)).toBe(weight);
});

it("admits 20 MB of rows and a list of 10,000 tools", () => {
  const row = (n: number) => ({ id: n, name: `customer ${n}`, email: `c${n}@example.com`, paid: true, tags: ["new"] });
  const rows = JSON.stringify(Array.from({ length: 220_000 }, (_, n) => row(n)));
  const tool = (n: number) => {
    const parameters = Array.from({ length: 10 }, (_, p) => [`p${n}_${p}`, { type: "string", description: "Text" }]);
    return { name: `t${n}`, inputSchema: { type: "object", properties: Object.fromEntries(parameters) } };
  };
  expect(rows.length).toBeGreaterThan(20e6);
  expect(isCrowded(rows)).toBe(false);
  expect(isCrowded(JSON.stringify(Array.from({ length: 10_000 }, (_, n) => tool(n))))).toBe(false);
});

it("finds the end of a string, whatever it escapes", () => {
  const content = fc.string({ unit: fc.constantFrom('"', "\\", "x", "y".repeat(30)), size: "medium" });
  fc.assert(
    fc.property(content, (text) => {
      const string = JSON.stringify(text);
      expect(endOfString(`${string},"next"`, 1)).toBe(string.length);
    }),
  );
});
