/** Some servers repeat `structuredContent` in their text, and others only sum it up. A reader of text needs it once. */

import type { CallToolResult } from "@modelcontextprotocol/client";
import { unlessThrown } from "../errors/index.ts";
import { isObject, parseJson, stringifyJson, withSortedKeys } from "../json/value.ts";

/** A shorter value may be in a text by chance, and its name tells more than repeating it costs. */
const LONG_CHARS = 80;
/** Each search reads the whole text, and the number of members is the server's choice. */
const MAX_SEARCHES = 50;

/** What a result's `structuredContent` holds and its blocks do not, or `undefined` if that is nothing. */
export function unsaidData({ content, structuredContent: data }: CallToolResult): unknown {
  if (data === undefined) return undefined;
  const texts = content.flatMap((block) => {
    const { text } = Object(Object(block).resource ?? block);
    return typeof text === "string" && text.trim() !== "" ? [text] : [];
  });
  const parsed = texts.map((text) => unlessThrown(() => parseJson(text)));
  const blocks = new Set([...content, ...texts, ...parsed].map(fingerprintOf));
  const prose = withoutSpace(texts.join(""));
  let searches = 0;

  const isInProse = (value: unknown): boolean => {
    const written = withoutSpace(typeof value === "string" ? value : stringifyJson(value));
    return (written.length >= LONG_CHARS || isObject(value)) && ++searches <= MAX_SEARCHES && prose.includes(written);
  };
  const isBlock = (value: unknown): boolean => blocks.has(fingerprintOf(value));
  // Python's SDK gives each item of a list a block of its own.
  const isSaid = (value: unknown): boolean =>
    isBlock(value) || (Array.isArray(value) && value.length > 0 && value.every(isBlock)) || isInProse(value);

  if (isSaid(data)) return undefined;
  if (!isObject(data)) return data === null && texts.length > 0 ? undefined : data;
  const members = Object.entries(data).filter(([, value]) => value !== undefined);
  // A lone member, such as `result`, is often there only because the data had to be an object.
  const unsaid = members.filter(
    ([, value]) => !((members.length === 1 || stringifyJson(value).length >= LONG_CHARS) && isSaid(value)),
  );
  return unsaid.length === 0 && (members.length > 0 || texts.length > 0) ? undefined : Object.fromEntries(unsaid);
}

/** A value that nests too deeply to be sorted equals nothing. */
function fingerprintOf(value: unknown): unknown {
  return unlessThrown(() => stringifyJson(withSortedKeys(value))) ?? Symbol();
}

function withoutSpace(text: string): string {
  return text.replace(/\s+/g, "");
}
