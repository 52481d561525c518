/** The configs of one folder share its lockfile, and locking one of them leaves the others' entries as they are. */

import { readdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { type LockedFile, withFileLock } from "../config/file-lock.ts";
import { readTextFile } from "../config/files.ts";
import { readConfigText } from "../config/load.ts";
import { messageOf, ToolrackError } from "../errors/index.ts";
import { type Lockfile, sectionName } from "./file.ts";
import type { LockedServers } from "./form.ts";

const CONFIG_FILE = /\.(jsonc?|ya?ml|toml)$/i;

interface Neighbour {
  readonly section: string;
  has(server: string): boolean;
}

/** Keeps a second `toolrack lock` from writing between this one's reading and writing. */
export async function exclusively(path: string, work: (file: LockedFile) => Promise<void>): Promise<void> {
  await withFileLock(path, work).catch((cause: unknown) => {
    if (cause instanceof ToolrackError) throw cause;
    const message = `${path} cannot be written: ${messageOf(cause)}. Nothing was written.`;
    throw new ToolrackError("config_edit", message, { cause });
  });
}

/**
 * A config that is alone in its folder writes the common entries, which hold under any file name. Among others it
 * writes a section of its own, and a common entry stays for as long as a config with no section has that server.
 */
export async function entriesToSave(
  path: string,
  config: string,
  before: Lockfile | undefined,
  entries: LockedServers,
) {
  const own = sectionName(config);
  const others = (await configsIn(dirname(path))).filter(({ section }) => section !== own);
  const sections = new Map(before?.sections);
  if (others.length === 0 && sections.size === 0) return { common: entries, sections, othersKeep: new Set<string>() };
  sections.set(own, entries);
  const unlocked = others.filter(({ section }) => !sections.has(section));
  const common = [...(before?.common ?? [])].filter(([server]) => unlocked.some(({ has }) => has(server)));
  // Until it has a section, this config is compared with the common entries, some of which are the others'.
  const othersKeep = new Set(before?.sections.has(own) ? [] : common.map(([server]) => server));
  return { common: new Map(common), sections, othersKeep };
}

async function configsIn(folder: string): Promise<Neighbour[]> {
  const found: Neighbour[] = [];
  for (const entry of await readdir(folder, { withFileTypes: true })) {
    if (!CONFIG_FILE.test(entry.name) || !(entry.isFile() || entry.isSymbolicLink())) continue;
    const file = join(folder, entry.name);
    const read = await readTextFile(file);
    if (!("text" in read)) continue;
    const section = sectionName(file);
    const config = await readConfigText(read.text, file).catch(() => undefined);
    if (config?.servers.size) found.push({ section, has: (server) => config.servers.has(server) });
    // A config that is half edited must not lose its entries either.
    else if (!config && /servers["'\s]*[:.=\]]/i.test(read.text)) {
      found.push({ section, has: (server) => read.text.includes(server) });
    }
  }
  return found;
}
