import { mkdir, readFile, rm } from "node:fs/promises";
import { join } from "node:path";
import { toolrackHome } from "../../config/home.ts";

/** Keeps each login as text, under a name of hexadecimal digits. */
export interface TokenVault {
  /** Other machines use it too, so the path of a config says little. */
  readonly isShared?: boolean;
  read(name: string): Promise<string | undefined>;
  /** Runs `change` under a lock that binds every process. `undefined` is no entry; a `change` that throws changes none. */
  update(name: string, change: (current: string | undefined) => Promise<string | undefined>): Promise<void>;
}

/** The wait outlasts a slow exchange and `stale`, so the lock of a killed process is taken over. */
const LOCKING = {
  realpath: false,
  stale: 10_000,
  retries: { retries: 600, factor: 1, minTimeout: 50, randomize: true },
  // The default throws from a timer, which would end the host's process after a laptop's sleep.
  onCompromised: () => {},
};

export function fileVault(folder = join(toolrackHome(), "oauth")): TokenVault {
  const fileOf = (name: string): string => join(folder, `${name}.json`);
  const read = (name: string): Promise<string | undefined> =>
    readFile(fileOf(name), "utf8").catch((error: NodeJS.ErrnoException) => {
      if (error.code === "ENOENT" || error.code === "ENOTDIR") return undefined;
      throw error;
    });
  return {
    read,
    async update(name, change) {
      const { lock } = await import("proper-lockfile");
      const { default: writeFileAtomic } = await import("write-file-atomic");
      await mkdir(folder, { recursive: true, mode: 0o700 });
      const release = await lock(fileOf(name), LOCKING);
      try {
        const current = await read(name);
        const next = await change(current);
        if (next === undefined) await rm(fileOf(name), { force: true });
        else if (next !== current) await writeFileAtomic(fileOf(name), next, { mode: 0o600 });
      } finally {
        await release().catch(() => {});
      }
    },
  };
}
