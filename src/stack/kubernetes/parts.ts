/** The pieces that every object of a stack is made from. */

import type { Fields } from "../../config/document.ts";
import { builtImages, pushedAs } from "../images.ts";
import type { Plan, Resources } from "../plan.ts";
import { type Cluster, objectName } from "./cluster.ts";

/** Left to default to the limits, every sidecar would reserve the whole of its agent's share. */
const REQUESTED = { cpu: "50m", memoryBytes: 64 * 2 ** 20 };

export interface Destination {
  readonly plan: Plan;
  readonly cluster: Cluster;
}

export function partName({ plan }: Destination, part: string): string {
  return objectName(plan.name, part);
}

export function labelsOf(target: Destination, part: string): Record<string, string> {
  return {
    "app.kubernetes.io/managed-by": "toolrack",
    "app.kubernetes.io/part-of": partName(target, "stack"),
    "app.kubernetes.io/name": partName(target, part),
  };
}

export function object(target: Destination, apiVersion: string, kind: string, part: string, rest: Fields): Fields {
  const metadata = {
    name: partName(target, part),
    namespace: target.cluster.namespace,
    labels: labelsOf(target, part),
  };
  return { apiVersion, kind, metadata, ...rest };
}

export function pod(target: Destination, part: string, spec: Fields, annotations?: Fields): Fields {
  return {
    metadata: { labels: labelsOf(target, part), annotations },
    spec: { automountServiceAccountToken: false, enableServiceLinks: false, ...spec },
  };
}

interface Rollout {
  readonly replicas: number;
  readonly strategy: "Recreate" | "RollingUpdate";
  readonly template: Fields;
}

export function deployment(target: Destination, part: string, { replicas, strategy, template }: Rollout): Fields {
  const spec = { replicas, strategy: { type: strategy }, selector: { matchLabels: labelsOf(target, part) }, template };
  return object(target, "apps/v1", "Deployment", part, { spec });
}

export function service(target: Destination, part: string, port: number): Fields {
  return object(target, "v1", "Service", part, {
    spec: { selector: labelsOf(target, part), ports: [{ port, targetPort: port }] },
  });
}

/** A built image keeps its tag when it is rebuilt, so a node must not trust its own copy of a pushed one. */
export function imageOf({ plan }: Destination, image: string): Fields {
  if (!builtImages(plan).includes(image)) return { image };
  const pushed = pushedAs(plan, image);
  return pushed ? { image: pushed, imagePullPolicy: "Always" } : { image, imagePullPolicy: "Never" };
}

export function resourcesOf({ cpuset, memoryBytes }: Resources, requestedBytes = REQUESTED.memoryBytes): Fields {
  return {
    limits: { cpu: String(countCpus(cpuset)), memory: String(memoryBytes) },
    requests: { cpu: REQUESTED.cpu, memory: String(Math.min(memoryBytes, requestedBytes)) },
  };
}

/** Kubernetes expands `$(NAME)` in commands and variables, and reads `$$` as `$`. */
export function literal(text: string): string {
  return text.replaceAll("$", () => "$$");
}

export function variables(environment: Readonly<Record<string, string>>): Fields[] {
  return Object.entries(environment).map(([name, value]) => ({ name, value: literal(value) }));
}

export function countCpus(cpuset: string): number {
  const ranges = cpuset.split(",").map((range) => range.split("-").map(Number));
  let [count, next] = [0, 0];
  for (const [first = 0, last = first] of ranges.sort(([a = 0], [b = 0]) => a - b)) {
    count += Math.max(0, last + 1 - Math.max(first, next));
    next = Math.max(next, last + 1);
  }
  return count;
}
