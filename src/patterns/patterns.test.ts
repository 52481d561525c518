import fc from "fast-check";
import { expect, it } from "vitest";
import { schemaPattern } from "./dialects.ts";
import { Matches, withMatches } from "./pattern.ts";
import { asRe2Reads, compileRe2, mostSteps, parse, type Tree, toRe2 } from "./syntax.ts";
import { inWorker, MOST_JOBS } from "./workers.ts";

const treeOf = (source: string, flags = "") => parse(source, flags) as Tree;

it("means in RE2 what it means in JavaScript", () => {
  const atom = fc.constantFrom(
    ...String.raw`a b . \s \S \w \W \d [^\s] [a\S] [^a] [] [^] \u00e9 \n (a|b\s) (?:a*) (|a) \p{L}`.split(" "),
  );
  const repeated = fc
    .tuple(atom, fc.constantFrom("", "", "*", "+?", "?", "{2}", "{0,2}"))
    .map((parts) => parts.join(""));
  const source = fc
    .array(fc.oneof(repeated, fc.constantFrom("^", "$", "\\b", "|")), { maxLength: 5 })
    .map((parts) => parts.join(""));
  const text = fc.string({ unit: fc.constantFrom(..."ab1 \n\r\v\u00a0\u2028\ufeff\u00e9\u{1f600}"), maxLength: 5 });
  const property = fc.property(
    source,
    fc.constantFrom("", "u"),
    fc.array(text, { minLength: 10 }),
    (written, flags, texts) => {
      const program = compileRe2(toRe2(treeOf(written, flags), flags) as string);
      expect(texts.map((one) => program.test(asRe2Reads(one, flags)))).toEqual(
        texts.map((one) => new RegExp(written, flags).test(one)),
      );
    },
  );
  fc.assert(property, { seed: 1, numRuns: 1500 });
});

it.each([
  ["^[a-z]+$", true],
  [String.raw`\d{4}-\d{2}`, true],
  ["a+$", false],
  ["^a*a*$", false],
  ["^(a+)+$", false],
  ["^(a|a)*$", false],
  ["^(?=(a+)+$)", false],
  [String.raw`^(a*)\1$`, false],
])("knows whether %s is linear in V8", (source, isLinear) => {
  expect(mostSteps(treeOf(source), 10_000) < 64 * 10_000).toBe(isLinear);
});

it("matches a short text at once, and leaves a long one to a worker", async () => {
  const pattern = schemaPattern("^(a+)+$");
  const attempt = (text: string) => new Matches().attempt(() => pattern.test(text));
  const long = `${"a".repeat(100_000)}!`;
  expect([attempt(`${"a".repeat(60)}!`), attempt(long)]).toEqual([false, undefined]);
  expect(await withMatches("a", () => [pattern.test(long), pattern.test(long.replace("!", "a"))])).toEqual([
    false,
    true,
  ]);
});

it("compiles few Unicode properties on the event loop, and refuses a pattern that is too large", async () => {
  const letters = (count: number) => schemaPattern(String.raw`\p{L}`.repeat(count));
  const attempt = (count: number) => new Matches().attempt(() => letters(count).test("\u4e00\u4e01"));
  expect([attempt(2), attempt(3), attempt(100)]).toEqual([true, false, undefined]);
  await expect(withMatches("a", () => letters(1000).test("a"))).rejects.toThrow("too large");
});

it("leaves a pattern in another language's syntax to the server", () => {
  expect(schemaPattern("(?P<name>a)").test("b")).toBe(true);
});

it("refuses a caller whose queue is full, and serves another before that queue", async () => {
  const job = { tests: [{ source: "a", flags: "", texts: ["a"] }] };
  const gate = Promise.resolve().then(() => inWorker("good", () => job));
  const queued = Array.from({ length: MOST_JOBS.perCaller }, () => inWorker("bad", () => gate.then(() => job)));
  await expect(inWorker("bad", () => job)).rejects.toMatchObject({ code: "rate_limited" });
  expect(await gate).toEqual({ found: [[true]] });
  expect(await Promise.all(queued)).toHaveLength(MOST_JOBS.perCaller);
});

it("searches an output with a pattern that backtracks", async () => {
  const whole = `${"a".repeat(100)}!\n\u{1f600}aaa\r\nb`;
  const { lines } = await inWorker("a", () => ({ grep: { source: "(a+)+$", whole, start: 0, limit: 100 } }));
  expect(lines).toEqual({ text: "102: \u{1f600}aaa\r\n", end: whole.length });
});
