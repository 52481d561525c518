import { hash } from "node:crypto";
import { ToolrackError } from "../../errors/index.ts";
import { LONGEST_DNS_LABEL } from "../names.ts";
import { type Mount, mountsOf, type Plan } from "../plan.ts";
import type { StackOptions } from "../settings.ts";

/** The part of the name of the claim that is rendered. */
export const STORE = "store";
const NAMESPACE = /^[a-z0-9](?:[a-z0-9-]{0,61}[a-z0-9])?$/;
const OBJECT = /^(?=.{1,253}$)[a-z0-9]+(?:(?:\.|-+)[a-z0-9]+)*$/;

export interface ClusterOptions {
  readonly namespace?: string | undefined;
  readonly replicas?: number | undefined;
  readonly databaseSecret?: string | undefined;
  readonly storeClaim?: string | undefined;
  readonly sourceClaim?: string | undefined;
  /** Each is `AGENT=CLAIM`. */
  readonly buildClaim?: readonly string[] | undefined;
  readonly rebuildClaim?: string | undefined;
}

/** What a cluster must already have, by name. */
export interface Cluster {
  readonly namespace: string | undefined;
  readonly replicas: number;
  /** Several replicas always have one, since each would otherwise keep keys of its own. */
  readonly databaseSecret: string | undefined;
  /** Where the store is without a database. The stack makes the claim unless the operator names one. */
  readonly store: { readonly claim: string; readonly isRendered: boolean } | undefined;
  claimFor(kind: Mount["kind"], agent: string): string;
}

export function readCluster({ name, agents, sidecars }: Plan, options: ClusterOptions & StackOptions): Cluster {
  const { namespace, replicas = 1, storeClaim, sourceClaim, rebuildClaim, buildClaim = [] } = options;
  const faults: string[] = [];
  const check = (flag: string, value: string | undefined, form = OBJECT): void => {
    if (value === undefined || form.test(value)) return;
    faults.push(`${flag}: "${value}" is no valid Kubernetes name; use lowercase letters, digits and hyphens`);
  };
  check("--namespace", namespace, NAMESPACE);
  check("--database-secret", options.databaseSecret);
  check("--store-claim", storeClaim);
  check("--source-claim", sourceClaim);
  check("--rebuild-claim", rebuildClaim);
  const builds = new Map<string, string>();
  for (const pair of buildClaim) {
    const [, agent = "", claim = ""] = /^([^=]*)=(.*)$/.exec(pair) ?? [];
    if (!agents.some((known) => known.name === agent)) {
      faults.push(`--build-claim: "${pair}" is not AGENT=CLAIM for an agent of this stack`);
    } else if (builds.has(agent)) faults.push(`--build-claim: ${agent} is given twice; keep one`);
    else check("--build-claim", claim);
    builds.set(agent, claim);
  }
  const claimFor: Cluster["claimFor"] = (kind, agent) => {
    if (kind === "build") return builds.get(agent) ?? objectName(name, `${agent}-build`);
    return (kind === "source" ? sourceClaim : rebuildClaim) ?? objectName(name, kind);
  };
  const databaseSecret = options.databaseSecret ?? (replicas > 1 ? objectName(name, "database") : undefined);
  const store = databaseSecret ? undefined : { claim: storeClaim ?? objectName(name, STORE), isRendered: !storeClaim };
  if (storeClaim && !store) faults.push("--store-claim: is for one replica with no database; remove it");
  if (mountsOf({ agents, sidecars }).some(({ kind, agent }) => claimFor(kind, agent) === store?.claim)) {
    faults.push(
      `--store-claim: a sidecar or an agent mounts ${store?.claim} too, and could read the store; name another claim`,
    );
  }
  if (options.cgroupParent?.length) {
    faults.push("--cgroup-parent: Kubernetes cannot apply it; remove it, and set the limits with cpuset and memory");
  }
  if (faults.length > 0) throw new ToolrackError("usage", faults.join("\n"));
  return { namespace, replicas, databaseSecret, store, claimFor };
}

const HASH_CHARS = 8;
export const DNS_LABEL = /^[a-z](?:[a-z0-9-]{0,61}[a-z0-9])?$/;
/** A name that does not fit gets a hash. So does one that already ends like a hash, or it could pass for another. */
const LOOKS_HASHED = new RegExp(`-[0-9a-f]{${HASH_CHARS}}$`);

/** Valid for a Service, whose rule is the strictest. It depends on no other name, so it stays as others come and go. */
export function objectName(stack: string, part: string): string {
  const wanted = `${stack}-${part}`;
  if (DNS_LABEL.test(wanted) && !LOOKS_HASHED.test(wanted)) return wanted;
  const readable = wanted
    .toLowerCase()
    .replace(/[^a-z0-9]+/g, "-")
    .replace(/^(?![a-z])/, "x");
  const start = readable.slice(0, LONGEST_DNS_LABEL - HASH_CHARS - 1).replace(/-$/, "");
  return `${start}-${hash("sha256", wanted).slice(0, HASH_CHARS)}`;
}
