/** An issuer that rotates refresh tokens has ended the old one when it answers, so the process must live to save it. */

// Windows cannot raise SIGHUP again.
const STOP_SIGNALS: readonly NodeJS.Signals[] =
  process.platform === "win32" ? ["SIGINT"] : ["SIGINT", "SIGTERM", "SIGHUP"];

let holds = 0;
let postponed: NodeJS.Signals | undefined;

/**
 * Until the returned function is called, a signal that would end the process waits. A signal that the program
 * listens to reaches it at once, and ending is then up to the program.
 */
export function postponeStopSignals(): () => void {
  holds += 1;
  // First in line, since a listener that was added with `once` is gone after it has run.
  if (holds === 1) for (const name of STOP_SIGNALS) process.prependListener(name, onSignal);
  return () => {
    holds -= 1;
    if (holds > 0) return;
    for (const name of STOP_SIGNALS) process.off(name, onSignal);
    if (postponed) process.kill(process.pid, postponed);
    postponed = undefined;
  };
}

function onSignal(name: NodeJS.Signals): void {
  if (process.listenerCount(name) === 1 + signalExitListeners()) postponed = name;
}

/** The file libraries load `signal-exit` 3 and 4, whose listeners end the process when no other listens. */
function signalExitListeners(): number {
  const emitters: ({ count: number } | undefined)[] = [
    Reflect.get(process, "__signal_exit_emitter__"),
    Reflect.get(globalThis, Symbol.for("signal-exit emitter")),
  ];
  return emitters.reduce((sum, emitter) => sum + (emitter?.count ?? 0), 0);
}
