/** The one plan that every renderer and the Docker driver read. It is checked, has its defaults, and holds no secret. */
import type { LlmConfig, Mode } from "../config/model.ts";

export const GATEWAY_SERVICE = "toolrack-gateway";
export const GATEWAY_PORT = 4000;
/** What OSS-CRS calls its gateway, and some agents' images with it. */
export const GATEWAY_ALIAS = "litellm.oss-crs";
export const DOCKER_HOST_NAME = "host.docker.internal";
export const INFRA = "oss_crs_infra";

export interface Resources {
  readonly cpuset: string;
  /** With its unit, such as `16G`. */
  readonly memory: string;
  readonly memoryBytes: number;
  /** When present, it stands in for the other limits. */
  readonly cgroupParent?: string | undefined;
}

/** A registry entry. */
export interface Server {
  readonly name: string;
  /** What a container runs: a reference to pull, or the tag that `build` gets. */
  readonly image: string;
  /** Absolute paths. */
  readonly build?: { readonly dockerfile: string; readonly context: string } | undefined;
  /** With the registry's own host name. */
  readonly url: string;
  readonly transport: "http" | "sse";
  /** Where the entry names none, the gateway tries the other too. */
  readonly transportNamed: boolean;
  readonly command?: readonly string[] | undefined;
  readonly requiresSource: boolean;
  readonly requiresBuildArtifacts: boolean;
  readonly readOnly: boolean;
  readonly planTools: readonly string[];
  readonly includeTools?: readonly string[] | undefined;
  readonly excludeTools: readonly string[];
  readonly isolation?: "key" | "shared" | undefined;
  readonly timeoutSeconds?: number | undefined;
}

export interface Mount {
  readonly kind: "source" | "build" | "rebuild";
  /** Absolute. Absent where its flag was not given. */
  readonly hostPath: string | undefined;
  readonly target: string;
  readonly readOnly: boolean;
}

/** One agent's own instance of a server. */
export interface Sidecar {
  readonly service: string;
  /** Its name at the gateway, and its host name. */
  readonly alias: string;
  readonly agent: string;
  readonly server: Server;
  /** What its agent may and may not use, as globs over the server's own names. */
  readonly tools: readonly string[];
  readonly deny: readonly string[];
  /** The Docker network on which it has its alias. */
  readonly network: string;
  /** Where the gateway reaches it. */
  readonly url: string;
  readonly port: number;
  readonly resources: Resources;
  readonly environment: Readonly<Record<string, string>>;
  readonly mounts: readonly Mount[];
}

export interface AgentContainer {
  readonly service: string;
  readonly image: string;
  readonly entrypoint?: readonly string[] | undefined;
  readonly command?: readonly string[] | undefined;
  readonly user?: string | undefined;
  /** Only the gateway shares it. */
  readonly network: string;
  readonly environment: Readonly<Record<string, string>>;
  /** Values that Compose fills in from its own environment. `environment` has them with their defaults. */
  readonly templates: Readonly<Record<string, string>>;
  /** All read-only. */
  readonly mounts: readonly Mount[];
}

export interface Agent {
  readonly name: string;
  readonly mode?: Mode | undefined;
  readonly resources: Resources;
  /** The aliases of its sidecars. */
  readonly grants: readonly string[];
  /** Globs over models' names. Absent for every model. */
  readonly models?: readonly string[] | undefined;
  /** In dollars. */
  readonly budget?: number | undefined;
  /** Absent for an agent that is started elsewhere. */
  readonly container?: AgentContainer | undefined;
}

export interface ModelUpstream {
  /** The API's root, without `/v1`. */
  readonly url: string;
  /** The name of the variable that holds the key. */
  readonly keyEnv?: string | undefined;
  /** The command that the prompt note names. */
  readonly cli: string;
}

export interface GatewayPlan {
  readonly service: string;
  readonly image: string;
  readonly resources: Resources;
  readonly publish?: { readonly host: string; readonly port: number } | undefined;
  readonly llm?: ModelUpstream | undefined;
}

export interface Plan {
  /** The Compose project. */
  readonly name: string;
  /** The absolute paths of the compose configuration, the registry and the rendered files' folder. */
  readonly file: string;
  readonly registry: string;
  readonly out: string;
  /** Toolrack's home on this machine. The stack does not use it, and keeps it out of mounted folders. */
  readonly home: string;
  /** The LiteLLM config that lists the agents' models, where one was read. */
  readonly modelsFile?: string | undefined;
  /** What that config says of the models' prices. */
  readonly prices?: LlmConfig["prices"];
  readonly dockerRegistry?: string | undefined;
  /** Sidecars are on `infra` and `shared` only where the operator has asked for that, with `haveSidecars`. */
  readonly networks: { readonly infra: string; readonly shared: string; readonly haveSidecars: boolean };
  readonly gateway: GatewayPlan;
  readonly agents: readonly Agent[];
  /** Each server that some agent uses, once. */
  readonly servers: readonly Server[];
  readonly sidecars: readonly Sidecar[];
  /** The CPUs' worth of time that stands in for a cpuset, on an engine that has no cpusets. */
  readonly cpuQuota?: ((cpuset: string) => number) | undefined;
  /** A finished line each. */
  readonly warnings: readonly string[];
}

/** What each sidecar and each agent's container mounts, with its agent's name. */
export function mountsOf({ sidecars, agents }: Pick<Plan, "sidecars" | "agents">): (Mount & { agent: string })[] {
  const owners = [...sidecars, ...agents.map(({ name, container }) => ({ agent: name, mounts: container?.mounts }))];
  return owners.flatMap(({ agent, mounts = [] }) => mounts.map((mount) => ({ ...mount, agent })));
}

/** The networks that a sidecar has its alias on, or that an agent runs on. */
export function networksOf({ sidecars, agents }: Plan): string[] {
  const members = [...sidecars, ...agents.flatMap(({ container }) => container ?? [])];
  return [...new Set(members.map(({ network }) => network))];
}

/** Files within the output folder. The gateway sees its own under `GATEWAY_FOLDER`, by the same names. */
export const COMPOSE_FILE = "compose.yaml";
export const GATEWAY_CONFIG_FILE = "gateway.yaml";
export const ADMIN_KEY_FILE = "admin.key";
export const KEYS_FOLDER = "keys";
/** Names the configuration that the folder was rendered from. */
export const OWNER_NOTE = ".rendered-from";
export const REBUILD_FOLDER = "rebuild-out";
/** Mounted where no source was named. */
export const SOURCE_FOLDER = "target-source";

export function keyFile(agent: string): string {
  return `${KEYS_FOLDER}/${agent}.key`;
}

/** The Docker volume that has the gateway's store. Compose puts the stack's name before it. */
export const HOME_VOLUME = "gateway-home";

/** Paths within containers. */
export const GATEWAY_FOLDER = "/etc/toolrack";
export const GATEWAY_HOME = "/var/lib/toolrack";
export const AGENT_KEY_PATH = "/run/secrets/toolrack.key";
