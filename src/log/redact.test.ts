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

const SECRET = `p/ä ss"<&'😀+word`;
const eachUnit = (spell: (code: number) => string) => SECRET.replace(/[^a-z]/g, (unit) => spell(unit.charCodeAt(0)));
const eachPoint = (spell: (code: number) => string) => SECRET.replace(/[^a-z]/gu, (one) => spell(one.codePointAt(0)));

it.each([
  ["JSON with escaped slashes", JSON.stringify(SECRET).slice(1, -1).replace("/", "\\/")],
  ["JSON in ASCII", eachUnit((code) => `\\u${code.toString(16).toUpperCase().padStart(4, "0")}`)],
  ["a URL in lower case", encodeURIComponent(SECRET).toLowerCase()],
  ["a URL that keeps its slashes", encodeURI(SECRET)],
  ["a URL within a URL", encodeURIComponent(encodeURIComponent(SECRET))],
  ["a form", new URLSearchParams({ a: SECRET }).toString().slice(2)],
  ["HTML with names", "p/ä ss&quot;&lt;&amp;&#39;😀+word"],
  ["HTML in decimal", eachPoint((code) => `&#${code};`)],
  ["HTML in hexadecimal", eachPoint((code) => `&#x${code.toString(16)};`)],
])("hides a secret in %s", (_, spelled) => {
  const around = `100% \\u0041 &amp; %41 ${"-".repeat(500)}`;
  expect(createRedactor([SECRET])(around + spelled + around)).toBe(`${around}[redacted]${around}`);
});

it.each(["", "u", "u:", "us:"])("hides a secret in base64 after %j", (before) => {
  for (const encoding of ["base64", "base64url"] as const) {
    const shown = createRedactor([SECRET])(Buffer.from(`${before}${SECRET}!`).toString(encoding));
    expect(shown).toMatch(/^.{0,4}\[redacted\].{0,5}$/);
  }
});

it("hides exactly what a search for each secret finds", () => {
  const text = (minLength: number, maxLength: number) =>
    fc.string({ unit: fc.constantFrom("X", "Y", "Z"), minLength, maxLength, size: "max" });
  fc.assert(
    fc.property(fc.array(text(4, 7)), text(0, 80), (secrets, given) => {
      const isCovered = (at: number) =>
        secrets.some((secret) => [...secret].some((_, back) => back <= at && given.startsWith(secret, at - back)));
      const expected = [...given].map((letter, at) => (isCovered(at) ? "#" : letter)).join("");
      expect(createRedactor(secrets, "#")(given).replace(/#+/g, "#")).toBe(expected.replace(/#+/g, "#"));
    }),
    { numRuns: 500 },
  );
});
