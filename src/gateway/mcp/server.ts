/** The SDK's server for a door. It owns the handshakes and each revision's wire form. */

import {
  type CallToolResult,
  type JSONRPCRequest,
  ProtocolError,
  ProtocolErrorCode,
  SERVER_INFO_META_KEY,
  Server,
  type ServerCapabilities,
  type ServerContext,
  type ServerOptions,
} from "@modelcontextprotocol/server";
import { ToolrackError } from "../../errors/index.ts";
import { markValue, reviveMarks } from "../../json/exact.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import type { OfferKind } from "../../policy/decide.ts";
import { reachableServers } from "../../rack/reach.ts";
import { serversOffering } from "../../rack/relay.ts";
import { CLIENT_INFO } from "../../upstream/identity.ts";
import type { Supervisor } from "../../upstream/supervisor.ts";
import type { Door } from "./door.ts";
import { asProtocolError, requireText } from "./errors.ts";
import { carry, type Exchange } from "./exchange.ts";
import { type Flight, isLogLevel } from "./flight.ts";
import { complete, getPrompt, listOffers, PROMPTS, RESOURCES, readResource, TEMPLATES } from "./offers.ts";
import type { Session } from "./session.ts";
import { callTool, definitionOf, listTools } from "./tools.ts";

export const SERVER_INFO = CLIENT_INFO;

const TOOLS_ONLY: ServerCapabilities = { tools: { listChanged: true }, logging: {} };
const EVERYTHING: ServerCapabilities = {
  ...TOOLS_ONLY,
  prompts: { listChanged: true },
  resources: { listChanged: true, subscribe: true },
  completions: {},
};

type Handler = (exchange: Exchange) => Promise<JsonObject>;

/** The SDK turns away a method that the client's revision lacks. */
const HANDLERS: ReadonlyMap<string, Handler> = new Map<string, Handler>([
  ["tools/list", async ({ door }) => ({ tools: await listTools(door) })],
  ["tools/call", (exchange) => carry(exchange, callTool)],
  ["prompts/list", ({ door, signal }) => listOffers(door, PROMPTS, { signal })],
  ["prompts/get", (exchange) => carry(exchange, getPrompt)],
  ["resources/list", ({ door, signal }) => listOffers(door, RESOURCES, { signal })],
  ["resources/templates/list", ({ door, signal }) => listOffers(door, TEMPLATES, { signal })],
  ["resources/read", (exchange) => carry(exchange, readResource)],
  ["completion/complete", ({ door, params, signal }) => complete(door, params, { signal })],
  [
    "resources/subscribe",
    async ({ door, params, session, signal }) => {
      await session?.watch(door).subscribe(requireText(params.uri, "uri"), signal);
      return {};
    },
  ],
  [
    "resources/unsubscribe",
    async ({ door, params, session }) => {
      session?.watch(door).unsubscribe(requireText(params.uri, "uri"));
      return {};
    },
  ],
  [
    "logging/setLevel",
    async ({ params, session }) => {
      if (!isLogLevel(params.level)) throw new ToolrackError("usage", 'The "level" is one of debug to emergency.');
      if (session) session.logLevel = params.level;
      return {};
    },
  ],
]);

export function isHandled(method: unknown): boolean {
  return HANDLERS.has(String(method));
}

export type Offer = Pick<ServerOptions, "capabilities" | "instructions">;

/** What a handshake tells the client. At `/mcp/SERVER` it follows the server, which is started unless cached. */
export async function offerAt({ fleet, access, server }: Door): Promise<Offer> {
  if (server === undefined) return { capabilities: EVERYTHING };
  const openNow = (kind: OfferKind): Supervisor | undefined => serversOffering(fleet, access.caller(), kind, server)[0];
  const [instance] = reachableServers(fleet, access.caller(), server);
  if (!instance) return { capabilities: TOOLS_ONLY };
  if (!instance.remembered) await instance.settle();
  const { profile } = instance;
  if (!profile) return { capabilities: openNow("resources") || openNow("prompts") ? EVERYTHING : TOOLS_ONLY };
  const { capabilities, instructions } = profile;
  const prompts = openNow("prompts") && capabilities.prompts;
  const resources = openNow("resources") && capabilities.resources;
  const completions = (openNow("prompts") || openNow("resources")) && capabilities.completions;
  return {
    instructions: instructions && fleet.redact(instructions),
    capabilities: {
      ...TOOLS_ONLY,
      ...(prompts && { prompts: EVERYTHING.prompts }),
      ...(resources && { resources: { listChanged: true, subscribe: resources.subscribe === true } }),
      ...(completions && { completions }),
    },
  };
}

export interface ServerSetting {
  readonly offer?: Offer | undefined;
  readonly session?: Session | undefined;
  readonly started?: Flight | undefined;
}

/** Large integers are marked on the SDK's side of this server (see json/exact.ts). */
export function createServer(door: Door, { offer, session, started }: ServerSetting): Server {
  const server = new Server(SERVER_INFO, offer ?? { capabilities: EVERYTHING });
  server.removeRequestHandler("logging/setLevel");
  // A handler that is registered by name has its result parsed, which drops the members that the SDK does not know.
  server.fallbackRequestHandler = async (request, context) => {
    const handler = HANDLERS.get(request.method);
    if (!handler) throw new ProtocolError(ProtocolErrorCode.MethodNotFound, "Method not found");
    try {
      const exchange = { ...exchangeOf(server, request, context, session), door, started };
      const result = markValue(asOurs(await handler(exchange)));
      if (!session || request.method !== "tools/call" || result.structuredContent === undefined) return result;
      // The older revisions allow only an object there, so the SDK wraps other values, and their schemas in lists.
      return server.projectCallToolResult(
        result as CallToolResult,
        definitionOf(door, exchange.params.name)?.outputSchema,
      );
    } catch (error) {
      throw asProtocolError(error, door.fleet.log);
    }
  };
  return server;
}

/** An upstream's result without what it says of itself. What a key was allowed to see is for no shared cache. */
export function asOurs(whole: JsonObject): JsonObject {
  const { resultType, cacheScope, _meta } = whole;
  const namesServer = isObject(_meta) && SERVER_INFO_META_KEY in _meta;
  if (resultType !== "complete" && cacheScope === undefined && !namesServer) return whole;
  const result = { ...whole };
  if (resultType === "complete") delete result.resultType;
  if (cacheScope !== undefined) result.cacheScope = "private";
  if (namesServer) {
    const { [SERVER_INFO_META_KEY]: _upstream, ...meta } = _meta;
    if (Object.keys(meta).length > 0) result._meta = meta;
    else delete result._meta;
  }
  return result;
}

function exchangeOf(
  server: Server,
  { id, method, params }: JSONRPCRequest,
  { mcpReq }: ServerContext,
  session: Session | undefined,
): Omit<Exchange, "door" | "started"> {
  const send = async (message: object): Promise<void> =>
    server.transport?.send(markValue(message) as JSONRPCRequest, { relatedRequestId: id });
  return {
    method,
    session,
    signal: mcpReq.signal,
    params: reviveMarks({
      ...params,
      _meta: { ...params?._meta, ...mcpReq.envelope },
      inputResponses: mcpReq.inputResponses,
      requestState: mcpReq.requestState(),
    }),
    notify: (name, details) => send({ jsonrpc: "2.0", method: name, params: details }).catch(() => {}),
    ask: async ({ question, signal }) => reviveMarks((await session?.ask(question, signal, send)) ?? {}),
  };
}
