/**
 * A mount can only cover what exists, so a name that a sandboxed server must not create is taken by a folder while the
 * server runs. Each sandbox keeps an empty folder inside, and the last to end removes the whole. Git shows none of them.
 */

import { randomUUID } from "node:crypto";
import { existsSync, lstatSync, mkdirSync, readdirSync, rmdirSync } from "node:fs";
import { join } from "node:path";

/** The sticky bit tells a placeholder from a folder of the user's. */
const STICKY = 0o1000;
const HOLDER = /^sandbox-(\d+)-/;

export function isPlaceholder(path: string): boolean {
  if (!existsSync(path)) return false;
  const stats = lstatSync(path, { throwIfNoEntry: false });
  return stats?.isDirectory() === true && (stats.mode & STICKY) !== 0;
}

/** Takes the name unless a file has it. Returns the function that gives it back. */
export function reserveName(path: string): () => void {
  const mine = `sandbox-${process.pid}-${randomUUID()}`;
  try {
    if (!lstatSync(path, { throwIfNoEntry: false })) mkdirSync(path, { recursive: true, mode: STICKY | 0o755 });
    if (isPlaceholder(path)) mkdirSync(join(path, mine));
  } catch (error) {
    // Where this account can create nothing, neither can its server.
    if (!["EACCES", "EROFS"].includes((error as NodeJS.ErrnoException).code ?? "")) throw error;
  }
  return () => remove(path, (holder, pid) => holder === mine || !existsSync(`/proc/${pid}`));
}

/** Makes room for the real file. A sandbox that relied on the placeholder sees the change, and starts anew. */
export function clearPlaceholder(path: string): void {
  remove(path, () => true);
}

function remove(path: string, isDone: (holder: string, pid: string) => boolean): void {
  try {
    if (!isPlaceholder(path)) return;
    for (const holder of readdirSync(path)) {
      const pid = HOLDER.exec(holder)?.[1];
      if (pid && isDone(holder, pid)) rmdirSync(join(path, holder));
    }
    rmdirSync(path);
  } catch {
    // Another sandbox still needs it, or has just removed it.
  }
}
