import { existsSync } from "node:fs";
import { access, constants, lstat, mkdir, readFile, readlink, realpath } from "node:fs/promises";
import { basename, dirname, resolve } from "node:path";
import { lock } from "proper-lockfile";
import { messageOf, ToolrackError } from "../../errors/index.ts";
import { clearPlaceholder, isPlaceholder, readTextFile, writeWhole } from "../files.ts";
import { LOCAL_FILES, Trust } from "../find.ts";
import { toolrackHome } from "../home.ts";

const BYTE_ORDER_MARK = "\uFEFF";
const OWNER_ONLY = 0o600;
/** The wait outlasts `stale`, so the lock of a killed process is taken over instead of failing the edit. */
const LOCKING = {
  realpath: false,
  stale: 10_000,
  retries: { retries: 150, factor: 1, minTimeout: 100, randomize: true },
};

/**
 * Replaces a file's text in one step, under a lock, so that neither a crash nor a parallel edit loses anything.
 * `rewrite` is given nothing for a file that does not exist, and returns nothing to leave the file alone.
 */
export async function rewriteFile(
  path: string,
  rewrite: (text: string | undefined) => Promise<string | undefined>,
): Promise<void> {
  try {
    const file = await followLinks(path);
    await mkdir(dirname(file), { recursive: true });
    const release = await lock(file, LOCKING);
    try {
      const exists = existsSync(file) && !isPlaceholder(file);
      const text = await rewrite(exists ? await textOf(file) : undefined);
      if (text !== undefined) await (exists ? replace(file, text) : create(path, file, text));
    } finally {
      await release();
    }
  } catch (cause) {
    if (cause instanceof ToolrackError) throw cause;
    const message = `${path} cannot be edited: ${messageOf(cause)}. It is unchanged; --config names another file.`;
    throw new ToolrackError("config_edit", message, { cause });
  }
}

async function textOf(file: string): Promise<string> {
  const read = await readTextFile(file);
  if ("problem" in read) throw new ToolrackError("config_edit", `${file} ${read.problem}. It is unchanged.`);
  return read.text;
}

/** A config that the user has made needs no further agreement. */
async function create(path: string, file: string, text: string): Promise<void> {
  clearPlaceholder(file);
  await writeWhole(file, text, OWNER_ONLY);
  try {
    if (LOCAL_FILES.includes(basename(path))) new Trust(toolrackHome()).agree(path);
  } catch {
    // The home may be read-only. Should the agreement ever be needed, Toolrack asks for it then.
  }
}

async function replace(file: string, text: string): Promise<void> {
  // A rename needs only the folder's permission, and would pass over a file that was made read-only.
  await access(file, constants.W_OK);
  const hasMark = (await readFile(file, "utf8")).startsWith(BYTE_ORDER_MARK);
  await writeWhole(file, hasMark ? BYTE_ORDER_MARK + text : text);
}

/** Unlike `realpath`, this also follows a link to a file that is yet to be created. */
async function followLinks(path: string): Promise<string> {
  const real = await realpath(path).catch(unlessMissing);
  if (real !== undefined) return real;
  const link = await lstat(path).catch(unlessMissing);
  return link?.isSymbolicLink() ? followLinks(resolve(await realpath(dirname(path)), await readlink(path))) : path;
}

function unlessMissing(error: NodeJS.ErrnoException): undefined {
  if (error.code !== "ENOENT") throw error;
  return undefined;
}
