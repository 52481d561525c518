/** The path of requests for resources, prompts and completion: admit, decide, send, record. */

import { toolId } from "../catalog/id.ts";
import { messageOf, ToolrackError } from "../errors/index.ts";
import type { JsonObject } from "../json/value.ts";
import { type Caller, type Decision, decideOffer, type OfferKind } from "../policy/decide.ts";
import { openSpan } from "../telemetry/spans.ts";
import type { RequestOptions } from "../upstream/requests.ts";
import { converse, unavailable } from "../upstream/send.ts";
import type { Supervisor } from "../upstream/supervisor.ts";
import { waitFor } from "../upstream/wait.ts";
import type { Access, CallRecord } from "./access.ts";
import type { Fleet } from "./fleet.ts";
import type { DoorOptions } from "./pipeline.ts";
import { reachableServers, requireServer } from "./reach.ts";
import { screen } from "./screen.ts";
import { shapeError, shapeProgress } from "./shape.ts";
import type { ToolResult } from "./types.ts";

interface Relayed {
  readonly server: string;
  readonly kind: OfferKind;
  readonly method: string;
  readonly params: JsonObject;
}

export type Sending = (instance: Supervisor, options: RequestOptions) => Promise<JsonObject>;

function decideFor(caller: Caller, { config, tools }: Supervisor, kind: OfferKind): Decision {
  const names = tools.definitions.map(({ name }) => name);
  return decideOffer(caller, config, kind, names);
}

/** The caller's instance of each server whose resources, or prompts, they may use. */
export function serversOffering(fleet: Fleet, caller: Caller, kind: OfferKind, only?: string): Supervisor[] {
  return reachableServers(fleet, caller, only).filter((instance) => decideFor(caller, instance, kind).allowed);
}

/** These requests only read, so plan mode allows them. Each is recorded as the tool `SERVER:METHOD`. */
export async function relay(
  fleet: Fleet,
  access: Access,
  { server, kind, method, params }: Relayed,
  options: DoorOptions,
  send: Sending = (instance, sending) => converse(instance, method, params, sending),
): Promise<JsonObject> {
  fleet.requireOpen();
  const [tool, began] = [toolId(server, method), performance.now()];
  let caller: Caller | undefined;
  let isAllowed = false;
  let leave: (() => void) | undefined;
  const span = await openSpan(method, access.arrival, options.traceContext);
  const record = (result?: JsonObject, error?: unknown): void => {
    const settled: CallRecord = {
      tool,
      server,
      isKnown: fleet.pools.has(server),
      mode: caller?.mode,
      isAllowed,
      outcome: result ? "ok" : error instanceof ToolrackError ? error.code : "internal",
      reason: result ? undefined : messageOf(error),
      durationMs: performance.now() - began,
      args: params,
      result: result as ToolResult | undefined,
    };
    span.end(settled);
    access.record?.(settled);
  };
  try {
    leave = await access.admit?.();
    caller = access.caller();
    screen(fleet.config, caller, { id: tool, server }, params);
    // A list changes nothing in a server, so it needs no instance of the caller's own.
    const instanceNow = (now: Caller): Supervisor => {
      const seen = requireOffer(fleet, now, server, kind);
      return method.endsWith("/list") ? seen : (fleet.pools.get(server)?.claim(now) ?? seen);
    };
    let instance = instanceNow(caller);
    for (let awaited: Supervisor | undefined; awaited !== instance; instance = instanceNow(caller)) {
      awaited = instance;
      await waitFor(instance.settle(), { signal: options.signal });
      caller = access.caller();
    }
    isAllowed = true;
    const traced: Sending = (to, sending) => send(to, { ...sending, traceContext: span.traceContext });
    const sent = await use(fleet, caller, instance, options, traced).catch((error) => {
      throw shapeError(tool, error, fleet.redact);
    });
    const result = fleet.withoutCredentials(sent, server);
    record(result);
    return result;
  } catch (error) {
    record(undefined, error);
    throw error;
  } finally {
    leave?.();
  }
}

export function requireOffer(fleet: Fleet, caller: Caller, server: string, kind: OfferKind): Supervisor {
  requireServer(fleet, caller, server);
  const [instance] = reachableServers(fleet, caller, server);
  if (!instance) throw new ToolrackError("not_found", `Server ${server} has no ${kind}.`);
  const decision = decideFor(caller, instance, kind);
  if (!decision.allowed) throw new ToolrackError(decision.code, `${decision.reason}.`);
  return instance;
}

async function use(
  fleet: Fleet,
  caller: Caller,
  instance: Supervisor,
  options: DoorOptions,
  send: Sending,
): Promise<JsonObject> {
  if (!instance.connection) throw unavailable(instance);
  instance.usage.begin();
  try {
    return await send(instance, {
      signal: options.signal,
      relay: options.relay,
      owner: caller.owner ?? "",
      onProgress: options.onProgress && shapeProgress(options.onProgress, fleet),
      timeoutSeconds: Math.min(instance.config.timeoutSeconds, options.atMostSeconds ?? Number.POSITIVE_INFINITY),
    });
  } finally {
    instance.usage.end();
  }
}
