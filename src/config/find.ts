import { existsSync } from "node:fs";
import { basename, join, resolve } from "node:path";
import { ToolrackError } from "../errors/index.ts";
import { resolvePath, toolrackHome, userHome } from "./home.ts";
import type { Environment } from "./model.ts";
import { isPlaceholder } from "./placeholder.ts";
import { Trust } from "./trust.ts";

interface FindOptions {
  readonly named?: string | undefined;
  readonly env: Environment;
  readonly cwd: string;
}

const NAMING_VARIABLES = ["TOOLRACK_CONFIG", "RUSTY_MCP_CONFIG"];
export const LOCAL_FILES = ["toolrack.yaml", "toolrack.json", "mcp-servers.json"];

export class UntrustedConfig extends ToolrackError {
  readonly path: string;
  /** A sentence that says why the file needs the user's agreement. */
  readonly doubt: string;

  constructor(path: string, doubt: string, own?: string) {
    const wayBack = own === undefined ? "" : ` To use your own, name ${own} in the same way.`;
    super(
      "config_untrusted",
      `${doubt} A config can run commands and read your secrets, so it was not used. Read it, then agree to it with ` +
        `\`toolrack trust ${path}\`, or name it with --config or TOOLRACK_CONFIG.${wayBack}`,
    );
    this.path = path;
    this.doubt = doubt;
  }
}

/** The absolute path of the config in force, if there is one. */
export function findConfigFile({ named, env, cwd }: FindOptions): string | undefined {
  if (named === "") throw new ToolrackError("config_missing", "The config's path is empty. Name a file.");
  if (named !== undefined) return mustExist(resolvePath(named, cwd, env), "");
  for (const variable of NAMING_VARIABLES) {
    const path = env[variable];
    if (path) return mustExist(resolvePath(path, cwd, env), ` (named by ${variable})`);
  }
  const home = toolrackHome(env);
  const inHome = join(home, "mcp.json");
  const own = [inHome, join(userHome(env), ".rune", "mcp.json")].find((path) => existsSync(path));
  const found = configIn(cwd) ?? own;
  if (found === undefined || found === inHome) return found;

  const trust = new Trust(home);
  if (trust.isAgreed(found)) return found;
  if (own !== undefined && found !== own) {
    throw new UntrustedConfig(found, `${found} would take the place of your own config.`, own);
  }
  if (trust.couldBeFromSandbox(found)) {
    throw new UntrustedConfig(found, `${found} lies where a sandboxed server has been allowed to write.`);
  }
  return found;
}

/** A folder's own config, agreed to or not. */
export function configIn(folder: string): string | undefined {
  const paths = LOCAL_FILES.map((file) => resolve(folder, file)).filter(
    (path) => existsSync(path) && !isPlaceholder(path),
  );
  if (paths.length <= 1) return paths[0];
  throw new ToolrackError(
    "config_invalid",
    `${resolve(folder)} has more than one config: ${paths.map((path) => basename(path)).join(" and ")}. ` +
      "Keep one, or name one with --config or TOOLRACK_CONFIG.",
  );
}

function mustExist(path: string, origin: string): string {
  if (existsSync(path) && !isPlaceholder(path)) return path;
  throw new ToolrackError("config_missing", `${path}: no such config file${origin}. Create it, or name another.`);
}
