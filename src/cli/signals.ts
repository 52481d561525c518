import { ToolrackError } from "../errors/index.ts";
import { waitFor } from "../upstream/wait.ts";

const STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP"] as const;

/**
 * Calls `stop` at the first of each signal, and returns the function that stops listening. `process.once` would not do:
 * its listener is gone when that of the file libraries runs, which ends a process that has no other.
 */
export function onFirstSignal(names: readonly NodeJS.Signals[], stop: (name: NodeJS.Signals) => void): () => void {
  const onSignal = (name: NodeJS.Signals): void => {
    setImmediate(() => process.off(name, onSignal));
    stop(name);
  };
  for (const name of names) process.on(name, onSignal);
  return () => {
    for (const name of names) process.off(name, onSignal);
  };
}

/** Runs `work` until it ends or a signal stops it, and then `cleanUp`, which a first signal does not cut short. */
export async function untilStopped(
  work: (signal: AbortSignal) => Promise<void>,
  cleanUp?: () => Promise<void>,
): Promise<void> {
  const stop = new AbortController();
  const stopListening = onFirstSignal(STOP_SIGNALS, (name) => stop.abort(name));
  try {
    await waitFor(work(stop.signal), { signal: stop.signal });
  } catch (error) {
    if (!stop.signal.aborted) throw error;
    throw new ToolrackError("aborted", `Stopped by ${stop.signal.reason}. A tool that was called may have run.`);
  } finally {
    await cleanUp?.();
    stopListening();
  }
}
