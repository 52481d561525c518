import { setTimeout as sleep } from "node:timers/promises";
import { ToolrackError } from "../errors/index.ts";

/** The part of an `AbortSignal` that a call uses. */
export interface Signal {
  readonly aborted: boolean;
  readonly reason?: unknown;
  addEventListener(type: "abort", listener: () => void): void;
  removeEventListener(type: "abort", listener: () => void): void;
}

/** For a signal that each call makes or listens to. On Node 20 a real one costs a tenth of the call. */
export class Trigger implements Signal {
  aborted = false;
  readonly #listeners: (() => void)[] = [];

  addEventListener(_type: "abort", listener: () => void): void {
    this.#listeners.push(listener);
  }

  removeEventListener(_type: "abort", listener: () => void): void {
    const index = this.#listeners.indexOf(listener);
    if (index !== -1) this.#listeners.splice(index, 1);
  }

  readonly abort = (): void => {
    if (this.aborted) return;
    this.aborted = true;
    for (let listener = this.#listeners.shift(); listener; listener = this.#listeners.shift()) listener();
  };
}

/** For a library that needs the real thing. */
export function asAbortSignal(signal: Signal): AbortSignal {
  if (signal instanceof AbortSignal) return signal;
  const real = new AbortController();
  if (signal.aborted) real.abort();
  else signal.addEventListener("abort", () => real.abort());
  return real.signal;
}

const POLL_MS = 5;

interface Patience {
  readonly signal?: Signal | undefined;
  readonly timeoutSeconds?: number | undefined;
}

/** The outcome of `work`, unless the caller aborts or the time runs out first. The work itself goes on. */
export function waitFor<T>(work: Promise<T>, { signal, timeoutSeconds }: Patience): Promise<T> {
  let deadline: NodeJS.Timeout | undefined;
  let onAbort = (): void => {};
  return new Promise<T>((resolve, reject) => {
    work.then(resolve, reject);
    onAbort = () => reject(new ToolrackError("aborted", "aborted by the caller"));
    if (signal?.aborted) onAbort();
    signal?.addEventListener("abort", onAbort);
    if (timeoutSeconds === undefined) return;
    const onLate = (): void => reject(new ToolrackError("timeout", `timed out after ${timeoutSeconds} s`));
    deadline = setTimeout(onLate, timeoutSeconds * 1000);
  }).finally(() => {
    clearTimeout(deadline);
    signal?.removeEventListener("abort", onAbort);
  });
}

/** For what sends no event. Returns whether it came true within the limit. */
export async function pollUntil(holds: () => boolean, limitMs: number, everyMs = POLL_MS): Promise<boolean> {
  const deadline = performance.now() + limitMs;
  while (!holds() && performance.now() < deadline) await sleep(everyMs);
  return holds();
}
