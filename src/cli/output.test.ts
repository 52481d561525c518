import fc from "fast-check";
import { describe, expect, it } from "vitest";
import { head } from "../outputs/characters.ts";
import { cutJson, cutText } from "./output.ts";

describe("text", () => {
  it.each([
    ["abcdef", 0, "abcdef"],
    ["abcdef", 6, "abcdef"],
    ["abcdef", 5, "abcde\n[output truncated: 5 of 6 characters; --max-output-chars 0 shows all]"],
  ])("%j at %i is %j", (text, limit, expected) => {
    expect(cutText(text, limit)).toBe(expected);
  });

  it.each([
    ["a😀b", 2, "a"],
    ["a😀b", 3, "a😀"],
    ["ae\u0301b", 2, "a"],
    ["a👩‍👩‍👧b", 6, "a"],
    ["🇫🇷🇩🇪", 6, "🇫🇷"],
    ["ab", 5, "ab"],
  ])("%j is cut between characters at %i", (text, limit, expected) => {
    expect(head(text, limit)).toBe(expected);
  });
});

describe("JSON", () => {
  it.each([
    [undefined, '{\n  "a": 1\n}'],
    [0, '{\n  "a": 1\n}'],
    [7, '{"a":1}'],
  ])("is whole at a limit of %s", (limit, expected) => {
    expect(cutJson({ a: 1 }, limit)).toBe(expected);
  });

  it("says that it was cut, and still shows a failure", () => {
    const cut = JSON.parse(cutJson({ text: "x".repeat(50), isError: true }, 10));
    expect(cut).toMatchObject({ truncated: true, total_chars: 76, preview: '{"text":"x' });
  });

  it("stays valid at any limit", () => {
    fc.assert(
      fc.property(fc.array(fc.string({ unit: "grapheme" })), fc.integer({ min: 1, max: 80 }), (value, limit) => {
        const [whole, cut] = [JSON.stringify(value), JSON.parse(cutJson(value, limit))];
        if (whole.length <= limit) expect(cut).toEqual(value);
        else expect(whole.slice(0, limit).startsWith(cut.preview)).toBe(true);
      }),
    );
  });
});
