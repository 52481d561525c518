/** Between Node's HTTP and the SDK's handlers, which speak `Request` and `Response`. */

import { escapeSeparators } from "../../json/escape.ts";
import { ExactInteger, isObject, type JsonObject, stringifyJson, unmarkText } from "../../json/value.ts";
import type { RequestContext } from "../context.ts";
import { jsonResponse } from "../http/messages.ts";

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

/** Gives marked integers their digits back, and keeps an event's data on one line. The SDK writes each as one chunk. */
export async function unmarked(response: Response): Promise<Response> {
  const { status, headers, body } = response;
  if (!body) return response;
  if (!headers.get("content-type")?.startsWith("text/event-stream")) {
    return new Response(unmarkText(await response.text()), { status, headers });
  }
  const unmark = new TransformStream<Uint8Array, Uint8Array>({
    transform: (chunk, stream) =>
      stream.enqueue(Buffer.from(escapeSeparators(unmarkText(Buffer.from(chunk).toString())))),
  });
  return new Response(body.pipeThrough(unmark), { status, headers });
}
