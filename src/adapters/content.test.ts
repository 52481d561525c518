import { expect, it } from "vitest";
import { partsOf, textOf } from "./content.ts";

it.each([null, 5, { type: "text" }, { type: "image", data: "AA", mimeType: null }, { type: "resource" }])(
  "shows the malformed block %j as text",
  async (block) => {
    expect(textOf(await partsOf({ content: [block] } as never))).toBe(JSON.stringify(block));
  },
);
