import { type ChildProcess, spawn } from "node:child_process";
import { delimiter, isAbsolute, join } from "node:path";
import type { Writable } from "node:stream";
import { isWithin } from "../../config/home.ts";
import type { StdioServer } from "../../config/model.ts";
import { messageOf } from "../../errors/index.ts";
import { childEnvironment } from "../stdio/environment.ts";
import type { Guarded } from "./guarded.ts";
import { layOut } from "./layout.ts";
import { realPaths, SCRATCH } from "./mounts.ts";
import { seccompFilter } from "./seccomp.ts";

const [ENVIRONMENT_FD, FILTER_FD] = [3, 4];
/** `--unshare-all` only tries for a user namespace, and root would keep its capabilities unless told. */
const ISOLATION = ["--unshare-all", "--unshare-user", "--cap-drop", "ALL", "--new-session", "--die-with-parent"];

interface Confined {
  readonly child: ChildProcess;
  /** False once there is a guarded file that the sandbox's mounts do not cover. */
  isIntact(): boolean;
}

/** Starts a server under bubblewrap, or throws the reason why it cannot be. */
export function spawnConfined(server: StdioServer, guarded: () => Guarded): Confined {
  try {
    if (process.platform !== "linux") throw new Error(`it needs Linux, and this is ${process.platform}`);
    const filter = seccompFilter(process.arch);
    const paths = guarded();
    const program = findBubblewrap(paths);
    const environment = environmentOf(server);
    const layout = layOut(server, paths);
    const child = spawn(program, argumentsFor(server, layout.arguments), {
      env: {},
      detached: true,
      stdio: Array(5).fill("pipe"),
    });
    child.once("close", layout.release);
    const feed = (fd: number, data: string | Buffer): void =>
      void (child.stdio?.[fd] as Writable | undefined)?.on("error", () => {}).end(data);
    feed(ENVIRONMENT_FD, environment);
    feed(FILTER_FD, filter);
    return { child, isIntact: () => layout.isIntact(guarded()) };
  } catch (error) {
    throw new Error(`its ${server.isPlanInstance ? "plan_sandbox" : "sandbox"} cannot be made: ${messageOf(error)}`);
  }
}

function findBubblewrap({ untrusted }: Guarded): string {
  const folders = (process.env.PATH ?? "").split(delimiter).filter((folder) => isAbsolute(folder));
  const isTrusted = (path: string): boolean => !isWithin(path, [...untrusted, ...realPaths(untrusted)]);
  const candidates = realPaths(folders.filter(isTrusted)).filter(isTrusted);
  const program = realPaths(candidates.map((folder) => join(folder, "bwrap"))).find(isTrusted);
  if (program) return program;
  throw new Error("bwrap is not on Toolrack's PATH, outside every sandbox.write. Install the package bubblewrap");
}

function argumentsFor({ command, args, cwd, sandbox }: StdioServer, mounts: readonly string[]): string[] {
  return [
    ...ISOLATION,
    ...(sandbox?.network ? ["--share-net"] : []),
    ...mounts,
    ...["--chdir", cwd ?? process.cwd(), "--args", String(ENVIRONMENT_FD), "--seccomp", String(FILTER_FD)],
    ...["--", command, ...args],
  ];
}

/** Sent through a pipe: on the command line anyone could read it, and in bubblewrap's own it could load code. */
function environmentOf({ env, isPlanInstance }: StdioServer): string {
  const variables = childEnvironment({ ...(!isPlanInstance && { TMPDIR: SCRATCH }), ...env });
  const words = Object.entries(variables).flatMap((variable) => ["--setenv", ...variable]);
  if (words.some((word) => word.includes("\0"))) throw new Error("its env holds a NUL character");
  return words.map((word) => `${word}\0`).join("");
}
