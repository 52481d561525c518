import { randomUUID } from "node:crypto";
import { lstatSync } from "node:fs";
import { link, rename, rm, stat, writeFile } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { ToolrackError } from "../errors/index.ts";
import { causeOf } from "./database.ts";
import { snapshotSqlite } from "./sqlite.ts";
import { flush, realFile } from "./sqlite-files.ts";

/** The backup appears whole or not at all, and never in another file's place. Returns its size in bytes. */
export async function backUpSqlite(file: string, target: string): Promise<number> {
  const folder = dirname(target);
  const draft = join(folder, `.toolrack-backup-${randomUUID()}`);
  try {
    refuseTaken(file, target);
    await writeFile(draft, "", { mode: 0o600, flag: "wx" });
    await snapshotSqlite(file, draft);
    await flush(draft);
    await link(draft, target).catch(() => {
      // Some file systems, such as that of a memory stick, have no links.
      refuseTaken(file, target);
      return rename(draft, target);
    });
    await flush(folder);
    return (await stat(target)).size;
  } catch (error) {
    if (error instanceof ToolrackError && error.code !== "store_unavailable") throw error;
    const cause = error instanceof ToolrackError ? error.cause : error;
    const isMissing = (cause as NodeJS.ErrnoException).code === "ENOENT";
    const why = isMissing ? `the folder ${folder} does not exist. Create it first.` : causeOf(cause);
    throw new ToolrackError("store_unavailable", `${file} was not backed up to ${target}: ${why}`, { cause });
  } finally {
    for (const path of [draft, `${draft}-journal`]) await rm(path, { force: true }).catch(() => {});
  }
}

function refuseTaken(file: string, target: string): void {
  const place = join(realFile(dirname(target)), basename(target));
  if (["", "-wal", "-shm", "-journal"].some((end) => place === realFile(file) + end))
    throw new ToolrackError("conflict", `${target} is a file of the store itself. Give the backup another name.`);
  if (lstatSync(target, { throwIfNoEntry: false }))
    throw new ToolrackError("conflict", `${target} already exists. Give the backup a new file name, or remove it.`);
}
