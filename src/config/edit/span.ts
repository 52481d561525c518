/**
 * Edits are made to the text, where parsers only say what stands where. Printing a parsed document anew would
 * reformat all of it, and the libraries' own edits drop the comments next to a removed entry.
 */

export interface Span {
  readonly start: number;
  readonly end: number;
}

/** From the first character of a key to the last of its value. */
export interface Member extends Span {
  readonly name: string;
}

/** Where a map stands in the text, with its braces if it has them. */
export interface MapSpan extends Span {
  readonly members: readonly Member[];
}

/** The map of servers is the value of `wrapper`, or without one the whole document. */
export interface Editor {
  set(text: string, wrapper: string | undefined, name: string, value: unknown): string;
  remove(text: string, wrapper: string | undefined, name: string): string;
  /** Adds an item to the list that a top-level key holds, or starts that list. */
  append(text: string, key: string, item: unknown): string;
}

export function splice(text: string, { start, end }: Span, replacement: string): string {
  return text.slice(0, start) + replacement + text.slice(end);
}

export function insert(text: string, offset: number, addition: string): string {
  return splice(text, { start: offset, end: offset }, addition);
}

export function lineStart(text: string, offset: number): number {
  return text.slice(0, offset).lastIndexOf("\n") + 1;
}

/** The offset of the line break, or of the end of the text. */
export function lineEnd(text: string, offset: number): number {
  return offset + text.slice(offset).search(/\r?\n|$/);
}

function lineBreakOf(text: string): string {
  return /\r?\n/.exec(text)?.[0] ?? "\n";
}

export function indentAt(text: string, offset: number): string {
  return /^[ \t]*/.exec(text.slice(lineStart(text, offset)))?.[0] ?? "";
}

/** Gives each line after the first the indent, and the line breaks of `text`. */
export function continued(lines: string, indent: string, text: string): string {
  return lines.replaceAll("\n", lineBreakOf(text) + indent);
}

/** Removes the lines that the span touches, with one line break each. */
export function removeLines(text: string, { start, end }: Span): string {
  return text.slice(0, lineStart(text, start)) + text.slice(lineEnd(text, end)).replace(/^\r?\n/, "");
}

export function appendLines(text: string, lines: string): string {
  const unfinished = text !== "" && !text.endsWith("\n");
  return text + continued(`${unfinished ? "\n" : ""}${lines}\n`, "", text);
}
