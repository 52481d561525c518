import { existsSync } from "node:fs";
import { isIP } from "node:net";
import { basename, dirname, join, resolve } from "node:path";
import { resolvePath, toolrackHome } from "../config/home.ts";
import type { Environment } from "../config/model.ts";
import { didYouMean, ToolrackError } from "../errors/index.ts";
import { LIBCRS } from "../llm/prompts.ts";
import type { AgentEntry } from "./configuration.ts";
import { isHttpUrl, VARIABLE_NAME } from "./fields.ts";
import type { ClusterOptions } from "./kubernetes/cluster.ts";
import { projectName } from "./names.ts";
import { GATEWAY_SERVICE, type GatewayPlan, INFRA, type Plan, REBUILD_FOLDER } from "./plan.ts";

/** The flags of `toolrack stack`, as typed. */
export interface StackOptions extends Pick<ClusterOptions, "sourceClaim" | "buildClaim"> {
  readonly file?: string | undefined;
  readonly registry?: string | undefined;
  readonly name?: string | undefined;
  readonly out?: string | undefined;
  readonly targetSource?: string | undefined;
  /** `AGENT=DIR` each. */
  readonly buildOut?: readonly string[] | undefined;
  readonly rebuildOut?: string | undefined;
  readonly sourceOnly?: boolean | undefined;
  /** `AGENT=PATH` each. */
  readonly cgroupParent?: readonly string[] | undefined;
  readonly llmUrl?: string | undefined;
  readonly llmKeyEnv?: string | undefined;
  readonly llmCli?: string | undefined;
  /** `[HOST:]PORT`. */
  readonly publish?: string | undefined;
  readonly shareNetworks?: boolean | undefined;
  /** What is to be rendered. Without it, the stack is to run with its own gateway. */
  readonly format?: string | undefined;
  readonly cwd?: string | undefined;
  readonly env?: Environment | undefined;
}

/** The options with their defaults, and every path absolute. */
export interface Settings
  extends Pick<Plan, "name" | "file" | "registry" | "out" | "home">,
    Pick<GatewayPlan, "publish" | "llm"> {
  readonly targetSource: string | undefined;
  readonly buildOut: ReadonlyMap<string, string>;
  readonly rebuildOut: string;
  /** Whether a folder or a claim is named for the source, and the agents for whose build output one is. */
  readonly named: { readonly source: boolean; readonly builds: readonly string[] };
  readonly sourceOnly: boolean;
  readonly shareNetworks: boolean;
  readonly cgroupParents: ReadonlyMap<string, string>;
}

const DEFAULT_FILES = ["crs-compose.yaml", "compose.yaml"];

export function findStackFile({ file, cwd = process.cwd(), env = process.env }: StackOptions): string {
  if (file !== undefined) return resolvePath(file, cwd, env);
  const found = DEFAULT_FILES.map((name) => resolve(cwd, name)).find((path) => existsSync(path));
  if (found) return found;
  throw new ToolrackError("config_missing", `${cwd} has no ${DEFAULT_FILES.join(" or ")}. Name the file with --file.`);
}

/** Adds a line to `faults` for each flag that cannot be used. */
export function readSettings(
  options: StackOptions,
  file: string,
  agents: readonly AgentEntry[],
  faults: string[],
): Settings {
  const { cwd = process.cwd(), env = process.env, name = projectName(basename(dirname(file))) } = options;
  // An unset shell variable leaves an empty path, which must not stand for the working folder.
  const absolute = (flag: string, path: string | undefined): string | undefined => {
    if (path === "") faults.push(`${flag}: the path is empty`);
    return path ? resolvePath(path, cwd, env) : undefined;
  };
  if (name !== projectName(name)) {
    faults.push(`--name: must be lowercase letters, digits, hyphens and underscores, such as ${projectName(name)}`);
  }
  const names = agents.map((agent) => agent.name);
  const out = absolute("--out", options.out) ?? join(dirname(file), ".toolrack-stack");
  const buildOut = [...byAgent("--build-out", options.buildOut, names, faults)];
  return {
    name,
    file,
    registry: absolute("--registry", options.registry) ?? join(dirname(file), "registry", "mcp"),
    out,
    home: toolrackHome(env),
    targetSource: absolute("--target-source", options.targetSource),
    buildOut: new Map(buildOut.map(([agent, path]) => [agent, resolvePath(path, cwd, env)])),
    rebuildOut: absolute("--rebuild-out", options.rebuildOut) ?? join(out, REBUILD_FOLDER),
    named: {
      source: Boolean(options.targetSource || options.sourceClaim),
      builds: [...(options.buildOut ?? []), ...(options.buildClaim ?? [])].map((pair) => pair.replace(/=.*/s, "")),
    },
    sourceOnly: options.sourceOnly ?? false,
    shareNetworks: options.shareNetworks ?? false,
    cgroupParents: byAgent("--cgroup-parent", options.cgroupParent, [...names, INFRA], faults),
    publish: options.publish === undefined ? undefined : readPublish(options.publish, faults),
    llm: readLlm(options, agents, faults),
  };
}

function byAgent(
  flag: string,
  pairs: readonly string[] | undefined,
  agents: readonly string[],
  faults: string[],
): Map<string, string> {
  const paths = new Map<string, string>();
  for (const pair of pairs ?? []) {
    const [, agent = "", path] = /^([^=]+)=(.+)$/s.exec(pair) ?? [];
    if (path === undefined) faults.push(`${flag} ${pair}: must be AGENT=PATH`);
    else if (!agents.includes(agent)) faults.push(`${flag}: there is no agent ${agent}.${didYouMean(agent, agents)}`);
    else if (paths.has(agent)) faults.push(`${flag}: ${agent} is given twice; keep one`);
    else paths.set(agent, path);
  }
  return paths;
}

function readPublish(address: string, faults: string[]): GatewayPlan["publish"] {
  const [, written = "localhost", digits] = /^(?:\[?(.+?)\]?:)?(\d+)$/.exec(address) ?? [];
  const host = written === "localhost" ? "127.0.0.1" : written;
  const port = Number(digits);
  if (isIP(host) && port <= 65_535) return { host, port };
  faults.push("--publish: must be a port, or an IP address and a port, such as 4000 or 0.0.0.0:4000");
  return undefined;
}

function readLlm(
  { llmUrl, llmKeyEnv, llmCli, format }: StackOptions,
  agents: readonly AgentEntry[],
  faults: string[],
): GatewayPlan["llm"] {
  // Neither value is quoted, since either may be a key that was pasted by mistake.
  if (
    llmKeyEnv !== undefined &&
    (!VARIABLE_NAME.test(llmKeyEnv) || /^TOOLRACK_(HOME|ADMIN_KEY|DATABASE_URL)/.test(llmKeyEnv))
  ) {
    faults.push("--llm-key-env: must be the name of a variable that holds the model key, such as OPENAI_API_KEY");
  }
  if (llmUrl === undefined) {
    if (llmKeyEnv !== undefined || (llmCli !== undefined && format !== "litellm"))
      faults.push("--llm-key-env and --llm-cli need --llm-url");
    return undefined;
  }
  if (!isHttpUrl(llmUrl) || /[?#@]/.test(llmUrl)) {
    faults.push("--llm-url: must be an http or https address, with no query and no credentials");
  }
  const cli = llmCli || cliOf(agents.map(({ image }) => image));
  return { url: llmUrl.replace(/(\/v1)?\/*$/, ""), keyEnv: llmKeyEnv, cli };
}

/** The command for the prompt note. Only the gateway's own image is known to have Toolrack; OSS-CRS's have libCRS. */
export function cliOf(agentImages: readonly (string | undefined)[]): string {
  const isGateways = (image = ""): boolean => basename(image).split(/[:@]/)[0] === GATEWAY_SERVICE;
  return agentImages.every(isGateways) ? "toolrack" : LIBCRS;
}

/** Which stack the flags mean, without reading its configuration, which may be broken or gone by now. */
export function locateProject({ file, name, out }: StackOptions): Pick<Plan, "name" | "out" | "file"> {
  const faults: string[] = [];
  const path = name !== undefined && file === undefined ? join(process.cwd(), "compose.yaml") : findStackFile({ file });
  const settings = readSettings({ ...(name !== undefined && { name }), out }, path, [], faults);
  if (faults.length > 0) throw new ToolrackError("usage", faults.join("\n"));
  return settings;
}
