import { expect, it } from "vitest";
import { resultText } from "./result-text.ts";

const text = (value: string) => ({ type: "text", text: value });

it.each([
  [{ content: [text("a"), text("b")] }, "a\nb"],
  [{ content: [text("a")], structuredContent: { n: 1 } }, 'a\n{\n  "n": 1\n}'],
  [{ content: [], structuredContent: { n: 1 } }, '{\n  "n": 1\n}'],
  [{ content: [{ type: "resource", resource: { uri: "x:/a", text: "inside" } }] }, "inside"],
  [{ content: [{ type: "resource_link", name: "a", uri: "x:/a" }] }, "a  x:/a"],
  [{ content: [{ type: "hologram" }, null] }, '{"type":"hologram"}\nnull'],
  [{ content: [] }, ""],
])("shows %j as %j", async (result, expected) => {
  expect(await resultText(result)).toEqual({ text: expected, saved: [] });
});
