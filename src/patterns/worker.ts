/** A thread that matches patterns, each job within a deadline that is linear in its text. */

import { createContext, Script } from "node:vm";
import { parentPort } from "node:worker_threads";
import { messageOf, unlessThrown } from "../errors/index.ts";
import { asRe2Reads, compileRe2, type Program, parse, programSize, toRe2, weightOf } from "./syntax.ts";

const DEADLINE = { ms: 1000, charactersPerMs: 2000 };
/** V8 is far faster than RE2 on all but the texts that make it backtrack, so it has the first try. */
const FIRST_TRY = { ms: 10, charactersPerMs: 50_000 };
/** Nothing interrupts V8 while it compiles. */
const MOST_WEIGHT = 100_000;
const MOST_INSTRUCTIONS = 100_000;
/** Minified JSON is one line, so only this much is shown on each side of a match. */
const AROUND_MATCH = 200;

export interface Source {
  readonly source: string;
  /** JavaScript's, or `re2`. */
  readonly flags: string;
}

interface Grep {
  readonly source: string;
  readonly whole: string;
  readonly start: number;
  readonly limit: number;
}

export type Job =
  { readonly tests: readonly (Source & { readonly texts: readonly string[] })[] } | { readonly grep: Grep };

export interface Reply {
  /** For each of the tests that ended, whether each of its texts matches. */
  readonly found?: readonly (readonly boolean[])[];
  readonly lines?: { readonly text: string; readonly end: number };
  readonly failure?: string;
}

parentPort?.on("message", (job: Job) => parentPort?.postMessage(answer(job)));

function answer(job: Job): Reply {
  const characters = lengthOf("grep" in job ? [job.grep.whole] : job.tests.flatMap(({ texts }) => texts));
  const allowed = msFor(characters, DEADLINE);
  const deadline = performance.now() + allowed;
  const found: boolean[][] = [];
  try {
    if ("grep" in job) return { lines: grep(job.grep, deadline) };
    for (const { texts, ...pattern } of job.tests) {
      const byV8 = (expression: RegExp) => texts.map((text) => expression.test(text));
      const byRe2 = (program: Program) =>
        texts.map((text) => program.test(pattern.flags === "re2" ? text : asRe2Reads(text, pattern.flags)));
      found.push(byEither(pattern, lengthOf(texts), deadline, byV8, byRe2));
    }
    return { found };
  } catch (error) {
    const isSlow = (error as NodeJS.ErrnoException).code === "ERR_SCRIPT_EXECUTION_TIMEOUT";
    return { found, failure: isSlow ? `it takes over ${allowed} ms` : messageOf(error).slice(0, 1200) };
  }
}

function byEither<Found>(
  { source, flags }: Source,
  characters: number,
  deadline: number,
  byV8: (expression: RegExp) => Found,
  byRe2: (program: Program) => Found,
): Found {
  if (weightOf(source) > MOST_WEIGHT) throw new Error("it is too large");
  if (flags === "re2") return until(deadline, () => byRe2(compileRe2(source)));
  const expression = new RegExp(source, flags);
  const firstTry = Math.min(deadline, performance.now() + msFor(characters, FIRST_TRY));
  return (
    unlessThrown(() => until(firstTry, () => byV8(expression))) ??
    until(deadline, () => {
      const tree = parse(source, flags);
      const re2 = tree && programSize(tree) <= MOST_INSTRUCTIONS ? toRe2(tree, flags) : undefined;
      const program = re2 === undefined ? undefined : unlessThrown(() => compileRe2(re2));
      return program ? byRe2(program) : byV8(expression);
    })
  );
}

const [RUN, context] = [new Script("run()"), createContext()];

/** Only a script's timeout can interrupt a match and leave the thread fit for the next. */
function until<Found>(deadline: number, run: () => Found): Found {
  if (performance.now() > deadline) throw Object.assign(new Error(), { code: "ERR_SCRIPT_EXECUTION_TIMEOUT" });
  try {
    const timeout = Math.max(1, Math.ceil(deadline - performance.now()));
    return RUN.runInContext(Object.assign(context, { run }), { timeout });
  } finally {
    context.run = undefined;
  }
}

function msFor(characters: number, { ms, charactersPerMs }: typeof DEADLINE): number {
  return ms + Math.floor(characters / charactersPerMs);
}

function lengthOf(texts: readonly string[]): number {
  return texts.reduce((total, text) => total + text.length, 0);
}

function grep(job: Grep, deadline: number): Reply["lines"] {
  const { source, whole } = job;
  const byV8 = (expression: RegExp) =>
    matchingLines(job, (from) => Object.assign(expression, { lastIndex: from }).exec(whole)?.index);
  const byRe2 = (program: Program) => {
    // For RE2 only a line feed ends a line.
    const matcher = program.matcher(asRe2Reads(whole, "").replace(/[\r\u2028\u2029]/g, "\n"));
    return matchingLines(job, (from) => (matcher.find(from) ? matcher.start() : undefined));
  };
  return byEither({ source, flags: "gm" }, whole.length, deadline, byV8, byRe2);
}

function matchingLines({ whole, start, limit }: Grep, find: (from: number) => number | undefined): Reply["lines"] {
  const isInPair = (index: number): boolean => (whole.codePointAt(index - 1) ?? 0) > 0xffff;
  let text = "";
  for (let from = start; from < whole.length; ) {
    const found = find(from);
    if (found === undefined || found >= whole.length) break;
    const before = whole.slice(Math.max(from, found - AROUND_MATCH), found);
    const [after = ""] = whole.slice(found, found + 2 * AROUND_MATCH).split("\n", 1);
    const [begin, end] = [found - before.length + before.lastIndexOf("\n") + 1, found + after.length].map((index) =>
      isInPair(index) ? index - 1 : index,
    ) as [number, number];
    const line = `${begin}: ${whole.slice(begin, end)}\n`;
    if (text !== "" && text.length + line.length > limit) return { text, end: begin };
    text += line;
    from = whole[end] === "\n" ? end + 1 : end;
  }
  return { text, end: whole.length };
}
