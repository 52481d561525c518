import { basename, dirname, extname } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { messageOf, ToolrackError } from "../../errors/index.ts";
import { Diagnostics } from "../diagnostics.ts";
import { looksLikeServer } from "../dialects/dialect.ts";
import { translate } from "../dialects/index.ts";
import { type Fields, isFields } from "../document.ts";
import { readConfigText } from "../load.ts";
import type { Config, Environment } from "../model.ts";
import { parseText } from "../syntax/index.ts";
import { keptVariables } from "../variables.ts";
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
  const diagnostics = new Diagnostics();
  const context = { file, folder: dirname(file), env, diagnostics, variables: keptVariables(diagnostics) };
  const { literal, origin } = await translate(data, context);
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
