import { Globs } from "../config/glob.ts";
import type { Config, Mode } from "../config/model.ts";
import { type Grant, grantOf, operatorGrant } from "./decide.ts";

export interface KeyPermissions {
  readonly agent?: string | undefined;
  /** LiteLLM's `object_permission.mcp_servers`. */
  readonly servers?: readonly string[] | undefined;
  readonly models?: readonly string[] | undefined;
  readonly mode?: Mode | undefined;
}

/** Among a key's servers, LiteLLM's name for none at all, not even those that allow all keys. */
export const NO_SERVERS = "no-mcp-servers";

const NONE = new Globs([]);

/** What a config's keys have in common, so that ten thousand of them do not each compile the same patterns. */
interface Shared {
  readonly byAgent: ReadonlyMap<string | undefined, Grant>;
  readonly openServers: ReadonlySet<string>;
}

const shared = new WeakMap<Config, Shared>();

/** A key with both an agent and a list of servers has only what both allow. */
export function grantOfKey(holder: string, { agent, servers, mode }: KeyPermissions, config: Config): Grant {
  const { byAgent, openServers } = shared.get(config) ?? share(config);
  const base = byAgent.get(agent);
  // The agent's deny patterns went with it, so not even the open servers are safe to give.
  if (!base) return { holder, tools: NONE, deny: NONE, rules: [], planOnly: true };
  const grant: Grant = {
    holder,
    agent,
    tools: agent === undefined && !servers ? NONE : base.tools,
    deny: base.deny,
    rules: base.rules,
    planOnly: base.planOnly || mode === "plan",
    onlyServers: servers && new Set(servers),
    openServers,
  };
  return servers?.includes(NO_SERVERS) ? keptToServers(grant, []) : grant;
}

/** Leaves out every other server, those that allow all keys included. */
export function keptToServers(grant: Grant, servers: readonly string[]): Grant {
  return {
    ...grant,
    onlyServers: new Set(servers.filter((name) => grant.onlyServers?.has(name) ?? true)),
    openServers: new Set(servers.filter((name) => grant.openServers?.has(name))),
  };
}

function share(config: Config): Shared {
  const byAgent = new Map<string | undefined, Grant>([[undefined, operatorGrant(config.rules)]]);
  for (const [name, agent] of config.agents) byAgent.set(name, grantOf(agent, config.rules));
  const open = [...config.servers.values()].filter((server) => server.allowAllKeys);
  const common = { byAgent, openServers: new Set(open.map(({ name }) => name)) };
  shared.set(config, common);
  return common;
}
