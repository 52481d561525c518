/** Plain `tools/call` requests go round the SDK's server, which costs several times what the call itself does. */

import {
  CLIENT_CAPABILITIES_META_KEY,
  classifyInboundRequest,
  isJsonContentType,
  SERVER_INFO_META_KEY,
  SUPPORTED_PROTOCOL_VERSIONS,
} from "@modelcontextprotocol/server";
import { isObject, type JsonObject, jsonOf, stringifyJson } from "../../json/value.ts";
import type { RequestContext } from "../context.ts";
import { disconnectSignal, jsonResponse } from "../http/messages.ts";
import { replyOf } from "../http/outbox.ts";
import { asClient } from "./apps.ts";
import type { McpCaller } from "./caller.ts";
import { clientOf } from "./exchange.ts";
import { PendingCall } from "./pending-call.ts";
import { asOurs, SERVER_INFO } from "./server.ts";
import type { HttpSession } from "./sessions.ts";
import { callNamedTool, definitionOf } from "./tools.ts";
import { headerOf, isId, paramsOf } from "./wire.ts";

const REVISION = "2026-07-28";
const PLAIN_PARAMS = new Set(["name", "arguments", "_meta"]);
const PLAIN_NAME = /^[\w.-]+$/;
const STAMP = `,"resultType":"complete","_meta":${JSON.stringify({ [SERVER_INFO_META_KEY]: SERVER_INFO })}}`;

/** Whether the SDK would surely pass this request to the tool. Where in doubt, it is left to the SDK. */
export function isPlainCall(c: RequestContext, body: unknown, hasSession: boolean): body is JsonObject {
  if (!isObject(body) || body.method !== "tools/call" || body.jsonrpc !== "2.0" || !isId(body.id)) return false;
  const params = paramsOf(body);
  const { name, _meta } = params;
  if (Object.keys(body).length !== 4 || !Object.keys(params).every((key) => PLAIN_PARAMS.has(key))) return false;
  const type = headerOf(c, "content-type") ?? null;
  if (typeof name !== "string" || (type !== "application/json" && !isJsonContentType(type))) return false;
  const version = headerOf(c, "mcp-protocol-version");
  if (hasSession) {
    const accept = headerOf(c, "accept") ?? "";
    if (!accept.includes("application/json") || !accept.includes("text/event-stream")) return false;
    if (version !== undefined && !SUPPORTED_PROTOCOL_VERSIONS.includes(version)) return false;
    return _meta === undefined || isAccepted(_meta, version, "legacy");
  }
  if (version !== REVISION || headerOf(c, "mcp-method") !== "tools/call") return false;
  if (headerOf(c, "mcp-name") !== name || !PLAIN_NAME.test(name)) return false;
  return isObject(_meta) && CLIENT_CAPABILITIES_META_KEY in _meta && isAccepted(_meta, version, "modern");
}

/** Answers a plain result itself. At anything else it returns the call under way, for the SDK to carry on with. */
export async function takeLane(
  c: RequestContext,
  key: McpCaller,
  body: JsonObject,
  session?: HttpSession,
): Promise<Response | PendingCall> {
  const params = paramsOf(body);
  const id = stringifyJson(body.id);
  const client = clientOf(params, session);
  const caller = asClient(key, client.capabilities);
  const pending = new PendingCall(client, (options) => callNamedTool(caller, params, options));
  const request = { id, end: pending.cancel };
  session?.requests.add(request);
  const event = await pending.peek(disconnectSignal(c));
  session?.requests.delete(request);
  // The set's outgrown tables still hold the request, and must not hold the whole call with it.
  request.end = () => {};
  if (session?.revoked.aborted || replyOf(c).isFull) return pending;
  if (session && pending.isCancelled) return new Response(null, { headers: { "content-type": "text/event-stream" } });
  if (event.kind !== "result" || event.result.resultType !== undefined) return pending;

  const result = asOurs(event.result);
  if (session && result.structuredContent !== undefined) {
    const rootType = definitionOf(caller, params.name)?.outputSchema ?? { type: "object" };
    if (!isObject(result.structuredContent) || rootType.type !== "object") return pending;
  }
  if (!session && result._meta !== undefined) return pending;
  const text = session ? jsonOf(result) : jsonOf(result).slice(0, -1) + STAMP;
  return jsonResponse(`{"jsonrpc":"2.0","id":${id},"result":${text}}`);
}

// Whether the SDK accepts a call's `_meta`. A client sends the same one with every call, so it is asked once.
const MOST_REMEMBERED = 256;
const LONGEST_REMEMBERED = 2048;

type Era = "legacy" | "modern";

const accepted = new Map<string, { readonly era: Era; readonly version: string | undefined }>();

function isAccepted(_meta: unknown, version: string | undefined, era: Era): boolean {
  if (!isObject(_meta)) return false;
  const { progressToken: token, traceparent } = _meta;
  if (token !== undefined && typeof token !== "string" && !Number.isSafeInteger(token)) return false;
  const envelope = token === undefined && traceparent === undefined ? _meta : lastingPart(_meta);
  const text = JSON.stringify(envelope);
  const known = accepted.get(text);
  if (known?.era === era && known.version === version) return true;
  const body = { jsonrpc: "2.0", id: 0, method: "tools/call", params: { _meta: envelope } };
  if (classifyInboundRequest({ httpMethod: "POST", protocolVersionHeader: version, body }).kind !== era) return false;
  if (accepted.size >= MOST_REMEMBERED) accepted.clear();
  if (text.length <= LONGEST_REMEMBERED) accepted.set(text, { era, version });
  return true;
}

/** What is left out differs with every call, and has no bearing on the rest. */
function lastingPart({ progressToken, traceparent, tracestate, baggage, ...envelope }: JsonObject): JsonObject {
  return envelope;
}
