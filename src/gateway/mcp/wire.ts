/** Between Node's HTTP and the SDK's handlers, which speak `Request` and `Response`. */

import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import { escapeSeparators } from "../../json/escape.ts";
import { ExactInteger, isObject, type JsonObject, stringifyJson, unmarkText } from "../../json/value.ts";
import type { RequestContext } from "../context.ts";
import { jsonResponse, onClosed } from "../http/messages.ts";
import { replyOf } from "../http/outbox.ts";

export function headerOf(c: RequestContext, name: string): string | undefined {
  return c.env.incoming.headers[name] as string | undefined;
}

export function isId(id: unknown): boolean {
  return typeof id === "string" || Number.isSafeInteger(id) || id instanceof ExactInteger;
}

export function paramsOf(message: unknown): JsonObject {
  return isObject(message) && isObject(message.params) ? message.params : {};
}

export function rpcError(status: number, code: number, message: string, id: unknown = null): Response {
  return jsonResponse(stringifyJson({ jsonrpc: "2.0", id, error: { code, message } }), status);
}

/** The request without its body, which has been read. */
export function requestFor(c: RequestContext, signal: AbortSignal): Request {
  const request = new Request(c.req.url, { method: "POST", headers: c.req.raw.headers });
  // A request follows a signal that it is given only weakly, and stops once it has been collected.
  return Object.defineProperty(request, "signal", { value: signal });
}

/** Sends the SDK's response. Marked integers get their digits back, and an event's data stays on one line. */
export async function relay(c: RequestContext, response: Response): Promise<Response> {
  const { status, headers, body } = response;
  if (!body) return response;
  if (!headers.get("content-type")?.startsWith("text/event-stream")) {
    return new Response(unmarkText(await response.text()), { status, headers });
  }
  const reply = replyOf(c);
  reply.writeHead(status, Object.fromEntries(headers)).flushHeaders();
  const events = body.getReader();
  onClosed(c, () => void events.cancel().catch(() => {}));
  // The SDK queues without bound for a slow reader, so each event is taken at once to where it is counted.
  const passOn = async (): Promise<boolean> => {
    const { value } = await events.read();
    if (value)
      reply.send(escapeSeparators(unmarkText(Buffer.from(value.buffer, value.byteOffset, value.length).toString())));
    return value !== undefined;
  };
  try {
    while (await passOn());
    reply.end();
  } catch {
    reply.destroy();
  }
  return RESPONSE_ALREADY_SENT;
}
