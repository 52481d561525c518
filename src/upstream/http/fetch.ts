import { setMaxListeners } from "node:events";
import { Readable } from "node:stream";
import type { FetchLike } from "@modelcontextprotocol/client";
import { markText, unmarkText } from "../../json/value.ts";
import { createRedactor } from "../../log/logger.ts";
import { markedEvents } from "./events.ts";
import { type Answer, type HttpSend, headersOf } from "./exchange.ts";

const BODILESS = new Set([204, 205, 304]);

/** The `fetch` under the SDK. It carries large integers past the SDK's own JSON handling. */
export function fetchOver(exchange: HttpSend): FetchLike {
  return async (url, { method = "GET", headers, body, signal } = {}) => {
    // All the posts of an HTTP+SSE session share one signal, and Node warns at the eleventh.
    if (signal) setMaxListeners(0, signal);
    const answer = await exchange(new URL(url), {
      method,
      headers: Object.fromEntries(new Headers(headers)),
      body: body ? unmarkText(String(body)) : undefined,
      signal: signal ?? undefined,
    });
    return responseOf(answer);
  };
}

function responseOf(answer: Answer): Response {
  const { status, body, sent } = answer;
  const init = { status, headers: headersOf(answer) };
  if (typeof body !== "string") {
    const events = Readable.from(markedEvents(body), { objectMode: false });
    return new Response(Readable.toWeb(events) as ReadableStream, init);
  }
  if (BODILESS.has(status)) return new Response(null, init);
  if (status < 300) return new Response(markText(body), init);
  // An error may quote the header made of a URL's credentials, a spelling that the config never held.
  const redact = createRedactor(sent.headers.authorization?.split(" ").slice(1) ?? []);
  return new Response(redact(body), init);
}
