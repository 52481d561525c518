import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join, resolve } from "node:path";
import { ToolrackError } from "../errors/index.ts";
import { isPlaceholder } from "./files.ts";
import { isWithin, resolvePath, toolrackHome, userHome } from "./home.ts";
import type { Environment } from "./model.ts";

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

/**
 * Which configs may be used without being named. Each fact is a file of its own in Toolrack's home, which no sandbox
 * can see, so that processes need no lock to add one.
 */

/**
 * - `agreed`: a config that the user has agreed to.
 * - `writable`: a path that a sandboxed server has been allowed to write.
 * - `covered`: a config under such a path, which was in force and so hidden from the server.
 */
type Fact = "agreed" | "writable" | "covered";

export class Trust {
  readonly #home: string;

  constructor(home: string) {
    this.#home = home;
  }

  agree(config: string): void {
    this.#add("agreed", placeOf(config));
  }

  revoke(config: string): void {
    for (const fact of ["agreed", "covered"] as const) rmSync(this.#fileOf(fact, placeOf(config)), { force: true });
  }

  isAgreed(config: string): boolean {
    return this.#has("agreed", placeOf(config));
  }

  /** Takes real paths, before a server can write there. */
  noteSandbox(writable: readonly string[], config: string | undefined): void {
    if (config && isWithin(placeOf(config), writable)) this.#add("covered", placeOf(config));
    for (const path of writable) this.#add("writable", path);
  }

  couldBeFromSandbox(config: string): boolean {
    if (this.#has("covered", placeOf(config))) return false;
    const writable = this.#list("writable");
    return [config, placeOf(config), realpathSync(config)].some((path) => isWithin(path, writable));
  }

  /** The configs that would be used with no question, which a sandbox must therefore leave as they are. */
  configs(): string[] {
    return [...new Set([...this.#list("agreed"), ...this.#list("covered")])];
  }

  /** It changes when a config is agreed to. */
  get folderOfAgreements(): string {
    return this.#folderOf("agreed");
  }

  /** A full disk leaves an empty file, which is no fact. */
  #has(fact: Fact, path: string): boolean {
    const file = this.#fileOf(fact, path);
    return existsSync(file) && readFileSync(file, "utf8") === path;
  }

  #add(fact: Fact, path: string): void {
    if (this.#has(fact, path)) return;
    mkdirSync(this.#folderOf(fact), { recursive: true, mode: 0o700 });
    writeFileSync(this.#fileOf(fact, path), path);
  }

  #list(fact: Fact): string[] {
    const folder = this.#folderOf(fact);
    if (!existsSync(folder)) return [];
    // A file that another process has only begun to write is empty.
    return readdirSync(folder).flatMap((name) => readFileSync(join(folder, name), "utf8") || []);
  }

  #folderOf(fact: Fact): string {
    return join(this.#home, "trust", fact);
  }

  #fileOf(fact: Fact, path: string): string {
    return join(this.#folderOf(fact), createHash("sha256").update(path).digest("hex"));
  }
}

/** A link to an agreed config is another config, since its relative paths start from another folder. */
function placeOf(config: string): string {
  const folder = dirname(config);
  return join(existsSync(folder) ? realpathSync(folder) : folder, basename(config));
}
