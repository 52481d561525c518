import type { Fields } from "../../config/document.ts";
import { ToolrackError } from "../../errors/index.ts";
import { INSTALLED_AT } from "../docker/gateway-image.ts";
import {
  AGENT_KEY_PATH,
  type Agent,
  type AgentContainer,
  GATEWAY_PORT,
  GATEWAY_SERVICE,
  keyFile,
  type Mount,
  type Sidecar,
} from "../plan.ts";
import { RESTRICTED, secretKeyOf } from "./gateway.ts";
import {
  type Destination,
  deployment,
  imageOf,
  labelsOf,
  literal,
  object,
  partName,
  pod,
  resourcesOf,
  service,
  variables,
} from "./parts.ts";

/** Other people's images may need root, so they get no more than Compose asks of them. */
const NO_NEW_PRIVILEGES = { allowPrivilegeEscalation: false, capabilities: { drop: ["NET_RAW"] } };
/** Process 1 ignores a signal that it has no handler for. This gives that place to the pod's own idle process. */
const STOPS_ON_SIGTERM = { shareProcessNamespace: true };
const HIGHEST_ID = 2 ** 31 - 1;
const AWAIT_TOOLS = `${INSTALLED_AT}/dist/stack/kubernetes/await-tools-main.js`;

export function sidecarObjects(target: Destination, sidecar: Sidecar): Fields[] {
  const { service: part, server, port } = sidecar;
  const { volumes, volumeMounts } = storageOf(target, sidecar.agent, sidecar.mounts);
  const container = {
    name: "server",
    ...imageOf(target, server.image),
    args: server.command?.map(literal),
    env: variables(sidecar.environment),
    ports: [{ containerPort: port }],
    resources: resourcesOf(sidecar.resources),
    readinessProbe: { tcpSocket: { port }, periodSeconds: 5 },
    securityContext: NO_NEW_PRIVILEGES,
    volumeMounts,
  };
  const template = pod(target, part, { ...STOPS_ON_SIGTERM, containers: [container], volumes });
  const onlyFromGateway = {
    podSelector: { matchLabels: labelsOf(target, part) },
    policyTypes: ["Ingress"],
    ingress: [
      {
        from: [{ podSelector: { matchLabels: labelsOf(target, GATEWAY_SERVICE) } }],
        ports: [{ protocol: "TCP", port }],
      },
    ],
  };
  return [
    object(target, "networking.k8s.io/v1", "NetworkPolicy", part, { spec: onlyFromGateway }),
    // A session lives in one pod, and a second pod might wait for ever for the first one's claim.
    deployment(target, part, { replicas: 1, strategy: "Recreate", template }),
    service(target, part, port),
  ];
}

/** One volume for each claim, however many mounts it serves. */
function storageOf(
  { cluster }: Destination,
  agent: string,
  mounts: readonly Mount[],
): { volumes: Fields[]; volumeMounts: Fields[] } {
  const claimOf = ({ kind }: Mount): string => cluster.claimFor(kind, agent);
  const claims = [...new Set(mounts.map(claimOf))];
  const volumeOf = (claim: string): string => `claim-${claims.indexOf(claim)}`;
  return {
    volumes: claims.map((claimName) => {
      const readOnly = mounts.every((mount) => mount.readOnly || claimOf(mount) !== claimName);
      return { name: volumeOf(claimName), persistentVolumeClaim: { claimName, readOnly } };
    }),
    volumeMounts: mounts.map((mount) => ({
      name: volumeOf(claimOf(mount)),
      mountPath: mount.target,
      readOnly: mount.readOnly,
    })),
  };
}

/** Nothing calls an agent, so no other agent or sidecar may. */
export function agentObjects(target: Destination, agent: Agent, container: AgentContainer): Fields[] {
  const closed = { podSelector: { matchLabels: labelsOf(target, container.service) }, policyTypes: ["Ingress"] };
  return [
    object(target, "networking.k8s.io/v1", "NetworkPolicy", container.service, { spec: closed }),
    agentJob(target, agent, container),
  ];
}

/** A Job that is never retried: a second run would repeat the calls of the first. A failed pod stays, with its log. */
function agentJob(
  target: Destination,
  agent: Agent,
  { service: part, entrypoint, command, ...rest }: AgentContainer,
): Fields {
  const gateway = partName(target, GATEWAY_SERVICE);
  const url = `http://${gateway}:${GATEWAY_PORT}`;
  // An empty entrypoint clears the image's own in Compose, and would mean "keep it" here.
  if (entrypoint?.length === 0 && !command) {
    throw new ToolrackError("config_invalid", `${agent.name}.entrypoint: Kubernetes cannot clear it. Add a command.`);
  }
  const [program, args] = entrypoint?.length === 0 ? [command, undefined] : [entrypoint, command];
  const { volumes, volumeMounts } = storageOf(target, agent.name, rest.mounts);
  const keyMount = { name: "key", mountPath: AGENT_KEY_PATH, subPath: "key", readOnly: true };
  const container = {
    name: "agent",
    ...imageOf(target, rest.image),
    command: program?.map(literal),
    args: args?.map(literal),
    env: variables({ ...rest.environment, TOOLRACK_URL: url, OSS_CRS_LLM_API_URL: url }),
    resources: resourcesOf(agent.resources),
    securityContext: { ...NO_NEW_PRIVILEGES, ...userOf(agent.name, rest.user) },
    volumeMounts: [keyMount, ...volumeMounts],
  };
  const waiter = {
    name: "await-tools",
    ...imageOf(target, target.plan.gateway.image),
    command: ["node", AWAIT_TOOLS, url, AGENT_KEY_PATH, ...agent.grants],
    resources: container.resources,
    securityContext: RESTRICTED,
    volumeMounts: [keyMount],
  };
  const key = {
    name: "key",
    secret: { secretName: gateway, items: [{ key: secretKeyOf(keyFile(agent.name)), path: "key" }] },
  };
  const template = pod(target, part, {
    ...STOPS_ON_SIGTERM,
    restartPolicy: "Never",
    initContainers: [waiter],
    containers: [container],
    volumes: [key, ...volumes],
  });
  return object(target, "batch/v1", "Job", part, { spec: { backoffLimit: 0, template } });
}

function userOf(agent: string, user: string | undefined): Fields {
  if (user === undefined) return {};
  const ids = user.split(":").map(Number);
  if (!/^\d+(:\d+)?$/.test(user) || ids.some((id) => id > HIGHEST_ID)) {
    const rule = `Kubernetes needs numbers up to ${HIGHEST_ID}, such as "1000:1000"`;
    throw new ToolrackError("config_invalid", `${agent}.user: ${rule}.`);
  }
  const [runAsUser, runAsGroup] = ids;
  return { runAsUser, runAsGroup };
}
