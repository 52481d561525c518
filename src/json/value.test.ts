import fc from "fast-check";
import { expect, it } from "vitest";
import { ExactInteger, markValue, parseJson, stringifyJson, unmarkText } from "./value.ts";

const large = fc
  .tuple(fc.constantFrom(1n, -1n), fc.bigInt(2n ** 53n, 10n ** 40n))
  .map(([sign, size]) => new ExactInteger(sign * size));
const misleading = fc.string({ unit: fc.constantFrom('"', "\\", ",", "]", "}", ":", "12345678901234567890") });
const { value } = fc.letrec((tie) => ({
  value: fc.oneof(
    { maxDepth: 3 },
    fc.oneof(large, misleading, fc.maxSafeInteger()),
    fc.array(tie("value")),
    fc.dictionary(misleading, tie("value"), { noNullPrototype: true }),
  ),
}));

it("reads back what it wrote, whatever the strings around a large integer hold", () => {
  fc.assert(
    fc.property(value, fc.constantFrom(0, 2), (original, indent) => {
      expect(parseJson(stringifyJson(original, indent))).toStrictEqual(original);
      expect(unmarkText(JSON.stringify(markValue(original)))).toBe(stringifyJson(original));
    }),
  );
});

it("writes a large integer as bare digits", () => {
  fc.assert(fc.property(large, (integer) => stringifyJson([integer]) === `[${integer.digits}]`));
});

it.each(["9007199254740991", "0.12345678901234567890", "12345678901234567890.5", "1e-12345678901234567890"])(
  "reads %s as an ordinary number",
  (text) => expect(parseJson(text)).toBe(Number(text)),
);

it.each(["012345678901234567890", "{12345678901234567890:1}", "[12345678901234567890", "--12345678901234567890"])(
  "refuses %s, as the native parser does",
  (text) => expect(() => parseJson(text)).toThrow(SyntaxError),
);

it("gives a host's own JSON.stringify the digits as text", () => {
  expect(JSON.stringify(parseJson("[9007199254740993]"))).toBe('["9007199254740993"]');
});

it("leaves no mark in a message that quotes a large integer", () => {
  const { n } = markValue({ n: new ExactInteger(2n ** 64n) });
  expect(unmarkText(JSON.stringify(`bad version ${n}.`))).toBe('"bad version 18446744073709551616."');
});
