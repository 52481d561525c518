/** HTTP for clients of revision 2026-07-28, whose requests each stand alone. */

import { createMcpHandler, type McpHttpHandler } from "@modelcontextprotocol/server";
import { markValue } from "../../json/exact.ts";
import type { JsonObject } from "../../json/value.ts";
import type { Gateway, RequestContext } from "../context.ts";
import { onClosed } from "../http/respond.ts";
import type { McpCaller } from "./caller.ts";
import type { PendingCall } from "./pending-call.ts";
import { createServer, handshakeAt, isHandled } from "./server.ts";
import { subscribeAll, Watch } from "./watch.ts";
import { paramsOf, requestFor, unmarked } from "./wire.ts";

export async function serveModern(
  gateway: Gateway,
  c: RequestContext,
  caller: McpCaller,
  body: unknown,
  started?: PendingCall,
): Promise<Response> {
  const method = (body as JsonObject | null)?.method;
  const isListen = method === "subscriptions/listen";
  const gone = new AbortController();
  onClosed(c, () => gone.abort());
  const handler: McpHttpHandler = createMcpHandler(
    async () => {
      const handshake = isListen || method === "server/discover" ? await handshakeAt(caller) : undefined;
      if (isListen) await subscribeAll(feed(gateway, c, caller, handler), paramsOf(body), gone.signal);
      const server = createServer(caller, { handshake, started });
      // The SDK answers an unknown method with the required 404 only where no handler would take it.
      if (!isHandled(method)) server.fallbackRequestHandler = undefined;
      return server;
    },
    { legacy: "reject" },
  );
  return unmarked(await handler.fetch(requestFor(c, gone.signal), { parsedBody: markValue(body) }));
}

/** Feeds one listening stream until it closes, its key is gone, or the gateway drains. */
function feed(
  { keys, draining }: Gateway,
  c: RequestContext,
  caller: McpCaller,
  { notify, close }: McpHttpHandler,
): Watch {
  const watch = new Watch(caller, (method, params) => {
    if (method === "notifications/tools/list_changed") notify.toolsChanged();
    else if (method === "notifications/prompts/list_changed") notify.promptsChanged();
    else if (method === "notifications/resources/list_changed") notify.resourcesChanged();
    else notify.resourceUpdated(String(params?.uri));
  });
  const onKey = (id: string): void => {
    if (id === caller.keyId) keys.current(id) ? watch.review() : void close();
  };
  keys.on("change", onKey);
  draining.addEventListener("abort", close);
  onClosed(c, () => {
    watch.close();
    keys.off("change", onKey);
    draining.removeEventListener("abort", close);
  });
  return watch;
}
