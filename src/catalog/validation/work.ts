/** What one check of a call's arguments may cost. A check is synchronous, so one count serves them all. */

import { ToolrackError } from "../../errors/index.ts";
import { Postponed, postponeCheck } from "../../patterns/pattern.ts";

/** A step is about the cost of testing one value's type. */
const MOST_STEPS = 20_000_000;
/** A longer check waits for its turn on the event loop. */
const STEPS_AT_ONCE = 300_000;
const MOST_REMEMBERED = 20_000;

let steps = 0;
let allowed = 0;
let remembered: Map<object, Map<unknown, unknown>> | undefined;
let rememberedCount = 0;

export function beginCheck(): void {
  steps = 0;
  allowed = STEPS_AT_ONCE;
}

/** Lets go of the call's values. */
export function endCheck(): void {
  remembered = undefined;
  rememberedCount = 0;
}

/** Of the running check, or of the last one. */
export function stepsTaken(): number {
  return steps;
}

export function spend(count: number): void {
  steps += count;
  if (steps > allowed) allowMore();
}

function allowMore(): void {
  if (steps <= MOST_STEPS) {
    if (postponeCheck("unless in a long turn")) throw new Postponed();
    allowed = MOST_STEPS;
    return;
  }
  const limit = MOST_STEPS.toLocaleString("en");
  const message = `checking the arguments against the tool's schema takes more than the limit of ${limit} steps. Send less in each call`;
  throw new ToolrackError("too_large", message);
}

/** Below this, checking again costs less than remembering. */
const WORTH_REMEMBERING_STEPS = 64;
const LAST_LEAF = Symbol("last leaf");

/** Without this, alternatives that refer to the same schema would double the work at each level. */
export function onceInCheck<Result>(schema: object, value: unknown, compute: () => Result): Result {
  // All that is asked of a string or a number is asked before the next one's turn.
  const key = typeof value === "object" ? value : LAST_LEAF;
  const known = remembered?.get(schema)?.get(key) as { value: unknown; result: Result } | undefined;
  if (known && known.value === value) return known.result;
  const before = steps;
  const result = compute();
  if (steps - before < WORTH_REMEMBERING_STEPS) return result;
  if (++rememberedCount > MOST_REMEMBERED) endCheck();
  remembered ??= new Map();
  remembered.set(schema, (remembered.get(schema) ?? new Map()).set(key, { value, result }));
  return result;
}
