/** The input rounds of revision 2026-07-28, in which a client repeats its request with the answers. */

import { createHmac, randomUUID, timingSafeEqual } from "node:crypto";
import { ProtocolError, ProtocolErrorCode } from "@modelcontextprotocol/server";
import { stringifyJson } from "../../json/exact.ts";
import type { JsonObject } from "../../json/value.ts";
import { withSortedKeys } from "../../json/value.ts";
import type { McpCaller } from "./caller.ts";
import type { OpenQuestion, PendingCall } from "./pending-call.ts";
import { newStateSecret } from "./state-secret.ts";

const STATE_LIFE_MS = 60 * 60_000;
/** How long the outcome of a waiting call is kept for a client that has yet to come back. */
const OUTCOME_KEPT_MS = 60_000;
const OWN_SECRET = newStateSecret();

/** A newer server's own state, or the ticket of a call that waits at an older one. */
interface State {
  readonly upstream?: unknown;
  readonly ticket?: string;
}

export interface Waiting {
  readonly pending: PendingCall;
  readonly open: OpenQuestion;
}

const waiting = new Map<string, Waiting>();

export interface StateBinding {
  readonly secret: string;
  readonly request: string;
}

/** What a `requestState` is good for: one key, endpoint, method, name and set of arguments. */
export function bindingOf({ keyId, server, stateSecret }: McpCaller, method: string, params: JsonObject): StateBinding {
  const request = stringifyJson([
    keyId,
    server,
    method,
    params.name,
    params.uri,
    withSortedKeys(params.arguments ?? {}),
  ]);
  return { secret: stateSecret ?? OWN_SECRET, request };
}

export function seal(state: State, binding: StateBinding): string {
  const body = Buffer.from(JSON.stringify({ ...state, until: Date.now() + STATE_LIFE_MS })).toString("base64url");
  return signed(body, binding);
}

export function unseal(sealed: unknown, binding: StateBinding): State {
  const [body = ""] = String(sealed).split(".", 1);
  const [given, expected] = [Buffer.from(String(sealed)), Buffer.from(signed(body, binding))];
  if (given.length !== expected.length || !timingSafeEqual(given, expected)) throw invalidState();
  const state = JSON.parse(Buffer.from(body, "base64url").toString());
  if (state.until < Date.now()) throw invalidState();
  return state;
}

/** An older server waits for its answer within the call, so the call is kept until the client returns. */
export function park(call: Waiting, binding: StateBinding): JsonObject {
  const ticket = randomUUID();
  waiting.set(ticket, call);
  call.pending.settled.then(() => setTimeout(() => waiting.delete(ticket), OUTCOME_KEPT_MS).unref());
  return {
    resultType: "input_required",
    inputRequests: { input: call.open.question },
    requestState: seal({ ticket }, binding),
  };
}

/** A ticket is good once. */
export function unpark(ticket: string): Waiting {
  const call = waiting.get(ticket);
  if (!call) throw invalidState("has been used, or its call has ended or waits at another replica");
  waiting.delete(ticket);
  return call;
}

function signed(body: string, { secret, request }: StateBinding): string {
  return `${body}.${createHmac("sha256", secret).update(`${body}.${request}`).digest("base64url")}`;
}

function invalidState(cause = "has expired, or belongs to another request"): ProtocolError {
  const message = `The requestState ${cause}. Nothing was called.`;
  return new ProtocolError(ProtocolErrorCode.InvalidParams, message, { reason: "invalid_request_state" });
}
