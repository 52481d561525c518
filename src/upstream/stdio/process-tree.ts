import { type ChildProcess, execFile, spawn } from "node:child_process";
import { messageOf } from "../../errors/index.ts";
import type { Logger } from "../../log/logger.ts";
import { pollUntil } from "../wait.ts";

/** On Unix a server leads a process group of its own: npx forks the real server, so signals go to the group. */
export const LEADS_GROUP = process.platform !== "win32";

const STDIN_GRACE_MS = 300;
const SIGTERM_GRACE_MS = 2000;

const SHORTAGES: Readonly<Record<string, string>> = {
  EMFILE: "Toolrack has too many open files (EMFILE). Raise its limit, as with ulimit -n",
  ENFILE: "the system has too many open files (ENFILE). End some programs, or raise the system's limit",
  EAGAIN: "there are too many processes (EAGAIN). End some, or raise the limit, as with ulimit -u",
  ENOMEM: "the system is out of memory (ENOMEM). End some programs, or add memory",
};

/** Node's own message for a process that it cannot start has only a code. */
export function whyNotSpawned(error: unknown): string {
  return SHORTAGES[(error as NodeJS.ErrnoException).code ?? ""] ?? messageOf(error);
}

/** A line on stdin releases the guard. The end of stdin without one means that Toolrack has died. */
const GUARD_SCRIPT = 'read released && exit; kill -s TERM -- "$1" || exit; sleep 1; kill -s KILL -- "$1"';

/**
 * Makes sure that the processes under `leader` do not outlive this one, even after SIGKILL, which no handler sees.
 * The returned function ends them: by closing stdin, then by SIGTERM, then by SIGKILL.
 */
export function guardTree(leader: ChildProcess, log: Logger): () => Promise<void> {
  const { pid } = leader;
  if (pid === undefined) return async () => {};
  const hasExited = (): boolean => leader.exitCode !== null || leader.signalCode !== null;
  const askToExit = (): Promise<boolean> => {
    leader.stdin?.end();
    return pollUntil(hasExited, STDIN_GRACE_MS);
  };
  if (!LEADS_GROUP) {
    return async () => {
      if (await askToExit()) return;
      await new Promise((done) => execFile("taskkill", ["/pid", String(pid), "/t", "/f"], done));
    };
  }

  const release = startGuard(-pid, log);
  return async () => {
    await askToExit();
    const isGone = (): boolean => !signalGroup(pid, 0);
    if (signalGroup(pid, "SIGTERM") && !(await pollUntil(isGone, SIGTERM_GRACE_MS))) {
      signalGroup(pid, "SIGKILL");
      await pollUntil(isGone, STDIN_GRACE_MS);
    }
    await release();
  };
}

/** Ends `target`, a process id or a negated group id, if Toolrack is killed. Returns the function that releases it. */
export function startGuard(target: number, log: Logger): () => Promise<void> {
  const warn = (error: unknown): void =>
    log.warn({ cause: whyNotSpawned(error) }, "a child process will outlive a killed Toolrack");
  let guard: ChildProcess;
  try {
    guard = spawn("/bin/sh", ["-c", GUARD_SCRIPT, "toolrack-guard", String(target)], {
      detached: true,
      stdio: ["pipe", "ignore", "ignore"],
      cwd: "/",
      env: { PATH: process.env.PATH },
    });
  } catch (error) {
    // Node throws some failures, such as ENOMEM, and emits the others.
    warn(error);
    return async () => {};
  }
  const ended = new Promise((done) => guard.once("close", done));
  guard.on("error", warn);
  guard.stdin?.on("error", () => {});
  return async () => {
    guard.stdin?.end("\n");
    await ended;
  };
}

function signalGroup(group: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(-group, signal);
  } catch {
    return false;
  }
}
