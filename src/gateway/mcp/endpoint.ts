import { classifyInboundRequest, ProtocolErrorCode } from "@modelcontextprotocol/server";
import { ToolrackError } from "../../errors/index.ts";
import { markValue } from "../../json/exact.ts";
import { isObject } from "../../json/value.ts";
import { requireServer } from "../../servers/visibility.ts";
import type { Gateway, RequestContext } from "../context.ts";
import { environmentOf } from "../environment.ts";
import { parseBody, readBytes } from "../http/body.ts";
import { onClosed } from "../http/respond.ts";
import type { McpCaller } from "./caller.ts";
import { isPlainCall, takeLane } from "./lane.ts";
import { initialize, listen, post } from "./legacy.ts";
import { faultyHeader } from "./mirrored.ts";
import { serveModern } from "./modern.ts";
import { PendingCall } from "./pending-call.ts";
import { Sessions } from "./sessions.ts";
import { headerOf, paramsOf, rpcError } from "./wire.ts";

const SWEEP_MS = 60_000;
const HEADER_MISMATCH = -32020;

export type McpEndpoint = (c: RequestContext) => Response | Promise<Response>;

export function mcpEndpoint(gateway: Gateway): McpEndpoint {
  const hasLane = process.env.TOOLRACK_FAST_LANE !== "0";
  const sessions = keptSessions(gateway);

  const onPost = async (c: RequestContext): Promise<Response> => {
    const bytes = await readBytes(c);
    const caller = callerOf(gateway, c);
    let body: unknown;
    try {
      body = parseBody(bytes);
    } catch (error) {
      if (!(error instanceof ToolrackError) || error.code !== "usage") throw error;
      return rpcError(400, ProtocolErrorCode.ParseError, error.message);
    }
    const sessionId = headerOf(c, "mcp-session-id");
    const plain = hasLane && isPlainCall(c, body, sessionId !== undefined) ? body : undefined;
    const isLegacy = plain ? sessionId !== undefined : isOfOlderRevision(c, body);

    const opens = isObject(body) && body.method === "initialize";
    if (isLegacy && (opens || sessionId === undefined)) return initialize(c, caller, sessions, body);
    const session = isLegacy ? sessions.find(caller, sessionId ?? "") : undefined;
    if (isLegacy && !session) return noSuchSession();
    if (!isLegacy && isObject(body) && body.method === "tools/call") {
      const header = faultyHeader(caller, paramsOf(body), (name) => headerOf(c, name));
      if (header) return rpcError(400, HEADER_MISMATCH, `The ${header} header must repeat its argument.`, body.id);
    }

    const started = plain && (await takeLane(c, caller, plain, session));
    if (started && !(started instanceof PendingCall)) return started;
    // Should the SDK never take it up, nobody else would end it.
    if (started) onClosed(c, () => started.isTakenUp || started.cancel());
    return session ? post(c, caller, body, { session, started }) : serveModern(gateway, c, caller, body, started);
  };

  const onSession = (c: RequestContext): Response => {
    const caller = callerOf(gateway, c);
    const id = headerOf(c, "mcp-session-id");
    if (id === undefined || (c.req.method !== "GET" && c.req.method !== "DELETE")) {
      const refusal = rpcError(405, -32000, "Use POST. GET and DELETE need an Mcp-Session-Id.");
      refusal.headers.set("allow", "POST");
      return refusal;
    }
    const session = sessions.find(caller, id);
    if (!session) return noSuchSession();
    if (c.req.method === "GET") return listen(c, caller, session, gateway.draining);
    sessions.end(caller.keyId, session);
    return new Response(null);
  };

  return (c) => (c.req.method === "POST" ? onPost(c) : onSession(c));
}

function keptSessions({ keys, draining }: Gateway): Sessions {
  const sessions = new Sessions();
  keys.on("change", (id) => {
    for (const session of sessions.of(id)) keys.current(id) ? session.review() : sessions.drop(id, session);
  });
  const sweep = setInterval(() => sessions.dropIdle(), SWEEP_MS).unref();
  draining.addEventListener("abort", () => clearInterval(sweep));
  return sessions;
}

function callerOf(gateway: Gateway, c: RequestContext): McpCaller {
  const environment = environmentOf(gateway, c, "mcp");
  const server = c.req.path === "/mcp" ? undefined : c.req.param("server");
  if (server !== undefined) requireServer(gateway.runtime.servers, environment.principal(), server);
  return {
    runtime: gateway.runtime,
    environment,
    keyId: c.get("identity").id,
    server,
    stateSecret: gateway.stateSecret,
  };
}

/** What is of no revision goes to the SDK's newer handler, which words the refusal. */
function isOfOlderRevision(c: RequestContext, body: unknown): boolean {
  const protocolVersionHeader = headerOf(c, "mcp-protocol-version");
  return classifyInboundRequest({ httpMethod: "POST", protocolVersionHeader, body: markValue(body) }).kind === "legacy";
}

function noSuchSession(): Response {
  return rpcError(404, -32001, "Session not found. Send initialize to open another.");
}
