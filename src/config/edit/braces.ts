/** Edits of a map in braces: a JSON object, or a YAML flow map, which takes JSON as it is. */
import {
  continued,
  indentAt,
  insert,
  lineEnd,
  lineStart,
  type MapSpan,
  type Member,
  removeLines,
  type Span,
  splice,
} from "./span.ts";

const SPACE_AND_COMMENTS = /^(?:\s|\/\/[^\r\n]*|\/\*[\s\S]*?\*\/|#[^\r\n]*)*/;

export function setInBraces(text: string, map: MapSpan, name: string, value: unknown): string {
  const last = map.members.at(-1);
  const step = /^[ \t]+(?=["\w])/m.exec(text)?.[0] ?? "  ";
  const outer = indentAt(text, map.start);
  const close = map.end - 1;
  const inline = last !== undefined && !text.slice(map.start, close).includes("\n");
  const indent = last && last.start > lineEnd(text, map.start) ? indentAt(text, last.start) : outer + step;
  const member = continued(`${JSON.stringify(name)}: ${JSON.stringify(value, null, inline ? "" : step)}`, indent, text);

  const existing = map.members.find((candidate) => candidate.name === name);
  if (existing) return splice(text, existing, member);

  const trailingComma = last !== undefined && commaAfter(text, last) !== undefined;
  const contentEnd = text.slice(0, close).trimEnd().length;
  const closesOnOwnLine = text.slice(contentEnd, close).includes("\n");
  const before = inline ? " " : continued("\n", indent, text);
  const after = inline || closesOnOwnLine ? "" : continued("\n", outer, text);
  const added = insert(text, contentEnd, before + member + (trailingComma ? "," : "") + after);
  return last && !trailingComma ? insert(added, last.end, ",") : added;
}

/** Adds an item to a list in brackets, whose last item is `last`. */
export function appendInBrackets(text: string, last: Span, item: unknown): string {
  const onOwnLine = text.slice(lineStart(text, last.start), last.start).trim() === "";
  const gap = onOwnLine ? continued("\n", indentAt(text, last.start), text) : " ";
  return insert(text, last.end, `,${gap}${JSON.stringify(item)}`);
}

export function removeFromBraces(text: string, map: MapSpan, member: Member): string {
  const ownComma = commaAfter(text, member);
  if (ownComma) return cut(cut(text, ownComma), member);
  const previous = map.members[map.members.indexOf(member) - 1];
  const previousComma = previous && commaAfter(text, previous);
  return previousComma ? cut(cut(text, member), previousComma) : cut(text, member);
}

function commaAfter(text: string, member: Member): Span | undefined {
  const start = member.end + (SPACE_AND_COMMENTS.exec(text.slice(member.end))?.[0].length ?? 0);
  return text[start] === "," ? { start, end: start + 1 } : undefined;
}

/** Leaves no blank line and no doubled space behind. */
function cut(text: string, span: Span): string {
  const before = text.slice(lineStart(text, span.start), span.start);
  const after = text.slice(span.end, lineEnd(text, span.end));
  if ((before + after).trim() === "") return removeLines(text, span);
  const gap = /(^|\s)$/.test(before) ? after.length - after.trimStart().length : 0;
  return splice(text, { start: span.start, end: span.end + gap }, "");
}
