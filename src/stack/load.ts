import { statSync } from "node:fs";
import type { Path } from "../config/document.ts";
import { didYouMean, ToolrackError } from "../errors/index.ts";
import { AGENT_VARIABLES, buildPlan } from "./build-plan.ts";
import { type AgentEntry, readConfiguration } from "./configuration.ts";
import { exposure, reviewBuildContexts } from "./guarded.ts";
import { reviewReferences } from "./interpolation.ts";
import { reviewModels } from "./models.ts";
import { LONGEST_DNS_LABEL, sidecarAlias, sidecarService } from "./names.ts";
import { DOCKER_HOST_NAME, GATEWAY_SERVICE, type Mount, type Plan } from "./plan.ts";
import { type Registry, readRegistry } from "./registry.ts";
import { findStackFile, readSettings, type StackOptions } from "./settings.ts";
import { SourceFile } from "./source-file.ts";

const LOOPBACK_URL = /^https?:\/\/(localhost|127(\.\d+){3}|\[::1\])([:/]|$)/i;

/** The plan, or one error that lists every fault. */
export async function loadStack(options: StackOptions = {}, mounts: MountCheck = "none"): Promise<Plan> {
  const file = await SourceFile.open(findStackFile(options));
  const configuration = readConfiguration(file);
  const { agents } = configuration;
  const flagFaults: string[] = [];
  const settings = readSettings(options, file.path, agents, flagFaults);
  const used = new Set(agents.flatMap(({ servers }) => servers));
  const registry = await readRegistry(settings.registry, used, options.env ?? process.env);
  if (options.registry && !registry.exists)
    flagFaults.push(`--registry: ${registry.folder} is not a folder that can be read`);
  const models = await reviewModels(file, agents, options, mounts !== "none" || options.format !== undefined);
  const plan = {
    ...buildPlan({ ...configuration, agents: models.agents }, registry, settings),
    modelsFile: models.file,
    prices: models.prices,
  };

  reviewServerLists(file, agents, registry);
  reviewNames(file, agents);
  reviewVariables(file, agents, options);
  reviewMounts(file, agents, plan, settings.sourceOnly, mounts);
  if (options.format !== "litellm") flagFaults.push(...reviewBuildContexts(plan));
  const faults = [...file.faults, ...registry.faults, ...models.faults, ...flagFaults];
  if (faults.length > 0) throw new ToolrackError("config_invalid", faults.join("\n"));

  const warnings = [...file.warnings, ...registry.warnings];
  if (LOOPBACK_URL.test(settings.llm?.url ?? "")) {
    warnings.push(
      `--llm-url: loopback is the gateway's own container. This machine is ${DOCKER_HOST_NAME}, and on Linux the upstream must listen beyond loopback`,
    );
  }
  for (const { name, url, transportNamed } of options.format === "litellm" ? plan.servers : []) {
    if (transportNamed || !/\/sse\/?$/.test(new URL(url).pathname)) continue;
    warnings.push(`${name}.transport: is not given, so LiteLLM takes http; for an SSE server write transport: sse`);
  }
  return { ...plan, warnings };
}

// The checks that span entries, files and flags.

function reviewServerLists(file: SourceFile, agents: readonly AgentEntry[], registry: Registry): void {
  for (const { name, servers } of agents) {
    for (const [index, server] of servers.entries()) {
      const path = [name, "mcp_servers", index];
      const hint = didYouMean(server, registry.servers.keys());
      if (servers.indexOf(server) < index) file.warn(path, `${server} is listed twice, and runs once`);
      else if (registry.servers.has(server)) continue;
      else if (server.includes("-"))
        file.fault(path, `unknown server ${server}: a server's name has no hyphen.${hint}`);
      else if (registry.exists)
        file.fault(path, `unknown server ${server}: no entry in ${registry.folder} has that name.${hint}`);
      else
        file.fault(
          path,
          `unknown server ${server}: the registry ${registry.folder} cannot be read. Name it with --registry`,
        );
    }
  }
}

/** Services and aliases are all host names to the gateway, and DNS, like some file systems, ignores case. */
function reviewNames(file: SourceFile, agents: readonly AgentEntry[]): void {
  const hosts = new Map([[GATEWAY_SERVICE, "the gateway"]]);
  const keyFiles = new Map<string, string>();
  const claim = (taken: Map<string, string>, kind: string, name: string, owner: string, path: Path): boolean => {
    const holder = taken.get(name.toLowerCase());
    if (holder) file.fault(path, `the ${kind} ${name} collides with that of ${holder}; rename one`);
    else taken.set(name.toLowerCase(), owner);
    return !holder;
  };
  for (const { name, image, servers } of agents) {
    if (!claim(keyFiles, "name", name, `the agent ${name}`, [name])) continue;
    if (image) claim(hosts, "service name", name, `the agent ${name}`, [name]);
    if (image && name.toLowerCase() === "infra-only")
      file.fault([name], "its network would collide with the sidecars'; rename it");
    for (const server of new Set(servers)) {
      const path = [name, "mcp_servers", servers.indexOf(server)];
      const owner = `${name}'s ${server}`;
      const alias = sidecarAlias(name, server);
      if (claim(hosts, "gateway name", alias, owner, path))
        claim(hosts, "service name", sidecarService(name, server), owner, path);
      if (alias.length > LONGEST_DNS_LABEL) {
        file.fault(
          path,
          `the gateway name ${alias} is over the ${LONGEST_DNS_LABEL} characters of a host name; shorten either part`,
        );
      }
    }
  }
}

function reviewVariables(file: SourceFile, agents: readonly AgentEntry[], options: StackOptions): void {
  for (const agent of agents.filter(({ image }) => image)) {
    const { name, environment } = agent;
    reviewReferences(file, agent, options);
    for (const variable of ["OSS_CRS_NAME", ...Object.keys(AGENT_VARIABLES)]) {
      if (variable in environment) file.fault([name, "additional_env", variable], "is set by the stack; remove it");
    }
  }
}

/** Whether the folders must be there: not at all, all but a source that was not named, or all. */
export type MountCheck = "none" | "render" | "run";

function reviewMounts(
  file: SourceFile,
  agents: readonly AgentEntry[],
  plan: Omit<Plan, "warnings">,
  sourceOnly: boolean,
  check: MountCheck,
): void {
  for (const { agent, server, mounts } of plan.sidecars) {
    const index = agents.find(({ name }) => name === agent)?.servers.indexOf(server.name) ?? 0;
    for (const mount of mounts) {
      const problem = mountProblem(plan, mount, agent, sourceOnly, check);
      if (problem) file.fault([agent, "mcp_servers", index], `${server.name} ${problem}`);
    }
  }
  for (const { name, container } of plan.agents) {
    // A folder that is not named is one that a sidecar needs, and is reported there.
    for (const mount of container?.mounts.filter(({ hostPath }) => hostPath !== undefined) ?? []) {
      const problem = mountProblem(plan, mount, name, sourceOnly, check);
      if (problem) file.fault([name, "image"], `the agent ${problem}`);
    }
  }
}

function mountProblem(
  plan: Omit<Plan, "warnings">,
  mount: Mount,
  agent: string,
  sourceOnly: boolean,
  check: MountCheck,
): string | undefined {
  const { kind, hostPath } = mount;
  const { needs, flag } = {
    source: { needs: "requires the target source", flag: "--target-source DIR" },
    build: { needs: "requires build output", flag: `--build-out ${agent}=DIR` },
    rebuild: { needs: "requires a folder for rebuilds", flag: "--rebuild-out DIR" },
  }[kind];
  if (kind === "build" && sourceOnly)
    return `${needs}, which a source-only run lacks; drop the server or --source-only`;
  if (check === "none") return undefined;
  if (hostPath === undefined) return kind === "source" && check === "render" ? undefined : `${needs}; give ${flag}`;
  const exposed = exposure(plan, mount);
  if (exposed) return `${needs}, and ${exposed}, which an agent must not reach; give another ${flag}`;
  const found = kindOf(hostPath);
  // Rendering makes the rebuild folder.
  if (found === "folder" || (found === "nothing" && kind === "rebuild")) return undefined;
  return `${needs}, and ${hostPath} ${found === "nothing" ? "does not exist" : "is not a folder that can be read"}; check ${flag}`;
}

function kindOf(path: string): "folder" | "nothing" | "other" {
  try {
    return statSync(path).isDirectory() ? "folder" : "other";
  } catch (error) {
    return (error as NodeJS.ErrnoException).code === "ENOENT" ? "nothing" : "other";
  }
}
