import type { Plan, Sidecar } from "../plan.ts";
import { attempt, type Command } from "./client.ts";
import { type Container, containersOf, oneOffLabels } from "./containers.ts";
import { INSTALLED_AT } from "./gateway-image.ts";

export type ProbeTarget = Pick<Sidecar, "alias" | "port">;

export interface ProbeRequest {
  readonly targets: readonly ProbeTarget[];
  readonly listTools: boolean;
  /** How long to keep asking about a target that is not ready. */
  readonly patienceMs: number;
}

export interface ProbeResult {
  readonly tools?: number;
  readonly error?: string;
}

/** A finding for each sidecar, in order. */
export type Probe = (sidecars: readonly Sidecar[], patienceMs: number) => Promise<ProbeResult[]>;

const PROGRAM = `${INSTALLED_AT}/dist/stack/docker/probe-main.js`;

/** Whether each port is open, seen from a container on each network that lasts for the one question. */
export function portProbe({ name, gateway }: Plan): Probe {
  return async (sidecars, patienceMs) => {
    const findings = new Map<Sidecar, ProbeResult | undefined>();
    const probeNetwork = async (network: string): Promise<void> => {
      const flags = ["--rm", "--network", network, ...oneOffLabels(name), "--entrypoint", "node"];
      const asked = sidecars.filter((sidecar) => sidecar.network === network);
      const found = await probeWith(["docker", "run", ...flags, gateway.image], false)(asked, patienceMs);
      for (const [index, sidecar] of asked.entries()) findings.set(sidecar, found[index]);
    };
    await Promise.all([...new Set(sidecars.map(({ network }) => network))].map(probeNetwork));
    return sidecars.map((sidecar) => findings.get(sidecar) ?? {});
  };
}

/** How many tools the gateway lists for each, asked from inside its container so that no port need be published. */
export function toolProbe(gateway: Container): Probe {
  return probeWith(["docker", "exec", gateway.id, "node"], true);
}

function probeWith(node: Command, listTools: boolean): Probe {
  return async (sidecars, patienceMs) => {
    const targets = sidecars.map(({ alias, port }) => ({ alias, port }));
    const question: ProbeRequest = { targets, listTools, patienceMs };
    const { ok, stdout, all } = await attempt([...node, PROGRAM, JSON.stringify(question)]);
    return ok ? JSON.parse(stdout) : targets.map(() => ({ error: `the gateway cannot be asked: ${all.trim()}` }));
  };
}

export interface ServiceStatus extends ProbeResult {
  readonly service: string;
  /** A stray is a container of a service that the configuration no longer has. */
  readonly role: "gateway" | "sidecar" | "agent" | "stray";
  /** Docker's word, or `absent`. */
  readonly state: string;
  readonly restarts: number;
  readonly exitCode: number | undefined;
}

export async function stackStatus(plan: Plan): Promise<ServiceStatus[]> {
  const containers = new Map((await containersOf(plan.name)).map((container) => [container.service, container]));
  const isRunning = ({ service }: { service: string }): boolean => containers.get(service)?.state === "running";
  const [gateway, asked] = [containers.get(plan.gateway.service), plan.sidecars.filter(isRunning)];
  const found = gateway && isRunning(gateway) ? await toolProbe(gateway)(asked, 0) : [];
  const findings = new Map(asked.map(({ service }, index) => [service, found[index]]));

  const roles = new Map<string, ServiceStatus["role"]>([[plan.gateway.service, "gateway"]]);
  for (const { service } of plan.sidecars) roles.set(service, "sidecar");
  for (const { container } of plan.agents) if (container) roles.set(container.service, "agent");
  for (const service of containers.keys()) if (!roles.has(service)) roles.set(service, "stray");
  return [...roles].map(([service, role]) => {
    const { state = "absent", restarts = 0, exitCode } = containers.get(service) ?? {};
    const hasEnded = state === "exited" || state === "restarting";
    return { service, role, state, restarts, exitCode: hasEnded ? exitCode : undefined, ...findings.get(service) };
  });
}

/** An agent that has finished its work is in order. */
export function isInOrder({ role, state, exitCode, tools }: ServiceStatus): boolean {
  if (role === "sidecar") return tools !== undefined;
  return role === "stray" || state === "running" || (role === "agent" && state === "exited" && exitCode === 0);
}
