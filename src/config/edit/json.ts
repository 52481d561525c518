import { findNodeAtLocation, parseTree } from "jsonc-parser";
import { appendInBrackets, appendLines, type Editor, type MapSpan, removeFromBraces, setInBraces } from "./span.ts";

export const jsonEditor: Editor = {
  set(text, wrapper, name, value) {
    const map = locate(text, wrapper);
    if (map) return setInBraces(text, map, name, value);
    if (wrapper !== undefined) return jsonEditor.set(text, undefined, wrapper, { [name]: value });
    return appendLines(text, JSON.stringify({ [name]: value }, null, 2));
  },

  remove(text, wrapper, name) {
    const map = locate(text, wrapper);
    const member = map?.members.find((candidate) => candidate.name === name);
    return map && member ? removeFromBraces(text, map, member) : text;
  },

  append(text, key, item) {
    const root = parseTree(text, [], { allowTrailingComma: true });
    const last = root && findNodeAtLocation(root, [key])?.children?.at(-1);
    if (!last) return jsonEditor.set(text, undefined, key, [item]);
    return appendInBrackets(text, { start: last.offset, end: last.offset + last.length }, item);
  },
};

function locate(text: string, wrapper: string | undefined): MapSpan | undefined {
  const root = parseTree(text, [], { allowTrailingComma: true });
  const node = root && findNodeAtLocation(root, wrapper === undefined ? [] : [wrapper]);
  if (node?.type !== "object") return undefined;
  const members = (node.children ?? []).map(({ children, offset, length }) => ({
    name: String(children?.[0]?.value),
    start: offset,
    end: offset + length,
  }));
  return { start: node.offset, end: node.offset + node.length, members };
}
