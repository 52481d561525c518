import { findNodeAtLocation, type Node, type ParseError, parseTree, printParseErrorCode } from "jsonc-parser";
import { keepSpelling, type Parser, type Path, positionAt } from "../document.ts";

const HINTS: Readonly<Record<string, string>> = {
  InvalidEscapeCharacter: "; write each backslash twice",
  InvalidUnicode: "; write each backslash twice",
  InvalidSymbol: '; put text in straight double quotes (")',
  EndOfFileExpected: "; the whole file must be inside one pair of braces",
};

export const parse: Parser = (text, refuse) => {
  const errors: ParseError[] = [];
  const root = parseTree(text, errors, { allowTrailingComma: true });
  const [first] = errors;
  if (first) {
    const code = printParseErrorCode(first.error);
    const words = code.replace(/\B(?=[A-Z])/g, " ").toLowerCase();
    refuse(`not valid JSON: ${words}${HINTS[code] ?? ""}`, positionAt(text, first.offset));
  }

  function valueAt(node: Node | undefined, path: Path): unknown {
    const children = node?.children ?? [];
    if (node?.type === "array") return children.map((item, index) => valueAt(item, [...path, index]));
    if (node?.type === "number")
      return keepSpelling(node.value, text.slice(node.offset, node.offset + node.length), path);
    if (node?.type !== "object") return node?.value;
    const fields = new Map<string, unknown>();
    for (const { children: [key, value] = [], offset } of children) {
      const name: string = key?.value;
      if (fields.has(name)) refuse(`duplicate key "${name}"; keep one`, positionAt(text, offset));
      fields.set(name, valueAt(value, [...path, name]));
    }
    return Object.fromEntries(fields);
  }

  return {
    data: valueAt(root, []),
    locate(path) {
      const node = root && findNodeAtLocation(root, [...path]);
      return node && positionAt(text, node.parent?.type === "property" ? node.parent.offset : node.offset);
    },
  };
};
