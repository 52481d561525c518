/** Carries a request that a server may report on, or ask about, between a client and its pending call. */

import { CLIENT_CAPABILITIES_META_KEY, LOG_LEVEL_META_KEY } from "@modelcontextprotocol/server";
import type { CallSettings } from "../../call/call.ts";
import { redactValues } from "../../call/shape.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import { traceContextIn } from "../../telemetry/context.ts";
import { passedCapabilities } from "../../upstream/client-channel.ts";
import type { McpCaller } from "./caller.ts";
import { type Client, isLogLevel, type OpenQuestion, PendingCall } from "./pending-call.ts";
import { bindingOf, park, type StateBinding, seal, unpark, unseal } from "./request-state.ts";
import type { Session } from "./session.ts";
import { requireCalledTool } from "./tools.ts";

export interface Exchange {
  readonly caller: McpCaller;
  readonly method: string;
  /** As the client sent them, with `_meta` and an input round's members. */
  readonly params: JsonObject;
  /** Absent for a client of revision 2026-07-28. */
  readonly session: Session | undefined;
  readonly signal: AbortSignal;
  /** The request is already under way, begun by the fast lane. */
  readonly started: PendingCall | undefined;
  notify(method: string, params: JsonObject): Promise<void>;
  ask(open: OpenQuestion): Promise<JsonObject>;
}

export type Operation = (caller: McpCaller, params: JsonObject, options: CallSettings) => Promise<JsonObject>;

export function clientOf(params: JsonObject, session: Session | undefined, upstreamState?: unknown): Client {
  const meta = isObject(params._meta) ? params._meta : {};
  const wantsProgress = meta.progressToken !== undefined;
  if (session)
    return { capabilities: session.capabilities, logLevel: session.logLevel, round: undefined, wantsProgress };
  const logLevel = meta[LOG_LEVEL_META_KEY];
  return {
    capabilities: passedCapabilities(meta[CLIENT_CAPABILITIES_META_KEY]),
    logLevel: isLogLevel(logLevel) ? logLevel : undefined,
    round: { inputResponses: params.inputResponses, requestState: upstreamState },
    wantsProgress,
  };
}

export async function carry(exchange: Exchange, operation: Operation): Promise<JsonObject> {
  const { caller, method, params, session, signal } = exchange;
  const binding = (): StateBinding => bindingOf(caller, method, params);
  const progressToken = (params._meta as JsonObject | undefined)?.progressToken;
  const state = session || params.requestState === undefined ? {} : unseal(params.requestState, binding());

  let pending = exchange.started;
  if (state.ticket !== undefined) {
    if (method === "tools/call") requireCalledTool(caller, params);
    const call = unpark(state.ticket);
    const answer = (params.inputResponses as JsonObject | undefined)?.input;
    if (isObject(answer)) call.open.answer(answer);
    else if (!call.open.signal.aborted) return park(call, binding());
    pending = call.pending;
  }
  pending ??= new PendingCall(clientOf(params, session, state.upstream), (options) =>
    operation(caller, params, { ...options, traceContext: traceContextIn(params._meta) }),
  );

  for (;;) {
    const event = await pending.next(signal);
    switch (event.kind) {
      case "progress":
        if (progressToken !== undefined)
          await exchange.notify("notifications/progress", { ...event.params, progressToken });
        break;
      case "log":
        await exchange.notify("notifications/message", redactValues(event.params, caller.runtime.redact));
        break;
      case "question": {
        if (event.signal.aborted) break;
        const open = { ...event, question: redactValues(event.question, caller.runtime.redact) };
        if (!session) return park({ pending, open }, binding());
        event.answer(exchange.ask(open));
        break;
      }
      case "error":
        throw event.error;
      case "result": {
        const { result } = event;
        if (result.resultType !== "input_required" || result.requestState === undefined) return result;
        return { ...result, requestState: seal({ upstream: result.requestState }, binding()) };
      }
    }
  }
}
