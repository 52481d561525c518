import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { messageOf } from "../../errors/index.ts";
import { type Fields, isFields, valueAt } from "../document.ts";
import { isPassing, readTextFile } from "../files.ts";
import { parseText } from "../syntax/index.ts";
import type { Context, ServerContext } from "./dialect.ts";

/** A file in which a client keeps restrictions on servers that are defined elsewhere. */
export interface SideFile {
  readonly path: string;
  readonly data: Fields;
}

/** Those that exist. One that cannot be read is a fault, since it may hold a denial. */
export async function readSideFiles(paths: readonly string[], { file, diagnostics }: Context): Promise<SideFile[]> {
  const found: SideFile[] = [];
  for (const path of new Set(paths)) {
    if (path === file) continue;
    diagnostics.sideFiles.add(path);
    if (isAbsent(path)) continue;
    try {
      const read = await readTextFile(path);
      if ("problem" in read) throw new Error(`${path} ${read.problem}`);
      const data = (await parseText(read.text, path)).data ?? {};
      if (!isFields(data)) throw new Error(`${path} must hold an object`);
      found.push({ path, data });
    } catch (error) {
      diagnostics.fault([], `a file that may restrict these servers must be mended first: ${messageOf(error)}`);
    }
  }
  return found;
}

/** A disk that does not answer may still have the file. */
function isAbsent(path: string): boolean {
  try {
    return !statSync(path, { throwIfNoEntry: false });
  } catch (error) {
    return !isPassing(error);
  }
}

/** The files of a folder to which a client lets anyone add one. The folder is followed too, to see a new file. */
export function filesIn(folder: string, ending: string, { diagnostics }: Context): string[] {
  diagnostics.sideFiles.add(folder);
  try {
    return readdirSync(folder).flatMap((name) => (name.endsWith(ending) ? [join(folder, name)] : []));
  } catch {
    // It is absent, or a file itself. Otherwise reading it as a file reports why it cannot be listed.
    return [folder];
  }
}

/** The items of a list at a dotted path, or nothing where it is not set. A lone item counts as a list. */
export function listAt(settings: Fields, setting: string): unknown[] | undefined {
  const value = valueAt(settings, setting.split("."));
  return value === undefined || value === null ? undefined : [value].flat();
}

/** The same for a list of text, in which anything else is a fault. */
export function textsAt(settings: Fields, setting: string, context: ServerContext): string[] | undefined {
  const items = listAt(settings, setting);
  const texts = items?.filter((item) => typeof item === "string");
  if (texts?.length !== items?.length) faultIn(settings, setting, context, "must be a list of text");
  return texts;
}

/** Each server finds the same fault, and it is listed once. */
export function faultIn(
  settings: Fields,
  setting: string,
  { diagnostics, sides }: ServerContext,
  message: string,
): void {
  const side = sides.find(({ data }) => data === settings);
  diagnostics.restate(setting.split("."), side ? `in ${side.path}, ${message}` : message);
}

export function textOr(value: unknown, otherwise: string): string {
  return typeof value === "string" ? value : otherwise;
}
