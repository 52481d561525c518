import type { Plan, Sidecar } from "../plan.ts";
import { attempt, type Command } from "./client.ts";
import { type Container, oneOffLabels } from "./containers.ts";
import { INSTALLED_AT } from "./gateway-image.ts";

export type Target = Pick<Sidecar, "alias" | "port">;

export interface Question {
  readonly targets: readonly Target[];
  readonly listTools: boolean;
  /** How long to keep asking about a target that is not ready. */
  readonly patienceMs: number;
}

export interface Finding {
  readonly tools?: number;
  readonly error?: string;
}

/** A finding for each sidecar, in order. */
export type Probe = (sidecars: readonly Sidecar[], patienceMs: number) => Promise<Finding[]>;

const PROGRAM = `${INSTALLED_AT}/dist/stack/docker/probe-main.js`;

/** Whether each port is open, seen from a container on each network that lasts for the one question. */
export function portProbe({ name, gateway }: Plan): Probe {
  return async (sidecars, patienceMs) => {
    const findings = new Map<Sidecar, Finding | undefined>();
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
    const question: Question = { targets, listTools, patienceMs };
    const { ok, stdout, all } = await attempt([...node, PROGRAM, JSON.stringify(question)]);
    return ok ? JSON.parse(stdout) : targets.map(() => ({ error: `the gateway cannot be asked: ${all.trim()}` }));
  };
}
