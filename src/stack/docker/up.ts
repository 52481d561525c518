/** Starts a rendered stack in order: the sidecars, the gateway, and then each agent whose tools are there. */

import { join } from "node:path";
import { ToolrackError } from "../../errors/index.ts";
import { COMPOSE_FILE, networksOf, type Plan, type Sidecar } from "../plan.ts";
import { attempt, type Command, findCompose, hasImage } from "./client.ts";
import {
  type Container,
  containersOf,
  createStore,
  lastLogLines,
  requireOwnProject,
  requireOwnStore,
  whyDead,
} from "./containers.ts";
import { requireCpus, requireUpstreamBeyondLoopback } from "./engine.ts";
import { createNetworks } from "./networks.ts";
import { type Probe, type ProbeResult, portProbe, toolProbe } from "./status.ts";

/** The longest that slow sidecars keep the gateway, and with it the quick ones, from serving. */
const HEAD_START_MS = 20_000;
/** How long a probe waits before the containers are looked at again. */
const ROUND_MS = 2000;
/** Even with a short timeout, the gateway gets this long to start and list what is there. */
const GATEWAY_START_MS = 5000;

interface Failure {
  readonly service: string;
  readonly cause: string;
  readonly log: string;
}

interface Started {
  /** Each serving sidecar's count of tools, by service. */
  readonly tools: ReadonlyMap<string, number>;
  readonly agents: readonly string[];
  readonly failures: readonly Failure[];
}

/** Why each service has failed. */
type Causes = Map<string, string>;

export async function startStack(plan: Plan, timeoutSeconds: number, tell: (line: string) => void): Promise<Started> {
  const compose: Command = [...(await findCompose()), "-p", plan.name, "-f", join(plan.out, COMPOSE_FILE)];
  await requireOwnProject(plan);
  await requireOwnStore(plan);
  if (!(await hasImage(plan.gateway.image))) throw new ToolrackError("docker_failed", notPrepared(plan.gateway.image));
  await requireCpus(plan);
  await requireUpstreamBeyondLoopback(plan);
  await createStore(plan);
  await createNetworks(
    plan.name,
    networksOf(plan).filter((name) => name !== plan.networks.infra),
  );
  const causes: Causes = new Map();
  for (const { service, server } of plan.sidecars) {
    if (server.build && !(await hasImage(server.image))) causes.set(service, notPrepared(server.image));
  }
  const alive = (): Sidecar[] => plan.sidecars.filter(({ service }) => !causes.has(service));

  tell("Starting the sidecars");
  await start(compose, alive(), causes);
  const [began, timeoutMs] = [performance.now(), timeoutSeconds * 1000];
  // A gateway that met closed ports would back off, and find them open only some time after they are.
  await watch(plan, alive(), portProbe(plan), began + Math.min(timeoutMs / 2, HEAD_START_MS), causes);

  tell("Starting the gateway, and waiting for the tools");
  await start(compose, [plan.gateway], causes);
  const probe = toolProbe(await requireGateway(plan, causes));
  const deadline = Math.max(began + timeoutMs, performance.now() + GATEWAY_START_MS);
  const findings = await watch(plan, alive(), probe, deadline, causes);
  await requireGateway(plan, causes);
  const tools = new Map<string, number>();
  for (const { service, server } of alive()) {
    const { tools: count, error } = findings.get(service) ?? {};
    if (count === undefined) causes.set(service, whyNoTools(server.name, timeoutSeconds, error));
    else tools.set(service, count);
  }

  const agents = plan.agents.flatMap(({ name, container }) => {
    const missing = plan.sidecars.find(({ agent, service }) => agent === name && causes.has(service));
    if (container && missing) causes.set(container.service, `not started, since it needs ${missing.service}`);
    return container && !missing ? [container] : [];
  });
  if (agents.length > 0) tell("Starting the agents");
  await start(compose, agents, causes);
  const running = agents.map(({ service }) => service).filter((service) => !causes.has(service));
  return { tools, agents: running, failures: await withLogs(plan, causes) };
}

/** A server that answers, but not at that path or with that method, is described wrongly in the registry. */
export function whyNoTools(server: string, timeoutSeconds: number, error = ""): string {
  const way = /HTTP 40[45]/.test(error) ? `. Check url and transport in the registry's ${server}` : "";
  return `no tools within ${timeoutSeconds} s (--timeout): ${error}${way}`;
}

function notPrepared(image: string): string {
  return `The image ${image} is missing. Run toolrack stack prepare.`;
}

async function start(compose: Command, entries: readonly { service: string }[], causes: Causes): Promise<void> {
  const services = entries.map(({ service }) => service);
  if (services.length === 0) return;
  const { ok, all } = await attempt([...compose, "up", "--detach", "--no-deps", "--remove-orphans", "--", ...services]);
  if (ok) return;
  // Compose gives up on all of them when one cannot start.
  if (entries.length > 1) for (const entry of entries) await start(compose, [entry], causes);
  else causes.set(services.join(), all.trim().split("\n").at(-1)?.trim() ?? "");
}

/** Probes until each sidecar is ready or dead, or time is up. Returns the last finding of each. */
async function watch(
  plan: Plan,
  sidecars: readonly Sidecar[],
  probe: Probe,
  deadline: number,
  causes: Causes,
): Promise<Map<string, ProbeResult>> {
  const findings = new Map<string, ProbeResult>();
  let pending = sidecars;
  while (pending.length > 0) {
    const found = await probe(pending, Math.min(ROUND_MS, deadline - performance.now()));
    for (const [index, { service }] of pending.entries()) findings.set(service, found[index] ?? {});
    pending = pending.filter(({ service }) => findings.get(service)?.error !== undefined);
    if (pending.length === 0) break;

    const containers = await containersOf(plan.name);
    const causeOf = (service: string): string | undefined => whyDead(named(containers, service));
    for (const { service } of pending) {
      const cause = causeOf(service);
      if (cause) causes.set(service, cause);
    }
    pending = pending.filter(({ service }) => !causes.has(service));
    const gateway = named(containers, plan.gateway.service);
    if (performance.now() > deadline || (gateway && whyDead(gateway))) break;
  }
  return findings;
}

async function requireGateway({ name, gateway: { service } }: Plan, causes: Causes): Promise<Container> {
  const container = named(await containersOf(name), service);
  const cause = causes.get(service) ?? whyDead(container);
  if (container && cause === undefined) return container;
  const log = container ? await lastLogLines(container) : "";
  throw new ToolrackError("docker_failed", `${service} failed: ${cause}\n${log}`.trim());
}

async function withLogs(plan: Plan, causes: Causes): Promise<Failure[]> {
  const containers = causes.size > 0 ? await containersOf(plan.name) : [];
  return Promise.all(
    [...causes].map(async ([service, cause]) => {
      const container = named(containers, service);
      return { service, cause, log: container ? await lastLogLines(container) : "" };
    }),
  );
}

function named(containers: readonly Container[], service: string): Container | undefined {
  return containers.find((container) => container.service === service);
}
