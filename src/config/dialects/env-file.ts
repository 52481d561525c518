import { parseEnv } from "node:util";
import type { Fields } from "../document.ts";
import { resolvePath } from "../home.ts";
import { readTextFile } from "../text-file.ts";
import type { ServerContext } from "./dialect.ts";
import { workspaceFolder } from "./placeholders.ts";

/** The variables in a server's `envFile`. */
export async function readEnvFile(named: unknown, context: ServerContext): Promise<Fields | undefined> {
  const { diagnostics, variables, env } = context;
  const path = [...context.path, "envFile"];
  if (typeof named !== "string") diagnostics.fault(path, "must be text");
  else if (!variables.renders) {
    diagnostics.unresolved(path, "Toolrack's format has no env files. Use this file with --config instead");
  } else {
    const file = resolvePath(named, workspaceFolder(context), env);
    diagnostics.secretFiles.add(file);
    const read = await readTextFile(file);
    if ("text" in read) return { ...parseEnv(read.text) };
    diagnostics.unresolved(path, `${file} ${read.problem}`);
  }
  return undefined;
}
