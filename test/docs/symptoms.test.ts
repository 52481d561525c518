import { expect, it } from "vitest";
import { PAGES, sourceIn } from "./manual.ts";

it("looks up symptoms only by words that a message really has", () => {
  const guide = PAGES.find(({ path }) => path.endsWith("troubleshooting.md"));
  const quoted = [...guide.text.matchAll(/^\| `([^`]+)`/gm)].map(([, words]) => words);
  const source = sourceIn("src").map(({ text }) => text);
  expect(quoted.length).toBeGreaterThan(15);
  expect(quoted.filter((words) => !source.some((text) => text.includes(words)))).toEqual([]);
});
