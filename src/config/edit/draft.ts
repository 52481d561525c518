import { existsSync } from "node:fs";
import { access, constants, readFile } from "node:fs/promises";
import { basename, extname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { messageOf, ToolrackError } from "../../errors/index.ts";
import { looksLikeServer } from "../dialects/dialect.ts";
import { translate } from "../dialects/index.ts";
import { type Fields, isFields } from "../document.ts";
import { type LockedFile, withFileLock } from "../file-lock.ts";
import { isPlaceholder, readTextFile } from "../files.ts";
import { LOCAL_FILES, Trust } from "../find.ts";
import { toolrackHome } from "../home.ts";
import { readConfigText } from "../load.ts";
import type { Config, Environment } from "../model.ts";
import { parseText } from "../syntax/index.ts";
import { keepingContext } from "../variables.ts";
import { jsonEditor } from "./json.ts";
import type { Editor } from "./span.ts";
import { yamlEditor } from "./yaml.ts";

/** A config's text that is known to load, with what it says. */
export interface Draft {
  readonly path: string;
  readonly text: string;
  readonly editor: Editor;
  /** Absent in a bare map of servers. */
  readonly wrapper: "servers" | undefined;
  /** The entries as they are written. */
  readonly servers: Fields;
  /** Whatever stands beside the servers. */
  readonly rest: Fields;
  readonly config: Config;
}

export async function openDraft(path: string, text: string, env: Environment): Promise<Draft> {
  const extension = extname(path).toLowerCase();
  if (extension === ".toml") throw foreign(path);
  const editor = [".yaml", ".yml"].includes(extension) ? yamlEditor : jsonEditor;
  const loadable = text.trim() === "" ? "{}" : text;
  const { data } = await parseText(loadable, path);
  const wrapper = await wrapperOf(data, path, env);
  const { $schema, ...entries } = data as Fields;
  const { servers, ...rest } = wrapper ? (data as Fields) : { servers: entries };
  const config = await readConfigText(loadable, path, env);
  return { path, text, editor, wrapper, servers: isFields(servers) ? servers : {}, rest, config };
}

/** Reads an edited text back, and accepts it only if it loads and says exactly what was meant. */
export async function revise(
  draft: Draft,
  text: string,
  meant: Pick<Draft, "servers" | "rest">,
  env: Environment,
): Promise<Draft> {
  const { path } = draft;
  const revised = await openDraft(path, text, env).catch((cause: unknown) => {
    const message = `${path} is unchanged, since it would not load after the edit:\n${messageOf(cause)}`;
    throw new ToolrackError("config_edit", message, { cause });
  });
  if (isDeepStrictEqual([revised.servers, revised.rest], [meant.servers, meant.rest])) return revised;
  throw new ToolrackError(
    "config_edit",
    `${path} is unchanged, since the edit would alter other entries, as through a YAML anchor or a reserved name. Edit it by hand.`,
  );
}

async function wrapperOf(data: unknown, file: string, env: Environment): Promise<Draft["wrapper"]> {
  if (!isFields(data) || Array.isArray(data.servers)) throw foreign(file);
  const { $schema, ...entries } = data;
  if (Object.keys(entries).length === 0) {
    if ($schema !== undefined && !/toolrack/i.test(String($schema))) throw foreign(file);
    // Rusty Bot reads no wrapper, so its file stays bare even while it is empty.
    return basename(file) === "mcp-servers.json" ? undefined : "servers";
  }
  const { literal, origin } = await translate(data, keepingContext(file, env));
  const [wrapper] = origin(["servers"]);
  const isBare = wrapper === undefined && (Object.values(entries).some(looksLikeServer) || $schema === undefined);
  if (!literal || !(isBare || wrapper === "servers")) throw foreign(file);
  return isBare ? undefined : "servers";
}

function foreign(path: string): ToolrackError {
  return new ToolrackError(
    "config_edit",
    `${path} is in another client's format, which Toolrack reads but does not edit. ` +
      `Copy its servers into a file of your own: toolrack --config toolrack.yaml import ${path}`,
  );
}

const BYTE_ORDER_MARK = "\uFEFF";
const OWNER_ONLY = 0o600;

/**
 * Replaces a file's text in one step, under a lock, so that neither a crash nor a parallel edit loses anything.
 * `rewrite` is given nothing for a file that does not exist, and returns nothing to leave the file alone.
 */
export async function rewriteFile(
  path: string,
  rewrite: (text: string | undefined) => Promise<string | undefined>,
): Promise<void> {
  try {
    await withFileLock(path, async (file) => {
      const exists = existsSync(file.path) && !isPlaceholder(file.path);
      const text = await rewrite(exists ? await textOf(file.path) : undefined);
      if (text !== undefined) await (exists ? replace(file, text) : create(path, file, text));
    });
  } catch (cause) {
    if (cause instanceof ToolrackError) throw cause;
    const message = `${path} cannot be edited: ${messageOf(cause)}. Nothing was written; --config names another file.`;
    throw new ToolrackError("config_edit", message, { cause });
  }
}

async function textOf(file: string): Promise<string> {
  const read = await readTextFile(file);
  if ("problem" in read) throw new ToolrackError("config_edit", `${file} ${read.problem}. It is unchanged.`);
  return read.text;
}

/** A config that the user has made needs no further agreement. */
async function create(path: string, file: LockedFile, text: string): Promise<void> {
  await file.save(text, OWNER_ONLY);
  try {
    if (LOCAL_FILES.includes(basename(path))) new Trust(toolrackHome()).agree(path);
  } catch {
    // The home may be read-only. Should the agreement ever be needed, Toolrack asks for it then.
  }
}

async function replace(file: LockedFile, text: string): Promise<void> {
  // A rename needs only the folder's permission, and would pass over a file that was made read-only.
  await access(file.path, constants.W_OK);
  const hasMark = (await readFile(file.path, "utf8")).startsWith(BYTE_ORDER_MARK);
  await file.save(hasMark ? BYTE_ORDER_MARK + text : text);
}
