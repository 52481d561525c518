import { existsSync } from "node:fs";
import { join, resolve } from "node:path";
import { ToolrackError } from "../errors/index.ts";
import { resolvePath, toolrackHome, userHome } from "./home.ts";
import type { Environment } from "./model.ts";

interface FindOptions {
  readonly named?: string | undefined;
  readonly env: Environment;
  readonly cwd: string;
}

const NAMING_VARIABLES = ["TOOLRACK_CONFIG", "RUSTY_MCP_CONFIG"];
export const LOCAL_FILES = ["toolrack.yaml", "toolrack.json", "mcp-servers.json"];

/** The absolute path of the config in force, if there is one. */
export function findConfigFile({ named, env, cwd }: FindOptions): string | undefined {
  if (named === "") throw new ToolrackError("config_missing", "The config's path is empty. Name a file.");
  if (named !== undefined) return mustExist(resolvePath(named, cwd, env), "");
  for (const variable of NAMING_VARIABLES) {
    const path = env[variable];
    if (path) return mustExist(resolvePath(path, cwd, env), ` (named by ${variable})`);
  }
  const candidates = [
    ...LOCAL_FILES.map((file) => resolve(cwd, file)),
    join(toolrackHome(env), "mcp.json"),
    join(userHome(env), ".rune", "mcp.json"),
  ];
  return candidates.find((path) => existsSync(path));
}

function mustExist(path: string, origin: string): string {
  if (existsSync(path)) return path;
  throw new ToolrackError("config_missing", `${path}: no such config file${origin}. Create it, or name another.`);
}
