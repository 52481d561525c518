/** What servers offer, in the lockfile's form. */

import type { ToolDefinition } from "../catalog/definition.ts";
import type { Config } from "../config/model.ts";
import { type LockedServers, type LockedTools, spell, toolsOf } from "../lock/form.ts";
import type { Logger } from "../log/logger.ts";
import type { Redact } from "../log/redact.ts";
import type { TokenVault } from "../upstream/oauth/vault.ts";
import type { Supervisor } from "../upstream/supervisor.ts";
import { Fleet } from "./fleet.ts";
import { catalogOf } from "./pool.ts";

/** A server may have other tools for a library, for one that answers forms, and for a gateway. */
const CLIENTS = [{}, { elicits: true }, { relays: true }];

interface Survey {
  readonly seen: LockedServers;
  /** The cause, for each enabled server that did not answer every time. */
  readonly down: ReadonlyMap<string, string>;
}

/** Starts each enabled server once for each kind of client: in turn, since it may hold a port. */
export async function survey(config: Config, logger: Logger, signal: AbortSignal, vault?: TokenVault): Promise<Survey> {
  const found = new Map<string, ToolDefinition[]>();
  const down = new Map<string, string>();
  // Each fleet may learn secrets of its own, such as a refreshed token.
  const redactors: Redact[] = [];
  for (const client of CLIENTS) {
    signal.throwIfAborted();
    const servers = new Map([...config.servers].filter(([name, { enabled }]) => enabled && !down.has(name)));
    const fleet = new Fleet({ ...config, servers }, logger, { ...client, vault });
    redactors.push(fleet.redact);
    const stop = (): void => void fleet.close();
    signal.addEventListener("abort", stop);
    try {
      await fleet.startAll({ evenOnDemand: true });
      for (const [name, { main }] of fleet.pools) {
        if (main.connection && (await main.catchUp())) {
          found.set(name, [...(found.get(name) ?? []), ...definitionsOf(main)]);
        } else down.set(name, main.status.error ?? "it did not list its tools");
      }
    } finally {
      signal.removeEventListener("abort", stop);
      await fleet.close();
    }
  }
  signal.throwIfAborted();
  const redact: Redact = (text) => redactors.reduce((shown, hide) => hide(shown), text);
  const answered = [...found].filter(([name]) => !down.has(name));
  return { seen: new Map(answered.map(([name, definitions]) => [name, toolsOf(definitions, redact)])), down };
}

/** As `survey`, from the servers that already run. It starts nothing, so `unchecked` ones keep their locked entries. */
export function surveyRunning(fleet: Fleet, locked: LockedServers): { seen: LockedServers; unchecked: string[] } {
  const seen = new Map<string, LockedTools>();
  const unchecked: string[] = [];
  for (const [server, pool] of fleet.pools) {
    const known = pool.instances.filter(({ connection, remembered }) => connection || remembered);
    const approved: LockedTools = locked.get(server) ?? new Map();
    if (known.length === 0) unchecked.push(server);
    // A fleet is one kind of client, so it sees only one of a tool's approved definitions.
    const tools = [...toolsOf(known.flatMap(definitionsOf), fleet.redact)].map(([name, forms]) => {
      const entries = approved.get(name) ?? [];
      const spelled = entries.map(spell);
      return [name, forms.every((form) => spelled.includes(spell(form))) ? entries : forms] as const;
    });
    seen.set(server, known.length === 0 ? approved : new Map(tools));
  }
  return { seen, unchecked };
}

function definitionsOf(instance: Supervisor): ToolDefinition[] {
  return catalogOf(instance).entries.map(({ definition }) => definition);
}
