/** What the file system says of a config, by which the store and the logins know it again after an edit, a move or a deploy. */

import { hash } from "node:crypto";
import { readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, isAbsolute, join, relative } from "node:path";
import { createRedactor } from "../log/redact.ts";

export interface ConfigPlace {
  /** With no link among its folders. Empty for a config that has no file. */
  readonly path: string;
  /** Other paths that lead to it now, and may lead to its successor after a deploy. */
  readonly links: readonly string[];
  /** The same after a move within a file system, and different for a copy. */
  readonly folder: string | null;
  /** `HASH:TIME`, of its text without secrets and of its last edit. A move to another file system keeps both. */
  readonly digest: string | null;
}

export function placeOf(file: string | undefined, secrets: readonly string[]): ConfigPlace {
  if (file === undefined) return { path: "", links: [], folder: null, digest: null };
  const path = withoutLinks(file);
  const { PWD } = process.env;
  // The working folder has its links resolved, and only the shell remembers them.
  const asTyped = PWD && isAbsolute(PWD) ? [join(PWD, relative(process.cwd(), path))] : [];
  const links = [...new Set([file, ...asTyped, ...throughCurrent(path)])];
  return {
    path,
    links: links.filter((link) => link !== path && withoutLinks(link) === path),
    folder: orNull(() => folderMark(path)),
    digest: orNull(() => {
      // A pipe has been read already, and to open it again would wait for ever.
      if (!statSync(path).isFile()) throw new Error(`${path} is not a file`);
      const text = createRedactor(secrets)(readFileSync(path, "utf8"));
      return `${hash("sha256", text.trim().replaceAll("\r\n", "\n"))}:${Math.floor(statSync(path).mtimeMs)}`;
    }),
  };
}

/** The file itself may stay a link: paths in it are relative to the link's folder, so each link is a config. */
export function withoutLinks(file: string): string {
  return orNull(() => join(realpathSync.native(dirname(file)), basename(file))) ?? file;
}

/** A service manager starts a program in the target of a deploy's `current` link, and leaves no trace of the link. */
function throughCurrent(path: string): string[] {
  const found: string[] = [];
  for (let folder = dirname(path); folder !== dirname(folder); folder = dirname(folder)) {
    const link = join(dirname(folder), "current");
    const inside = orNull(() => relative(realpathSync.native(link), path));
    if (inside && !inside.startsWith("..")) found.push(join(link, inside));
  }
  return found;
}

/** A deleted folder's number is soon given to a new one, so it counts only with a time of birth. */
function folderMark(path: string): string | null {
  const { ino, birthtimeNs } = statSync(dirname(path), { bigint: true });
  return birthtimeNs > 0n ? `${ino}:${birthtimeNs}:${basename(path)}` : null;
}

function orNull<Value>(read: () => Value): Value | null {
  try {
    return read();
  } catch {
    return null;
  }
}
