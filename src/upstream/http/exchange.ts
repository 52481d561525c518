/** One HTTP request and its answer, in plain objects: `Request`, `Response` and `Headers` cost more than a call. */

import { setMaxListeners } from "node:events";
import { Readable } from "node:stream";
import type { FetchLike } from "@modelcontextprotocol/client";
import type { Dispatcher } from "undici";
import { ToolrackError } from "../../errors/index.ts";
import { isCrowded } from "../../json/crowded.ts";
import { markText, unmarkText } from "../../json/value.ts";
import { arriving, CONGESTED, MAX_MESSAGE_BYTES, OVERCROWDED, OVERSIZE, UNCOUNTED_BYTES } from "../lines.ts";
import { CLIENT_INFO } from "../link.ts";
import { Throttle } from "../throttle.ts";
import type { Signal } from "../wait.ts";
import { mendedMessage, redactorFor } from "./envelope.ts";
import { markedEvents } from "./events.ts";

const COMPRESSED = /\b(?:gzip|deflate|br|zstd|compress)\b/i;
const [JSON_TYPE, STREAM_TYPE] = ["application/json", "text/event-stream"];
const OPEN_BRACE = 0x7b;
/** A body that is blank for longer is taken to be what its label says. */
const MOST_BYTES_TO_TELL = 1024;

export interface Outgoing {
  readonly method: string;
  /** By their names in lower case. */
  readonly headers: Readonly<Record<string, string>>;
  readonly body: string | undefined;
  readonly signal: Signal | undefined;
}

type IncomingHeaders = Readonly<Record<string, string | string[] | undefined>>;

export interface Answer {
  readonly status: number;
  readonly headers: IncomingHeaders;
  /** An event stream as it comes, and anything else whole. */
  readonly body: Readable | string;
  readonly sent: Outgoing;
  /** Shared by all the streams of one connection. */
  readonly throttle: Throttle;
}

export type HttpSend = (url: URL, outgoing: Outgoing) => Promise<Answer>;

/** It follows no redirect: the SDK does, and only within the origin. */
export function sendOver(dispatcher: Dispatcher): HttpSend {
  const throttle = new Throttle();
  return ({ origin, pathname, search }, sent) =>
    new Promise((resolve, reject) => {
      const { method, headers, body } = sent;
      // By default undici gives up after five quiet minutes; here only a call's own deadline does.
      const request = { origin, path: pathname + search, method, headers, body, headersTimeout: 0, bodyTimeout: 0 };
      dispatcher.dispatch(request, new Receiver(sent, throttle, resolve, reject));
    });
}

/** Says who asks, and what it can read. */
export function introduce(headers: Headers): void {
  // Some firewalls turn away a request that names no client.
  if (!headers.has("user-agent")) headers.set("user-agent", `${CLIENT_INFO.name}/${CLIENT_INFO.version}`);
  // Without this header a server may compress as it likes, and an exchange decodes nothing.
  headers.set("accept-encoding", "identity");
}

export function headersOf({ headers }: Answer): Headers {
  const pairs = Object.entries(headers).flatMap(([name, values = []]) => [values].flat().map((value) => [name, value]));
  return new Headers(pairs as [string, string][]);
}

class Receiver implements Dispatcher.DispatchHandler {
  readonly #sent: Outgoing;
  readonly #throttle: Throttle;
  readonly #resolve: (answer: Answer) => void;
  readonly #reject: (error: Error) => void;
  readonly #chunks: Buffer[] = [];
  #bytes = 0;
  #status = 0;
  #headers: IncomingHeaders = {};
  #events: Readable | undefined;
  /** Until the body's opening shows its form. Servers label JSON as a stream, a stream as JSON, and either as nothing. */
  #isUntold = false;
  #request: Dispatcher.DispatchController | undefined;

  constructor(sent: Outgoing, throttle: Throttle, resolve: (answer: Answer) => void, reject: (error: Error) => void) {
    this.#sent = sent;
    this.#throttle = throttle;
    this.#resolve = resolve;
    this.#reject = reject;
    sent.signal?.addEventListener("abort", this.#abort);
  }

  onRequestStart(request: Dispatcher.DispatchController): void {
    this.#request = request;
    if (this.#sent.signal?.aborted) this.#abort();
  }

  onResponseStart(request: Dispatcher.DispatchController, status: number, headers: IncomingHeaders): void {
    if (status === 200 && COMPRESSED.test(String(headers["content-encoding"]))) {
      request.abort(new Error("it compressed its answer (Content-Encoding), though asked not to"));
      return;
    }
    this.#status = status;
    this.#headers = headers;
    this.#isUntold = status === 200;
    // The stream of notifications may be quiet from its start.
    if (this.#isUntold && this.#sent.method === "GET" && this.#isLabelledStream) this.#take(request, STREAM_TYPE);
  }

  get #isLabelledStream(): boolean {
    return /^text\/event-stream\s*(;|$)/i.test(String(this.#headers["content-type"]));
  }

  /** Reads the body as this type, or else as it is labelled. */
  #take(request: Dispatcher.DispatchController, found?: string): void {
    const type = found ?? (this.#isLabelledStream ? STREAM_TYPE : undefined);
    this.#isUntold = false;
    if (type && this.#headers["content-type"] !== type) this.#headers = { ...this.#headers, "content-type": type };
    if (type !== STREAM_TYPE) return;
    // Its reader learns of a failure by reading, and may not have begun yet.
    this.#events = new Readable({ read: () => request.resume() }).on("error", () => {});
    this.#events.on("close", () => this.#events?.readableEnded || this.#abort());
    for (const chunk of this.#chunks.splice(0)) this.#events.push(chunk);
    this.#answer(this.#events);
  }

  onResponseData(request: Dispatcher.DispatchController, chunk: Buffer): void {
    if (this.#isUntold) {
      const opening = this.#bytes === 0 ? chunk : Buffer.concat([...this.#chunks, chunk]);
      const type = typeShownBy(opening);
      if (type || opening.length >= MOST_BYTES_TO_TELL) this.#take(request, type);
    }
    if (this.#events) {
      if (!this.#events.push(chunk)) request.pause();
      return;
    }
    this.#bytes += chunk.length;
    if (this.#bytes > MAX_MESSAGE_BYTES) request.abort(new ToolrackError("too_large", OVERSIZE));
    else {
      this.#chunks.push(chunk);
      if (this.#bytes > UNCOUNTED_BYTES) arriving.occupy(this.#evict, this.#bytes);
    }
  }

  onResponseEnd(request: Dispatcher.DispatchController): void {
    if (this.#isUntold) this.#take(request);
    this.#sent.signal?.removeEventListener("abort", this.#abort);
    if (this.#events) {
      this.#events.push(null);
      return;
    }
    if (this.#bytes <= UNCOUNTED_BYTES) this.#answerWhole();
    else void this.#throttle.pace.longTurn().then(() => this.#chunks.length > 0 && this.#answerWhole());
  }

  #answerWhole(): void {
    arriving.leave(this.#evict);
    const text = Buffer.concat(this.#chunks.splice(0)).toString();
    if (isCrowded(text)) this.#reject(new ToolrackError("too_large", OVERCROWDED));
    else this.#answer(text);
  }

  onResponseError(_request: unknown, error: Error): void {
    this.#sent.signal?.removeEventListener("abort", this.#abort);
    arriving.leave(this.#evict);
    this.#events?.destroy(error);
    this.#reject(error);
  }

  #answer(body: Answer["body"]): void {
    this.#resolve({ status: this.#status, headers: this.#headers, body, sent: this.#sent, throttle: this.#throttle });
  }

  readonly #evict = (): void => {
    const error = new ToolrackError("too_large", CONGESTED);
    this.#chunks.length = 0;
    this.#reject(error);
    this.#request?.abort(error);
  };

  /** A request that still waits for its connection is ended when it gets one. */
  readonly #abort = (): void => {
    const { reason } = this.#sent.signal ?? {};
    const error = reason instanceof Error ? reason : new Error("the request was aborted");
    this.#request?.abort(error);
    this.#reject(error);
  };
}

function typeShownBy(opening: Buffer): string | undefined {
  if (opening[0] === OPEN_BRACE) return JSON_TYPE;
  // Trimming takes a byte order mark too.
  const text = opening.toString("utf8", 0, MOST_BYTES_TO_TELL).trimStart();
  if (/^(data|event|id|retry)?:/.test(text)) return STREAM_TYPE;
  return /^(\[\s*)?\{/.test(text) ? JSON_TYPE : undefined;
}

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
  const { status, body } = answer;
  const init = { status, headers: headersOf(answer) };
  if (typeof body !== "string") {
    const events = Readable.from(markedEvents(body, answer.throttle, answer), { objectMode: false });
    return new Response(Readable.toWeb(events) as ReadableStream, init);
  }
  if (BODILESS.has(status)) return new Response(null, init);
  if (status >= 300) return new Response(redactorFor(answer)(body), init);
  return new Response(mendedMessage(markText(body), answer), init);
}
