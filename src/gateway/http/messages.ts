import type { Socket } from "node:net";
import { type ErrorCode, ToolrackError } from "../../errors/index.ts";
import { CROWDED, isCrowded } from "../../json/crowded.ts";
import { isObject, type JsonObject, nestsDeeperThan, oncePer, parseJson } from "../../json/value.ts";
import { type Signal, Trigger } from "../../upstream/wait.ts";
import { LIMITS, RateLimited } from "../admission.ts";
import type { RequestContext } from "../context.ts";

const utf8 = new TextDecoder("utf-8", { fatal: true });

export function bodyTooLarge(): ToolrackError {
  return new ToolrackError("too_large", `The request's body is over the limit of ${LIMITS.bodyBytes / 2 ** 20} MiB.`);
}

/** Listens for events, since iterating would destroy the socket on a refusal and take the answer with it. */
export function readBytes(c: RequestContext): Promise<Buffer> {
  const { incoming } = c.env;
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    const onGone = (): void => reject(new ToolrackError("aborted", "The client went away."));
    if (incoming.destroyed) return onGone();
    const onData = (chunk: Buffer): void => {
      try {
        bytes += chunk.length;
        if (bytes > LIMITS.bodyBytes) throw bodyTooLarge();
        c.get("share").hold(chunk.length);
        chunks.push(chunk);
      } catch (error) {
        incoming.off("data", onData);
        chunks.length = 0;
        reject(error);
      }
    };
    incoming
      .on("data", onData)
      .on("end", () => resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)))
      .on("error", onGone);
  });
}

export function parseBody(bytes: Buffer): unknown {
  let value: unknown;
  try {
    const text = utf8.decode(bytes);
    if (isCrowded(text)) throw new ToolrackError("too_large", `The request's body ${CROWDED}.`);
    value = parseJson(text);
  } catch (error) {
    if (error instanceof ToolrackError) throw error;
    throw new ToolrackError("usage", "The request's body is not JSON in UTF-8.");
  }
  if (nestsDeeperThan(value, LIMITS.bodyDepth)) {
    throw new ToolrackError("too_large", `The request's body nests deeper than the limit of ${LIMITS.bodyDepth}.`);
  }
  return value;
}

export function parseObject(bytes: Buffer): JsonObject {
  const value = parseBody(bytes);
  if (!isObject(value)) throw new ToolrackError("usage", "The request's body must be a JSON object.");
  return value;
}

/** The CLI runs the admin routes in its own process, where there is no socket to read from. */
export async function adminBody(c: RequestContext): Promise<Buffer> {
  return c.env ? readBytes(c) : Buffer.from(await c.req.arrayBuffer());
}

export function jsonResponse(
  json: string | Buffer<ArrayBuffer>,
  status = 200,
  headers?: Readonly<Record<string, string>>,
): Response {
  return new Response(json, { status, headers: { "content-type": "application/json", ...headers } });
}

const signalOf = oncePer((socket: Socket): Signal => {
  const gone = new Trigger();
  if (socket.destroyed) gone.abort();
  else socket.once("close", gone.abort);
  return gone;
});

/** Fires when the client goes away. One for each connection. */
export function disconnectSignal(c: RequestContext): Signal {
  return signalOf(c.env.incoming.socket);
}

/** Runs `then` when the response has ended, however it did. */
export function onClosed({ env: { outgoing } }: RequestContext, then: () => void): void {
  if (outgoing.closed) then();
  else outgoing.once("close", then);
}

const STATUS: Partial<Record<ErrorCode, number>> = {
  usage: 400,
  invalid_arguments: 400,
  ambiguous_tool: 400,
  unknown_agent: 400,
  unauthorized: 401,
  forbidden: 403,
  not_granted: 403,
  plan_mode: 403,
  rule_denied: 403,
  withheld: 403,
  guarded_file: 403,
  approval_required: 403,
  approval_pending: 403,
  approval_denied: 403,
  unknown_server: 403,
  unknown_tool: 404,
  not_found: 404,
  conflict: 409,
  too_large: 413,
  rate_limited: 429,
  aborted: 499,
  bad_schema: 502,
  server_unavailable: 502,
  login_failed: 502,
  connection_lost: 502,
  server_error: 502,
  provider_unavailable: 502,
  gateway_unavailable: 503,
  store_unavailable: 503,
  rack_closed: 503,
  timeout: 504,
};

/** Any other error's message may hold anything, so it goes to the log alone. */
export function asCoded(error: unknown): ToolrackError {
  return error instanceof ToolrackError
    ? error
    : new ToolrackError("internal", "The gateway failed. Its log has the cause.");
}

export function statusOf(error: unknown): number {
  return STATUS[asCoded(error).code] ?? 500;
}

export function errorBody(error: unknown, more: object = {}): string {
  const { code, message } = asCoded(error);
  return JSON.stringify({ detail: { error: code, message, ...more } });
}

export function errorResponse(error: unknown, more?: object): Response {
  const status = statusOf(error);
  return jsonResponse(errorBody(error, more), status, {
    ...(status === 401 && { "www-authenticate": "Bearer" }),
    ...(error instanceof RateLimited && { "retry-after": String(error.retryAfterSeconds) }),
  });
}
