import { setTimeout as sleep } from "node:timers/promises";
import { asShown, readDefinition, type ToolDefinition, type UnusableTool } from "../catalog/definition.ts";
import type { ServerConfig } from "../config/model.ts";
import { messageOf } from "../errors/index.ts";
import { isObject } from "../json/value.ts";
import type { Connection } from "./connection.ts";
import { type Expiry, expiryOf, type Need, postponed } from "./lifetime.ts";
import type { LinkContext } from "./link.ts";
import { areSameTools, ListShare, readPages } from "./lists.ts";
import { Pace } from "./pace.ts";
import { type MirroredParam, mirroredParams } from "./param-headers.ts";
import { METHOD_NOT_FOUND, ServerError } from "./requests.ts";
import type { Supervisor } from "./supervisor.ts";
import { waitFor } from "./wait.ts";

export const REFRESH_QUIET_MS = 50;
export const REFRESH_LONGEST_MS = 1000;
/** A server that announces changes in a loop is being listed for a fifth of the time at most. */
const REST_PER_REFRESH = 4;
const LONGEST_REST_MS = 10_000;
/** How long an expired list is waited for, before the last one serves. */
const RENEWAL_PATIENCE_SECONDS = 5;
const TOOLS_PER_STEP = 1000;
const MOST_WARNINGS = 100;

/** What a server says of itself when it connects. */
export type Profile = Pick<ToolList, "definitions" | "unusable"> & Pick<Connection, "capabilities" | "instructions">;

/** Neither method fails: a server with no cache only has to be started. */
export interface ProfileCache {
  read(): Profile | undefined;
  write(profile: Profile): Promise<void>;
}

export interface ToolContext extends LinkContext {
  readonly cache: ProfileCache | undefined;
  /** Of another instance of the same server. */
  readonly profile: Profile | undefined;
  hide(tool: ToolDefinition): ToolDefinition;
  /** Called when the definitions have changed. */
  onTools(): void;
}

/** The server as its supervisor has it at the moment of asking. */
type Supervised = Readonly<Pick<Supervisor, "config" | "state" | "owner" | "isLazy" | "connection" | "connecting">>;

/** One server's tools. It lists them again when they change or expire, and caches those of a lazy server. */
export class ToolKeeper {
  list: ToolList = NO_TOOLS;
  remembered: Profile | undefined;

  readonly #server: Supervised;
  readonly #context: ToolContext;
  readonly #refreshSoon = trailing(() => this.#refreshAndRest(), REFRESH_QUIET_MS, REFRESH_LONGEST_MS);
  readonly #share: ListShare;
  readonly #pace = new Pace();
  readonly #closing = new AbortController();
  #refreshing: Promise<void> | undefined;
  #renewal: Promise<void> | undefined;
  #changesAnnounced = 0;
  #changesListed = 0;

  constructor(server: Supervised, context: ToolContext) {
    this.#server = server;
    this.#context = context;
    this.#share = new ListShare(server.config.name);
    const profile = context.profile ?? context.cache?.read();
    try {
      this.remembered = profile && { ...profile, definitions: this.#share.keep(profile.definitions) };
    } catch (error) {
      context.log.warn({ cause: messageOf(error) }, "cannot use the cached tools");
    }
    if (!this.remembered) return;
    const { definitions, unusable } = this.remembered;
    this.list = { ...NO_TOOLS, definitions, unusable };
  }

  get isStale(): boolean {
    return this.#changesListed < this.#changesAnnounced;
  }

  noteChange(): void {
    this.#changesAnnounced += 1;
    this.#refreshSoon();
  }

  async catchUp(): Promise<boolean> {
    const announced = this.#changesAnnounced;
    // A list that is already on its way may be older than the last change.
    await this.#refreshing;
    if (this.#changesListed >= announced) return true;
    await this.#refreshOnce();
    return this.#changesListed >= announced;
  }

  hasExpiredFor(need: Need): boolean {
    const { expiry } = this.list;
    return expiry !== undefined && performance.now() >= expiry[need] && this.#server.connection !== undefined;
  }

  /** All who need the list share one read and one wait, so a server that hangs delays them once. */
  renew(): Promise<void> {
    this.#renewal ??= waitFor(this.#refreshOnce(), { timeoutSeconds: RENEWAL_PATIENCE_SECONDS }).catch(() => {});
    return this.#renewal;
  }

  /** Equal definitions keep their old objects, since catalogs and validators are cached by those. */
  async fetch(connection: Connection): Promise<ToolList> {
    const hasListedTools = connection === this.#server.connection && this.list.definitions.length > 0;
    const tools = await listTools(connection, this.#server.config, this.#context, this.#pace, hasListedTools);
    const known = this.list.definitions;
    const definitions = this.#pace.run(() => areSameTools(tools.definitions, known)) ? known : tools.definitions;
    const isWanted = this.#server.state !== "closed" && connection.lostBecause === undefined;
    return { ...tools, definitions: isWanted ? this.#share.keep(definitions) : definitions };
  }

  close(): void {
    this.#closing.abort();
    this.#share.release();
  }

  set(tools: ToolList): void {
    const changed = !areSameTools(tools.definitions, this.list.definitions);
    this.list = changed ? tools : { ...tools, definitions: this.list.definitions };
    if (tools === NO_TOOLS) this.#share.release();
    if (changed) this.#context.onTools();
  }

  async remember({ capabilities, instructions }: Connection, { definitions, unusable }: ToolList): Promise<void> {
    const profile = {
      definitions,
      unusable,
      capabilities,
      instructions: instructions && this.#context.redact(instructions),
    };
    await this.#context.cache?.write(profile);
    this.remembered = profile;
  }

  async #refreshAndRest(): Promise<void> {
    const began = performance.now();
    await this.catchUp();
    const restMs = Math.min((performance.now() - began) * REST_PER_REFRESH, LONGEST_REST_MS);
    await sleep(restMs, undefined, { ref: false, signal: this.#closing.signal }).catch(() => {});
  }

  #refreshOnce(): Promise<void> {
    this.#refreshing ??= this.#refresh().finally(() => {
      this.#refreshing = undefined;
      this.#renewal = undefined;
    });
    return this.#refreshing;
  }

  async #refresh(): Promise<void> {
    const server = this.#server;
    // A change can be announced while the first list is still on its way.
    await server.connecting;
    const { connection } = server;
    if (!connection) return;
    try {
      const announced = this.#changesAnnounced;
      const tools = await this.fetch(connection);
      if (connection !== server.connection) return;
      this.#changesListed = announced;
      this.set(tools);
      // What one key has made of its own instance must not reach the others through the cache.
      if (server.isLazy && server.owner === undefined) await this.remember(connection, tools);
    } catch (error) {
      if (this.list.expiry) this.list = { ...this.list, expiry: postponed(this.list.expiry) };
      if (server.state === "ready") this.#context.log.warn({ cause: messageOf(error) }, "cannot refresh the tool list");
    }
  }
}

export interface ToolList {
  readonly definitions: readonly ToolDefinition[];
  /** The first hundred of those that were left out. */
  readonly unusable?: readonly UnusableTool[] | undefined;
  /** By tool name, for the tools that have any. */
  readonly mirrored: ReadonlyMap<string, readonly MirroredParam[]>;
  readonly expiry?: Expiry | undefined;
}

export const NO_TOOLS: ToolList = { definitions: [], mirrored: new Map() };

/** A server's usable tools, each once. One that cannot be mended is named and left out. */
async function listTools(
  connection: Connection,
  server: ServerConfig,
  context: ToolContext,
  pace: Pace,
  hasListedTools: boolean,
): Promise<ToolList> {
  const { log, hide } = context;
  const options = { timeoutSeconds: Math.max(server.timeoutSeconds, server.startupTimeoutSeconds) };
  let ttlMs: number | undefined;
  const onLifetime = (ofPage: number): void => {
    ttlMs = Math.min(ttlMs ?? ofPage, ofPage);
  };
  // Some servers have tools and do not declare them, so all are asked.
  const listed = await readPages(connection, { method: "tools/list", field: "tools" }, options, log, onLifetime).catch(
    (error) => {
      const mayLackTools = !connection.capabilities.tools && !hasListedTools;
      const hasNone = error instanceof ServerError && (mayLackTools || error.rpc.code === METHOD_NOT_FOUND);
      if (hasNone) return [];
      throw error;
    },
  );

  const definitions = new Map<string, ToolDefinition>();
  const mirrored = new Map<string, MirroredParam[]>();
  const unusable: UnusableTool[] = [];
  let skipped = 0;
  for (const [index, raw] of listed.entries()) {
    if (index % TOOLS_PER_STEP === 0 && listed.length > TOOLS_PER_STEP) await pace.longTurn();
    try {
      const definition = readDefinition(raw);
      if (definitions.has(definition.name)) continue;
      const params = connection.isModern && server.transport !== "stdio" ? mirroredParams(definition.inputSchema) : [];
      if (params.length > 0) mirrored.set(definition.name, params);
      definitions.set(definition.name, asShown(definition, hide));
    } catch (error) {
      if (++skipped > MOST_WARNINGS) continue;
      const name = isObject(raw) && typeof raw.name === "string" ? context.redact(raw.name).slice(0, 300) : "";
      const tool = name || `number ${index + 1}`;
      unusable.push({ tool, reason: context.redact(messageOf(error)) });
      log.warn({ tool, cause: messageOf(error) }, "skipping a tool with a bad definition");
    }
  }
  if (skipped > MOST_WARNINGS) log.warn({ tools: skipped - MOST_WARNINGS }, "skipping more tools with bad definitions");
  const expiry = expiryOf(ttlMs, connection.capabilities.tools?.listChanged === true);
  return { definitions: [...definitions.values()], unusable, mirrored, expiry };
}

/**
 * Turns a burst of triggers into one run after it: when they pause for `quietMs`, or after `longestMs` at the latest.
 * Runs never overlap, and a trigger during one causes another.
 */
export function trailing(run: () => Promise<void>, quietMs: number, longestMs: number): () => void {
  let timer: NodeJS.Timeout | undefined;
  let firstTrigger = 0;
  let running = Promise.resolve();
  let queued = false;

  const fire = (): void => {
    timer = undefined;
    queued = true;
    running = running.then(() => {
      queued = false;
      return run();
    });
  };
  return () => {
    if (queued) return;
    if (timer === undefined) {
      firstTrigger = performance.now();
      timer = setTimeout(fire, quietMs).unref();
    } else if (performance.now() - firstTrigger < longestMs) timer.refresh();
  };
}
