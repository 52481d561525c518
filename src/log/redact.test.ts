import fc from "fast-check";
import { expect, it } from "vitest";
import { createRedactor } from "./redact.ts";

it.each([
  ["as written", ["p@ss word"], "a p@ss word, p@ss word", "a [redacted], [redacted]"],
  ["in a URL", ["p@ss word"], "?key=p%40ss%20word", "?key=[redacted]"],
  ["in JSON", ['pa"ss\\'], '{"key":"pa\\"ss\\\\"}', '{"key":"[redacted]"}'],
  ["line by line", ["first\r\nsecond"], "got second", "got [redacted]"],
  ["inside another", ["token", "my-token-2"], "my-token-2!", "[redacted]!"],
  ["that overlaps another", ["abcdef", "efghij"], "<abcdefghij>", "<[redacted]>"],
  ["that is part of the mark", ["hunter2", "dact"], "hunter2", "[redacted]"],
])("hides a secret %s", (_, secrets, text, shown) => {
  expect(createRedactor(secrets)(text)).toBe(shown);
});

it("leaves text alone for a value too short to be a secret", () => {
  expect(createRedactor(["", "1", "on", "    "])("1 on    1")).toBe("1 on    1");
});

it("leaves no character of any secret, however they adjoin", () => {
  const secret = fc.string({ unit: fc.constantFrom("X", "Y", "$", "."), minLength: 4 });
  fc.assert(
    fc.property(fc.array(secret, { minLength: 1 }), (secrets) => {
      expect(createRedactor(secrets)(`<${secrets.join("")}>`)).toMatch(/^<(\[redacted\])+>$/);
    }),
  );
});
