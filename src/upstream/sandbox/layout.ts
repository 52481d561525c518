/** Prepares the host's files for one sandbox, and tells when its mounts have gone out of date. */

import { existsSync, lstatSync, mkdirSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { reserveName, stampOf } from "../../config/files.ts";
import { LOCAL_FILES, Trust } from "../../config/find.ts";
import { isWithin, userHome } from "../../config/home.ts";
import type { StdioServer } from "../../config/model.ts";
import { credentialPaths } from "./credentials.ts";
import { fingerprintOf, type Guarded, LOCKFILE } from "./guarded.ts";
import { fingerprintOfMounts, mountArguments, nearestFolder, planMounts, realPaths, writablePaths } from "./mounts.ts";

interface Layout {
  readonly arguments: readonly string[];
  /** False once there is a guarded file or a credential that the mounts do not cover. */
  isIntact(now: Guarded): boolean;
  /** For when the server has ended. */
  release(): void;
}

export function layOut({ sandbox, isPlanInstance }: StdioServer, guarded: Guarded): Layout {
  // Only a folder that exists can be covered.
  mkdirSync(guarded.home, { recursive: true, mode: 0o700 });
  const writable = writablePaths(sandbox?.write ?? [], guarded);
  const trust = new Trust(guarded.home);
  // No mount can keep the server from putting its own file in the place of a link, or of one that is gone.
  for (const path of trust.configs()) {
    if (isWithin(path, writable) && !(existsSync(path) && lstatSync(path).isFile())) trust.revoke(path);
  }
  trust.noteSandbox(writable, guarded.config);

  const reserved = namesBeside(guarded.config, writable);
  const credentials = credentialPaths(process.env);
  const wishes = { writable, read: sandbox?.read ?? [], guarded, credentials, userHome: userHome(process.env) };
  // One that lies elsewhere may be a link into a writable folder.
  const unasked = (): string[] => (writable.length > 0 ? [join(guarded.home, "mcp.json"), ...trust.configs()] : []);
  const plan = () => {
    const trusted = unasked().flatMap((path) => [path, join(dirname(path), LOCKFILE)]);
    return planMounts({ ...wishes, kept: [...reserved, ...trusted] });
  };
  const releases: (() => void)[] = [];
  const release = (): void => {
    for (const each of releases) each();
  };
  try {
    for (const path of reserved) releases.push(reserveName(path));
    const fingerprint = fingerprintOf(guarded);
    const watched = [...credentials, ...guarded.hiddenFiles, ...guarded.readOnlyFiles, ...unasked()];
    const changes = new FolderWatch([...watched, join(trust.folderOfAgreements, "*")]);
    const mounts = plan();
    const planned = fingerprintOfMounts(mounts);
    let isCurrent = true;
    const isIntact = (now: Guarded): boolean => {
      try {
        if (isCurrent && changes.hasNews()) isCurrent = fingerprintOfMounts(plan()) === planned;
      } catch {
        // The next start gives the reason.
        isCurrent = false;
      }
      return isCurrent && fingerprintOf(now) === fingerprint;
    };
    return { arguments: mountArguments(mounts, !isPlanInstance), isIntact, release };
  } catch (error) {
    release();
    throw error;
  }
}

/** The files that Toolrack would read beside the config, where the server could create them. */
function namesBeside(config: string | undefined, writable: readonly string[]): string[] {
  if (config === undefined) return [];
  const name = basename(config);
  const rivals = LOCAL_FILES.includes(name) ? LOCAL_FILES.filter((other) => other !== name) : [];
  return realPaths([dirname(config)])
    .filter((folder) => isWithin(folder, writable))
    .flatMap((folder) => [LOCKFILE, ...rivals].map((each) => join(folder, each)));
}

/** A path can only appear or be replaced by a change to its folder, and a few folders hold all of the paths. */
class FolderWatch {
  readonly #paths: readonly string[];
  #folders: readonly string[] = [];
  #stamp = "";

  constructor(paths: readonly string[]) {
    this.#paths = paths;
    this.#look();
  }

  hasNews(): boolean {
    if (this.#folders.map(stampOf).join() === this.#stamp) return false;
    this.#look();
    return true;
  }

  #look(): void {
    this.#folders = realPaths([...this.#paths, ...realPaths(this.#paths)].map(nearestFolder));
    this.#stamp = this.#folders.map(stampOf).join();
  }
}
