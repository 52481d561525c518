import { Globs, matchesGlob } from "../config/glob.ts";
import type { AgentConfig, Mode, Rule, ServerConfig } from "../config/model.ts";
import { alwaysDenies, rulesFor, rulingOf } from "./rules.ts";

/** What someone may use, whatever their mode. */
export interface Grant {
  /** As a message names them: `agent review`. */
  readonly holder: string;
  /** The agent of the config that it comes from. */
  readonly agent?: string;
  readonly tools: Globs;
  readonly deny: Globs;
  /** Those that bind this holder. */
  readonly rules: readonly Rule[];
  /** When present, `tools` counts only on these servers. */
  readonly onlyServers?: ReadonlySet<string>;
  /** Granted whole, whatever `tools` says. `deny` still wins. */
  readonly openServers?: ReadonlySet<string>;
  /** Nothing takes this holder out of plan mode. */
  readonly planOnly: boolean;
  /** The operator's own view may use Toolrack's files. */
  readonly isOperator?: boolean;
}

export interface Caller {
  readonly grant: Grant;
  readonly mode: Mode;
  /** The id of the key, at a gateway. Isolated servers keep an instance for each. */
  readonly owner?: string | undefined;
}

export interface Subject {
  readonly id: string;
  readonly server: string;
  readonly allowedInPlan: boolean;
  /** Why the lockfile keeps it from everyone, if it does. */
  readonly withheld?: string | undefined;
}

export type Decision =
  | { readonly allowed: true }
  | {
      readonly allowed: false;
      readonly code: "not_granted" | "withheld" | "plan_mode" | "rule_denied";
      readonly reason: string;
    };

const ALLOWED: Decision = { allowed: true };

const [ALL, NONE] = [new Globs(["*"]), new Globs([])];

export function operatorGrant(rules: readonly Rule[]): Grant {
  const binding = rulesFor(rules, undefined);
  return { holder: "the operator", tools: ALL, deny: NONE, rules: binding, planOnly: false, isOperator: true };
}

export function grantOf({ name, tools, deny, mode }: AgentConfig, rules: readonly Rule[] = []): Grant {
  return {
    holder: `agent ${name}`,
    agent: name,
    tools: new Globs(tools),
    deny: new Globs(deny),
    rules: rulesFor(rules, name),
    planOnly: mode === "plan",
  };
}

export function callerOf(grant: Grant, wanted: Mode, owner?: string): Caller {
  return { grant, mode: grant.planOnly ? "plan" : wanted, owner };
}

/** The one rule behind both listing and calling, so that what is hidden is also refused. */
export function decide({ grant, mode }: Caller, tool: Subject): Decision {
  if (!isGranted(grant, tool.server, grant.tools.match(tool.id) !== undefined)) {
    return { allowed: false, code: "not_granted", reason: `${grant.holder} has no grant for ${tool.id}` };
  }
  const denial = grant.deny.match(tool.id);
  if (denial !== undefined) {
    return { allowed: false, code: "not_granted", reason: `${tool.id} is denied to ${grant.holder} by "${denial}"` };
  }
  if (tool.withheld !== undefined) return { allowed: false, code: "withheld", reason: tool.withheld };
  if (mode === "plan" && !tool.allowedInPlan) {
    const reason = `${tool.id} is refused in plan mode, which allows only plan_tools, and servers with read_only or plan_sandbox`;
    return { allowed: false, code: "plan_mode", reason };
  }
  const rule = grant.rules.find((one) => alwaysDenies(one) && one.tools.match(tool.id) !== undefined);
  return rule ? { allowed: false, code: "rule_denied", reason: rulingOf(rule, tool.id).reason } : ALLOWED;
}

/** Whether the server is worth starting, or even naming, for this caller. */
export function mayReach({ grant }: Caller, server: string): boolean {
  return isGranted(grant, server, grant.tools.mayMatchServer(server)) && !grant.deny.coversServer(server);
}

/** What a server offers besides tools, and the request whose name stands for each in a grant. */
export const OFFERS = { resources: "resources/read", prompts: "prompts/get" } as const;
export type OfferKind = keyof typeof OFFERS;

/**
 * Resources and prompts can give what a closed tool would, so they come only with the whole server, or by name.
 * `tools` are the names of all that the server has.
 */
export function decideOffer(
  { grant }: Caller,
  server: ServerConfig,
  kind: OfferKind,
  tools: readonly string[],
): Decision {
  const id = `${server.name}:${OFFERS[kind]}`;
  const refuse = (cause: string, advice = ""): Decision => ({
    allowed: false,
    code: "not_granted",
    reason: `${grant.holder} may not use the ${kind} of server ${server.name}, since ${cause}${advice}`,
  });
  const names = (globs: Globs): boolean => globs.patterns.some((glob) => namesOffer(glob, server.name, kind));
  if (grant.deny.match(id) !== undefined || names(grant.deny)) return refuse("a deny pattern covers them");
  const rule = grant.rules.find((one) => one.tools.match(id) !== undefined || names(one.tools));
  if (rule) return refuse(`rule ${rule.index + 1} covers them`);
  if (server.excludeTools.some((glob) => glob.startsWith(`${kind}/`))) return refuse("exclude_tools names them");
  if (names(grant.tools) && isGranted(grant, server.name, true)) return ALLOWED;
  const advice = `. The operator can grant them by name, with "${server.name}:${kind}/*" in an agent's tools`;
  if (!isGranted(grant, server.name, grant.tools.coversServer(server.name))) {
    return refuse("it has no grant for the whole server", advice);
  }
  const narrows = (globs: Globs): boolean =>
    globs.patterns.some((glob) => glob.startsWith(`${server.name}:`)) ||
    tools.some((tool) => globs.match(`${server.name}:${tool}`) !== undefined);
  const isTrimmed = tools.some((tool) => !isOffered(server, tool));
  const isNarrowed = isTrimmed || narrows(grant.deny) || grant.rules.some(({ tools: globs }) => narrows(globs));
  return isNarrowed ? refuse("the policy narrows that server's tools", advice) : ALLOWED;
}

/** `docs:*` covers a server's resources, but only a glob such as `docs:resources/*` names them. */
function namesOffer(glob: string, server: string, kind: OfferKind): boolean {
  const colon = glob.indexOf(":");
  return glob.startsWith(`${kind}/`, colon + 1) && matchesGlob(glob.slice(0, colon), server);
}

/** Whether a server shares this machine's files. The host's built-in tools, which have no entry, do. */
export function isLocal(server: ServerConfig | undefined): boolean {
  return server === undefined || server.transport === "stdio";
}

function isGranted({ openServers, onlyServers }: Grant, server: string, byPattern: boolean): boolean {
  return openServers?.has(server) === true || (byPattern && (onlyServers?.has(server) ?? true));
}

export function hasPlanSandbox(server: ServerConfig): boolean {
  return server.planSandbox && server.transport === "stdio";
}

export function isAllowedInPlan(server: ServerConfig, tool: string): boolean {
  return hasPlanSandbox(server) || server.readOnly || server.planTools.includes(tool);
}

/** A tool that the server's own entry leaves out exists for nobody. */
export function isOffered(server: ServerConfig, tool: string): boolean {
  return (server.includeTools?.includes(tool) ?? true) && !server.excludeTools.some((glob) => matchesGlob(glob, tool));
}
