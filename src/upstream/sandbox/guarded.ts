import { basename, dirname, join } from "node:path";
import { identityOf } from "../../config/files.ts";
import { resolvePath, toolrackHome } from "../../config/home.ts";
import type { Config, Environment } from "../../config/model.ts";

export const LOCKFILE = "toolrack.lock";
const COPY_SUFFIXES = ["~", ".bak", ".backup", ".old", ".orig", ".save"];

/** What every sandbox of one config must protect. All paths are absolute, and need not exist. */
export interface Guarded {
  readonly home: string;
  /** The config in force, which is also among `hiddenFiles`. */
  readonly config?: string | undefined;
  readonly hiddenFiles: readonly string[];
  readonly readOnlyFiles: readonly string[];
  /** Where any sandboxed server may write, so that nothing found there can be trusted. */
  readonly untrusted: readonly string[];
}

export function guardedBy(
  { path, base, secretFiles, sideFiles, middleware, middlewareImports, servers }: Config,
  env: Environment = process.env,
): Guarded {
  const keyFile = env.TOOLRACK_ADMIN_KEY_FILE && resolvePath(env.TOOLRACK_ADMIN_KEY_FILE, process.cwd(), env);
  return {
    home: toolrackHome(env),
    config: path,
    hiddenFiles: [...[path, base, keyFile].flatMap((file) => file || []), ...secretFiles, ...middleware],
    readOnlyFiles: [
      ...[path, base].flatMap((file) => (file ? join(dirname(file), LOCKFILE) : [])),
      ...sideFiles.filter((file) => file !== base),
      ...middlewareImports,
    ],
    untrusted: [...servers.values()].flatMap((server) => (server.transport === "stdio" && server.sandbox?.write) || []),
  };
}

/** A file, and the copies that editors and people leave beside it. */
export function withCopies(path: string): string[] {
  const name = basename(path);
  const swap = `${name.startsWith(".") ? "" : "."}${name}.swp`;
  return [name, ...COPY_SUFFIXES.map((suffix) => name + suffix), swap, `#${name}#`].map((each) =>
    join(dirname(path), each),
  );
}

/** Changes when a hidden path appears or is replaced. The kernel drops a mount whose file is renamed over. */
export function fingerprintOf({ home, hiddenFiles, readOnlyFiles }: Guarded): string {
  return [...[home, ...hiddenFiles].map(identityOf), ...readOnlyFiles].join();
}
