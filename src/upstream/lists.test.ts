import { expect, it, onTestFinished } from "vitest";
import { ListShare } from "./lists.ts";

function keep(letter: string) {
  const share = new ListShare("s");
  onTestFinished(() => share.release());
  return share.keep([{ name: "t", description: letter.repeat(20 * 2 ** 20), inputSchema: { type: "object" } }]);
}

it("counts a list once however many instances have read it, and different lists apart", () => {
  const lists = [..."aaaab"].map(keep);
  expect(new Set(lists).size).toBe(2);
  expect(() => keep("c")).toThrow("over the limit of 48 MiB");
});
