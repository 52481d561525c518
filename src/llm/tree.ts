/** The parser of `jsonc-parser` builds strings and white space a piece at a time, at tens of bytes for each piece. */

import type { Node } from "jsonc-parser";
import { endOfString, endOfWord } from "../json/crowded.ts";

interface Open {
  type: Node["type"];
  offset: number;
  length: number;
  children: Node[];
}

const NEXT_TOKEN = /[^\s,:]/g;
/** Those who read the tree recurse. */
const DEEPEST = 1000;

/** Where each value stands in text that is known to be JSON. Nothing where it nests too deep. */
export function treeOf(text: string): Node | undefined {
  const root: Open = { type: "array", offset: 0, length: 0, children: [] };
  const open = [root];
  for (NEXT_TOKEN.lastIndex = 0; NEXT_TOKEN.test(text); ) {
    const offset = NEXT_TOKEN.lastIndex - 1;
    const mark = text[offset];
    const holder = open.at(-1) as Open;
    if (mark === "]" || mark === "}") {
      holder.length = offset + 1 - holder.offset;
      open.pop();
    } else if (mark === "[" || mark === "{") {
      const node: Open = { type: mark === "[" ? "array" : "object", offset, length: 0, children: [] };
      add(holder, node);
      if (open.push(node) > DEEPEST) return undefined;
    } else {
      const end = mark === '"' ? endOfString(text, offset + 1) : endOfWord(text, offset);
      const value: unknown = JSON.parse(text.slice(offset, end));
      const type = value === null ? "null" : (typeof value as "string" | "number" | "boolean");
      add(holder, { type, offset, length: end - offset, value });
      NEXT_TOKEN.lastIndex = end;
    }
  }
  return root.children[0];
}

/** In an object, names and values come in turn. A member's own span is that of its name. */
function add({ type, children }: Open, node: Node): void {
  const pair = type === "object" ? children.at(-1)?.children : undefined;
  if (type === "array") children.push(node);
  else if (pair?.length === 1) pair[1] = node;
  else children.push({ type: "property", offset: node.offset, length: node.length, children: [node] });
}
