import fc from "fast-check";
import { type Node, parseTree } from "jsonc-parser";
import { expect, it } from "vitest";
import { treeOf } from "./tree.ts";

const plain = ({ type, offset, length, value, children }: Node): unknown => [
  type === "property" ? { type } : { type, offset, length, value },
  children?.map(plain),
];

it("places every value where jsonc-parser does", () => {
  fc.assert(
    fc.property(fc.jsonValue(), fc.constantFrom(0, 2), (value, indent) => {
      const text = ` ${JSON.stringify(value, undefined, indent)}\n`;
      expect(plain(treeOf(text) as Node)).toEqual(plain(parseTree(text) as Node));
    }),
  );
});
