/** Listing and describing, and the waits that they share with calling. */

import type { Entry } from "../catalog/catalog.ts";
import { ToolrackError } from "../errors/index.ts";
import { type Caller, decide, isOffered } from "../policy/decide.ts";
import { unavailable } from "../upstream/send.ts";
import type { Signal } from "../upstream/signal.ts";
import type { ServerStatus } from "../upstream/status.ts";
import type { Supervisor } from "../upstream/supervisor.ts";
import { waitFor } from "../upstream/wait.ts";
import type { Access } from "./access.ts";
import type { Fleet } from "./fleet.ts";
import { checkLimit } from "./options.ts";
import { catalogOf } from "./pool.ts";
import { reachableCatalogs, reachableServers, requireServer, visibleEntries } from "./reach.ts";
import { enforce, findIn, readName, resolve, subjectOf, type ToolName, type Wanted } from "./resolve.ts";

/** How long a server that is starting may delay a list, or anything else that does not need that very server. */
export const PATIENCE_SECONDS = 5;

const DEFAULT_SEARCH_LIMIT = 10;
const LONGEST_QUERY = 1000;

export interface Listing {
  readonly entries: readonly Entry[];
  /** The caller's servers that have failed or are still starting. */
  readonly unavailable: readonly ServerStatus[];
}

export interface ListRequest {
  readonly server?: string | undefined;
  /** A server that has been starting for this long is left out. Without it, each is waited for. */
  readonly patienceSeconds?: number | undefined;
}

export async function list(fleet: Fleet, access: Access, request: ListRequest): Promise<Listing> {
  const unavailable = await awaitCatalogs(fleet, access, request);
  return { entries: visibleEntries(fleet, access.caller(), request.server), unavailable };
}

/** Returns the servers whose tools are still unknown. */
async function awaitCatalogs(
  fleet: Fleet,
  access: Access,
  { server, patienceSeconds }: ListRequest,
): Promise<ServerStatus[]> {
  const servers = (): Supervisor[] =>
    reachableServers(fleet, access.caller(), server).filter(({ remembered }) => !remembered);
  fleet.requireOpen();
  if (server !== undefined) requireServer(fleet, access.caller(), server);
  // A reload during the wait leaves new instances to start.
  do await Promise.all(servers().map((instance) => started(instance, patienceSeconds)));
  while (servers().some(({ state }) => state === "idle"));
  fleet.requireOpen();

  const missing = servers().filter(({ state }) => state === "failed" || state === "starting");
  // A dead server that was asked for by name must not look like one with no tools.
  if (server !== undefined && missing[0]?.state === "failed") throw unavailable(missing[0]);
  return missing.map(({ status }) => status);
}

export async function search(
  fleet: Fleet,
  access: Access,
  query: string,
  { limit = DEFAULT_SEARCH_LIMIT, ...request }: ListRequest & { readonly limit?: number | undefined },
): Promise<Entry[]> {
  checkLimit("limit", limit, 1);
  if (typeof query !== "string" || query.trim() === "" || query.length > LONGEST_QUERY) {
    throw new ToolrackError("usage", `A query is a few words, of at most ${LONGEST_QUERY} characters.`);
  }
  const [{ rank }] = await Promise.all([import("../catalog/search.ts"), awaitCatalogs(fleet, access, request)]);
  const caller = access.caller();
  return rank(reachableCatalogs(fleet, caller, request.server), (entry) => decide(caller, entry).allowed, query, limit);
}

export async function describe(fleet: Fleet, access: Access, tool: ToolName): Promise<Entry> {
  fleet.requireOpen();
  const wanted = readName(fleet, tool);
  await awaitDefinitions(fleet, access, wanted);
  const caller = access.caller();
  const entry = resolve(fleet, caller, wanted);
  enforce(caller, entry);
  return entry;
}

/** Waits for the servers that a call could need. Where all are ready it returns no promise, so nothing is awaited. */
export function awaitServers(fleet: Fleet, access: Access, wanted: Wanted, signal?: Signal): Promise<void> | undefined {
  const isReady = ({ connection, isStale }: Supervisor): boolean => !!connection && !(isStale && fleet.lock.file);
  if (reachableServers(fleet, access.caller(), wanted.server).every(isReady)) return undefined;
  return bringUp(fleet, access, wanted, signal).then(() => awaitRefresh(fleet, access, wanted, signal));
}

function staleServers(fleet: Fleet, caller: Caller, { server }: Wanted): Supervisor[] {
  if (!fleet.lock.file) return [];
  return reachableServers(fleet, caller, server).filter(({ isStale, connection }) => isStale && connection);
}

/** Under a lockfile, no call goes out on definitions that their server has said are out of date. */
async function awaitRefresh(fleet: Fleet, access: Access, wanted: Wanted, signal?: Signal): Promise<void> {
  const stale = staleServers(fleet, access.caller(), wanted);
  if (stale.length === 0) return;
  const failed: string[] = [];
  const refresh = async (instance: Supervisor): Promise<void> => {
    if (!(await instance.catchUp())) failed.push(instance.config.name);
  };
  await waitFor(Promise.all(stale.map(refresh)), { signal });
  fleet.requireOpen();
  if (failed.length === 0) return;
  const server = wanted.server ?? resolve(fleet, access.caller(), wanted).server;
  if (!failed.includes(server)) return;
  const cause = "changed its tools and did not list them, so they cannot be checked against the lockfile";
  throw new ToolrackError("server_unavailable", `Server ${server} ${cause}. Nothing was called.`);
}

async function bringUp(fleet: Fleet, access: Access, wanted: Wanted, signal: Signal | undefined): Promise<void> {
  await awaitDefinitions(fleet, access, wanted, signal);
  const instance = stoppedTarget(fleet, access.caller(), wanted);
  if (!instance) return;
  await waitFor(instance.settle(), { signal });
  fleet.requireOpen();
  if (instance.state === "closed") return bringUp(fleet, access, wanted, signal);
  // The call must not go on to be checked against cached definitions.
  if (!instance.connection) throw unavailable(instance);
}

/** Waits for the servers that a name could mean, except lazy ones whose tools are cached. */
async function awaitDefinitions(fleet: Fleet, access: Access, wanted: Wanted, signal?: Signal): Promise<void> {
  const caller = access.caller();
  const isBare = wanted.server === undefined;
  const isNeeded = (instance: Supervisor): boolean => {
    if (instance.connection || instance.remembered) return false;
    // An exposed name may be a shortened one, which policy cannot judge until the tools are known.
    if (instance.isLazy) return isBare || wanted.isExposed || mayCall(caller, instance, wanted.name);
    return !isBare || instance.state !== "restarting" || !!catalogOf(instance).named(wanted.name);
  };
  const awaited = reachableServers(fleet, caller, wanted.server).filter(isNeeded);
  if (awaited.length === 0) return;
  // A broken lazy server keeps its back-off, or it would hold up every bare name.
  const waits = awaited.map((instance) => (instance.isLazy && isBare ? instance.start() : instance.settle()));
  await waitFor(Promise.all(waits), { signal });
  fleet.requireOpen();
  if (awaited.some(({ state }) => state === "closed")) await awaitDefinitions(fleet, access, wanted, signal);
}

/** The stopped instance that a call is for, if policy allows the call. A key takes its own before any further wait. */
function stoppedTarget(fleet: Fleet, caller: Caller, wanted: Wanted): Supervisor | undefined {
  const [seen] = reachableServers(fleet, caller, wanted.server ?? resolve(fleet, caller, wanted).server);
  if (!seen?.profile) return undefined;
  // A server that is named may have gained the tool since it was last listed.
  const name = findIn(catalogOf(seen), wanted)?.definition.name ?? wanted.name;
  if (!mayCall(caller, seen, name)) return undefined;
  const instance = fleet.pools.get(seen.config.name)?.claim(caller);
  return instance?.connection ? undefined : instance;
}

function mayCall(caller: Caller, { config }: Supervisor, name: string): boolean {
  return isOffered(config, name) && decide(caller, subjectOf(config, name)).allowed;
}

async function started(instance: Supervisor, patienceSeconds: number | undefined): Promise<void> {
  const starting = instance.start();
  if (instance.state !== "starting" || patienceSeconds === undefined) return starting;
  const timeoutSeconds = patienceSeconds - (performance.now() - instance.startingSince) / 1000;
  if (timeoutSeconds > 0) await waitFor(starting, { timeoutSeconds }).catch(() => {});
}
