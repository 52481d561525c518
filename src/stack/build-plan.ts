import { VERSION } from "../config/package.ts";
import { toolGlobsFor } from "./access.ts";
import type { AgentEntry, Configuration } from "./configuration.ts";
import { templatesIn, withDefaults } from "./interpolation.ts";
import { networkName, sidecarAlias, sidecarService, toolsNetworkName } from "./names.ts";
import {
  AGENT_KEY_PATH,
  type Agent,
  GATEWAY_PORT,
  GATEWAY_SERVICE,
  INFRA,
  type Mount,
  type Plan,
  type Resources,
  type Server,
  type Sidecar,
} from "./plan.ts";
import type { Registry } from "./registry.ts";
import type { Settings } from "./settings.ts";

const INFRA_NETWORK = "infra-only";
const GATEWAY_URL = `http://${GATEWAY_SERVICE}:${GATEWAY_PORT}`;

/** What the stack sets in an agent's container, beside `OSS_CRS_NAME`. */
export const AGENT_VARIABLES = {
  TOOLRACK_URL: GATEWAY_URL,
  TOOLRACK_KEY_FILE: AGENT_KEY_PATH,
  OSS_CRS_LLM_API_URL: GATEWAY_URL,
  OSS_CRS_LLM_API_KEY_FILE: AGENT_KEY_PATH,
};

export function buildPlan(
  configuration: Configuration,
  registry: Registry,
  settings: Settings,
): Omit<Plan, "warnings"> {
  const sidecars = configuration.agents.flatMap((agent) =>
    [...new Set(agent.servers)].flatMap((name) => {
      const server = registry.servers.get(name);
      return server ? [planSidecar(agent, server, settings)] : [];
    }),
  );
  return {
    name: settings.name,
    file: settings.file,
    registry: settings.registry,
    out: settings.out,
    home: settings.home,
    dockerRegistry: configuration.dockerRegistry,
    networks: {
      infra: networkName(settings.name, INFRA_NETWORK),
      shared: networkName(settings.name),
      haveSidecars: settings.shareNetworks,
    },
    gateway: {
      service: GATEWAY_SERVICE,
      image: `${GATEWAY_SERVICE}:${VERSION}`,
      resources: resourcesOf({ name: INFRA, resources: configuration.infra }, settings),
      publish: settings.publish,
      llm: settings.llm,
    },
    agents: configuration.agents.map((agent) => planAgent(agent, sidecars, settings)),
    servers: [...new Set(sidecars.map(({ server }) => server))],
    sidecars,
  };
}

function resourcesOf({ name, resources }: Pick<AgentEntry, "name" | "resources">, settings: Settings): Resources {
  return { ...resources, cgroupParent: settings.cgroupParents.get(name) };
}

function planAgent(entry: AgentEntry, sidecars: readonly Sidecar[], settings: Settings): Agent {
  const { name, mode, models, budget, image, entrypoint, command, user } = entry;
  const own = sidecars.filter(({ agent }) => agent === name);
  const needs = {
    requiresSource: settings.named.source || sidecars.some(({ server }) => server.requiresSource),
    requiresBuildArtifacts:
      !settings.sourceOnly &&
      (settings.named.builds.includes(name) || own.some(({ server }) => server.requiresBuildArtifacts)),
  };
  const mounts = planMounts(name, needs, settings).map((mount) => ({ ...mount, readOnly: true }));
  const fixed = { OSS_CRS_NAME: name, ...AGENT_VARIABLES };
  const given = Object.entries(entry.environment).filter(([variable]) => !Object.hasOwn(fixed, variable));
  const templates = templatesIn(Object.fromEntries(given));
  const environment = {
    ...runModuleVariables(entry, mounts),
    ...Object.fromEntries(given.map(([variable, value]) => [variable, withDefaults(value)])),
    ...fixed,
  };
  const network = networkName(settings.name, name);
  return {
    name,
    mode,
    models,
    budget,
    resources: resourcesOf(entry, settings),
    grants: own.map(({ alias }) => alias),
    container: image
      ? { service: name, image, entrypoint, command, user, network, environment, templates, mounts }
      : undefined,
  };
}

/** What OSS-CRS tells a run module, as far as a stack knows it. libCRS does not start without the type. */
function runModuleVariables({ name, resources }: AgentEntry, mounts: readonly Mount[]): Record<string, string> {
  return {
    OSS_CRS_RUN_ENV_TYPE: "local",
    OSS_CRS_CURRENT_PHASE: "run",
    OSS_CRS_SERVICE_NAME: name,
    OSS_CRS_CPUSET: resources.cpuset,
    OSS_CRS_MEMORY_LIMIT: resources.memory,
    BUILDER_MODULE: "builder-sidecar",
    // Each folder has a variable of its own name.
    ...Object.fromEntries(mounts.map(({ target }) => [target.slice(1), target])),
  };
}

function planSidecar(agent: AgentEntry, server: Server, settings: Settings): Sidecar {
  const alias = sidecarAlias(agent.name, server.name);
  const url = new URL(server.url);
  url.hostname = alias;
  return {
    service: sidecarService(agent.name, server.name),
    alias,
    agent: agent.name,
    server,
    tools: toolGlobsFor(agent.tools, agent.name, server.name),
    deny: toolGlobsFor(agent.deny, agent.name, server.name),
    network: settings.shareNetworks
      ? networkName(settings.name, INFRA_NETWORK)
      : toolsNetworkName(settings.name, agent.name),
    url: url.href,
    port: Number(url.port || (url.protocol === "https:" ? 443 : 80)),
    resources: resourcesOf(agent, settings),
    environment: { OSS_CRS_NAME: agent.name, BUILDER_MODULE: "builder-sidecar", RUNNER_MODULE: "runner-sidecar" },
    mounts: planMounts(agent.name, server, settings),
  };
}

function planMounts(
  agent: string,
  needs: Pick<Server, "requiresSource" | "requiresBuildArtifacts">,
  { targetSource, buildOut, rebuildOut }: Settings,
): Mount[] {
  const source: Mount[] = [
    { kind: "source", hostPath: targetSource, target: "/OSS_CRS_TARGET_SOURCE", readOnly: true },
  ];
  const artifacts: Mount[] = [
    { kind: "build", hostPath: buildOut.get(agent), target: "/OSS_CRS_BUILD_OUT_DIR", readOnly: true },
    { kind: "rebuild", hostPath: rebuildOut, target: "/OSS_CRS_REBUILD_OUT_DIR", readOnly: false },
  ];
  return [...(needs.requiresSource ? source : []), ...(needs.requiresBuildArtifacts ? artifacts : [])];
}
