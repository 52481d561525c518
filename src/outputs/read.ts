import { runInNewContext } from "node:vm";
import { messageOf, ToolrackError } from "../errors/index.ts";
import { boundary, endOfPiece } from "./characters.ts";
import { isOutputId, OUTPUT_LIMITS, type OutputStore } from "./store.ts";

const GREP_MS = 500;
const LONGEST_PATTERN = 1000;
/** Minified JSON is one line, so only this much is shown on each side of a match. */
const AROUND_MATCH = 200;

export interface OutputOptions {
  /** Where to begin, in the characters that the note counts. */
  readonly offset?: number | undefined;
  /** A regular expression. Only matching lines are returned, each after its offset. */
  readonly grep?: string | undefined;
  /** 0 is no limit. */
  readonly maxOutputChars?: number | undefined;
}

export interface OutputPage {
  readonly text: string;
  /** The length of the whole. */
  readonly total: number;
  /** Where to go on, if there is more. */
  readonly next?: number;
}

export async function readOutput(
  outputs: OutputStore,
  id: string,
  { offset = 0, grep, maxOutputChars }: OutputOptions,
): Promise<OutputPage> {
  const whole = isOutputId(id) ? await outputs.load(id) : undefined;
  if (whole === undefined) {
    throw new ToolrackError(
      "not_found",
      `This caller has no such output. Outputs are kept for ${OUTPUT_LIMITS.hours} hours.`,
    );
  }
  if (!Number.isInteger(offset) || offset < 0 || offset > whole.length) {
    throw new ToolrackError("usage", `The offset must be a whole number from 0 to ${whole.length}.`);
  }
  const [start, limit] = [boundary(whole, offset), maxOutputChars || Number.POSITIVE_INFINITY];
  const { text, end } = grep === undefined ? piece(whole, start, limit) : search(whole, start, limit, grep);
  return { text, total: whole.length, ...(end < whole.length && { next: end }) };
}

interface Piece {
  readonly text: string;
  readonly end: number;
}

function piece(whole: string, start: number, limit: number): Piece {
  const end = endOfPiece(whole, start, limit);
  return { text: whole.slice(start, end), end };
}

/** The pattern is the caller's, and could backtrack for ever. Only a script's timeout can interrupt that. */
function search(whole: string, start: number, limit: number, grep: string): Piece {
  try {
    if (grep.length > LONGEST_PATTERN) throw new Error(`it is over ${LONGEST_PATTERN} characters`);
    const run = (): Piece => matchingLines(whole, start, limit, new RegExp(grep, "gm"));
    return runInNewContext("run()", { run }, { timeout: GREP_MS });
  } catch (error) {
    const isSlow = (error as NodeJS.ErrnoException).code === "ERR_SCRIPT_EXECUTION_TIMEOUT";
    throw new ToolrackError(
      "usage",
      `The pattern cannot be used: ${isSlow ? `it takes over ${GREP_MS} ms` : messageOf(error)}.`,
    );
  }
}

function matchingLines(whole: string, start: number, limit: number, pattern: RegExp): Piece {
  const isInPair = (index: number): boolean => (whole.codePointAt(index - 1) ?? 0) > 0xffff;
  let text = "";
  for (let from = start; from < whole.length; ) {
    pattern.lastIndex = from;
    const match = pattern.exec(whole);
    if (!match || match.index >= whole.length) break;
    const before = whole.slice(Math.max(from, match.index - AROUND_MATCH), match.index);
    const [after = ""] = whole.slice(match.index, match.index + 2 * AROUND_MATCH).split("\n", 1);
    const [begin, end] = [match.index - before.length + before.lastIndexOf("\n") + 1, match.index + after.length].map(
      (index) => (isInPair(index) ? index - 1 : index),
    ) as [number, number];
    const line = `${begin}: ${whole.slice(begin, end)}\n`;
    if (text !== "" && text.length + line.length > limit) return { text, end: begin };
    text += line;
    from = whole[end] === "\n" ? end + 1 : end;
  }
  return { text, end: whole.length };
}
