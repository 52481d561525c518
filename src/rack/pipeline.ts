/** The path of every call, from every door: admit, resolve, decide, validate, judge, send, shape, record. */

import { checkArguments } from "../catalog/arguments.ts";
import type { Entry } from "../catalog/catalog.ts";
import { toolId } from "../catalog/id.ts";
import { asSent } from "../catalog/json-arguments.ts";
import { messageOf, ToolrackError } from "../errors/index.ts";
import type { JsonObject } from "../json/value.ts";
import type { Reader } from "../outputs/note.ts";
import { type Caller, isLocal } from "../policy/decide.ts";
import { exposureOf } from "../policy/exposure.ts";
import { judge } from "../policy/rules.ts";
import type { TraceContext } from "../telemetry/context.ts";
import { openSpan } from "../telemetry/spans.ts";
import type { Relay } from "../upstream/relay.ts";
import { callTool } from "../upstream/send.ts";
import type { Signal } from "../upstream/signal.ts";
import type { Supervisor } from "../upstream/supervisor.ts";
import type { Access, CallRecord } from "./access.ts";
import type { Fleet } from "./fleet.ts";
import { awaitServers } from "./lookup.ts";
import { enforce, readName, resolve, type ToolName, type Wanted } from "./resolve.ts";
import { screen } from "./screen.ts";
import { cutToFit, shapeError, shapeProgress, shapeResult } from "./shape.ts";
import type { CallOptions, ToolResult } from "./types.ts";

export interface DoorOptions extends Omit<CallOptions, "signal"> {
  readonly signal?: Signal | undefined;
  /** Shortens the server's deadline, and never lengthens it. */
  readonly atMostSeconds?: number | undefined;
  /** How the note under a cut result says to read the rest. By the reading tool, unless given. */
  readonly reader?: Reader | undefined;
  /** The MCP client behind the call, if there is one. */
  readonly relay?: Relay | undefined;
  /** Tells callers apart that share a server and have no key, so that neither gets the other's questions. */
  readonly viewId?: string | undefined;
  /** From the request's `_meta`. It wins over the one in the headers. */
  readonly traceContext?: TraceContext | undefined;
}

/** What is known of a call so far. Its audit record is made from this, at whichever step it ends. */
interface CallState {
  readonly id: number;
  readonly began: number;
  readonly wanted: Wanted;
  readonly args: unknown;
  readonly traceContext: TraceContext | undefined;
  caller?: Caller;
  entry?: Entry;
  /** True once it has passed every check, and false while it is held for approval. */
  isAllowed?: boolean;
}

interface Approved {
  readonly tool: string;
  /** Under `plan_sandbox` the same call is harmless in one mode and writes in the other. */
  readonly mode: Caller["mode"];
  readonly args: JsonObject;
}

let calls = 0;

export async function call(
  fleet: Fleet,
  access: Access,
  tool: ToolName,
  args: unknown,
  options: DoorOptions,
): Promise<ToolResult> {
  fleet.requireOpen();
  const wanted = readName(fleet, tool);
  const opening = openSpan("tools/call", access.arrival, options.traceContext);
  const span = opening instanceof Promise ? await opening : opening;
  const state: CallState = { id: ++calls, began: performance.now(), wanted, args, traceContext: span.traceContext };
  const record = (result?: ToolResult, error?: unknown): void => {
    const settled = recordOf(state, result, error);
    span.end(settled);
    access.record?.(settled);
  };
  let leave: (() => void) | undefined;
  try {
    state.caller = access.caller();
    const admitted = access.admit?.();
    leave = admitted instanceof Promise ? await admitted : admitted;
    const result = await run(fleet, access, state, options);
    const limit = options.maxOutputChars ?? exposureOf(fleet.config, state.caller.grant).maxOutputChars;
    const shown = limit === 0 ? result : await cutToFit(fleet, access, result, limit, options.reader);
    record(result);
    return shown;
  } catch (error) {
    record(undefined, error);
    throw error;
  } finally {
    leave?.();
  }
}

/** After an approval every step is taken again, since the grant, the mode or the tool may have changed meanwhile. */
async function run(
  fleet: Fleet,
  access: Access,
  state: CallState,
  options: DoorOptions,
  approved?: Approved,
): Promise<ToolResult> {
  const starting = awaitServers(fleet, access, state.wanted, options.signal);
  if (starting) await starting;
  const caller = access.caller();
  state.caller = caller;
  const entry = resolve(fleet, caller, state.wanted);
  state.entry = entry;
  enforce(caller, entry);

  const args = validate(fleet, entry, approved?.args ?? state.args);
  const server = fleet.pools.get(entry.server)?.config;
  screen(fleet.config, caller, entry, args);
  const ruling = judge(caller, entry.id, args, isLocal(server));
  if (ruling?.effect === "deny")
    throw new ToolrackError("rule_denied", `${fleet.redact(ruling.reason)}. Nothing was called.`);
  if (ruling && (approved?.tool !== entry.id || approved.mode !== caller.mode)) {
    const { reason } = ruling;
    if (!access.approve)
      throw new ToolrackError("approval_required", `${reason}, and there is nobody to ask. Nothing was called.`);
    state.isAllowed = false;
    await access.approve(
      { tool: entry.id, args: asSent(args).sent, agent: caller.grant.agent, mode: caller.mode, reason },
      options.signal,
    );
    delete state.isAllowed;
    fleet.requireOpen();
    return run(fleet, access, state, options, { tool: entry.id, mode: caller.mode, args });
  }

  const instance = fleet.pools.get(entry.server)?.claim(caller);
  state.isAllowed = true;
  try {
    if (options.signal?.aborted) throw new ToolrackError("aborted", "aborted before it was sent");
    access.sending?.(recordOf(state));
    const sent = await send(fleet, caller, instance, entry, args, options, state.traceContext);
    return fleet.withoutCredentials(shapeResult(sent, fleet.redact), entry.server);
  } catch (error) {
    throw shapeError(entry.id, error, fleet.redact);
  }
}

function validate({ redact }: Fleet, { id, definition }: Entry, args: unknown): JsonObject {
  try {
    return checkArguments(definition.inputSchema, args);
  } catch (error) {
    throw shapeError(id, error, redact);
  }
}

async function send(
  fleet: Fleet,
  caller: Caller,
  server: Supervisor | undefined,
  entry: Entry,
  args: JsonObject,
  options: DoorOptions,
  traceContext: TraceContext | undefined,
): Promise<JsonObject> {
  const { signal, relay, timeoutSeconds, atMostSeconds = Number.POSITIVE_INFINITY } = options;
  const onProgress = options.onProgress && shapeProgress(options.onProgress, fleet);
  if (!server) return fleet.builtins.call(entry.definition.name, args, { signal, onProgress, timeoutSeconds });
  const deadline = Math.min(timeoutSeconds ?? server.config.timeoutSeconds, atMostSeconds);
  server.usage.begin();
  try {
    const sending = {
      signal,
      onProgress,
      relay,
      traceContext,
      owner: caller.owner ?? options.viewId ?? "",
      timeoutSeconds: deadline,
    };
    return await callTool(server, entry.definition.name, args, sending);
  } finally {
    server.usage.end();
  }
}

function recordOf(
  { id, began, wanted, args, caller, entry, isAllowed }: CallState,
  result?: ToolResult,
  error?: unknown,
): CallRecord {
  const failure = error instanceof ToolrackError ? error.code : error === undefined ? "unknown" : "internal";
  return {
    id,
    tool: entry?.id ?? (wanted.server === undefined ? wanted.name : toolId(wanted.server, wanted.name)),
    server: entry?.server ?? wanted.server,
    isKnown: entry !== undefined,
    mode: caller?.mode,
    // A dead server is no refusal, though the call got no further.
    isAllowed: isAllowed ?? (failure === "server_unavailable" || failure === "aborted"),
    outcome: result ? (result.isError ? "tool_error" : "ok") : failure,
    reason: error === undefined ? undefined : messageOf(error),
    durationMs: performance.now() - began,
    args,
    result,
  };
}
