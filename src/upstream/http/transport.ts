import { STATUS_CODES } from "node:http";
import { unescape as decodeUrlPart } from "node:querystring";
import {
  isJSONRPCErrorResponse,
  type JSONRPCErrorResponse,
  type JSONRPCMessage,
  SdkHttpError,
  SSEClientTransport,
  SseError,
  StreamableHTTPClientTransport,
  type Transport,
} from "@modelcontextprotocol/client";
import type { RemoteServer } from "../../config/model.ts";
import { messageOf } from "../../errors/index.ts";
import { markValue, reviveMarks } from "../../json/value.ts";
import { Link, type LinkContext, NotDelivered, type SendOptions } from "../link.ts";
import { Account, usesOAuth } from "../oauth/account.ts";
import { Bearer } from "../oauth/bearer.ts";
import { asAbortSignal } from "../wait.ts";
import { fetchOver, type HttpSend, introduce, sendOver } from "./exchange.ts";
import { Lane } from "./lane.ts";
import { createDispatcher, explainNetworkError } from "./network.ts";

const GOODBYE_MS = 1000;

// Short, since a call whose server has died fails only once its stream cannot be resumed.
const RESUMING = {
  initialReconnectionDelay: 100,
  reconnectionDelayGrowFactor: 2,
  maxReconnectionDelay: 1000,
  maxRetries: 2,
};

const MOST_REPLIES = 256;

/** One of the SDK's two HTTP transports, with its failures sorted into "never ran" and "may have run". */
export class HttpLink extends Link {
  readonly hasPerRequestStream: boolean;

  readonly #dispatcher = createDispatcher();
  readonly #inner: Transport;
  readonly #lane: Lane | undefined;
  #loginCommand: string | undefined;
  #bearer: Bearer | undefined;
  #started = false;
  #replies = 0;
  #revision: string | undefined;

  constructor(server: RemoteServer, kind: "http" | "sse", context: LinkContext) {
    super();
    const { log } = context;
    const { url, headers } = withCredentialsInHeader(server);
    introduce(headers);
    const network = this.#sendFor(server, context);
    const hasLane = kind === "http" && process.env.TOOLRACK_FAST_LANE !== "0";
    this.#lane = hasLane ? new Lane(url, headers, network, (message) => this.deliver(message)) : undefined;
    const options = { fetch: fetchOver(this.#lane?.exchange ?? network), requestInit: { headers } };
    this.hasPerRequestStream = kind === "http";
    this.#inner =
      kind === "http"
        ? new StreamableHTTPClientTransport(url, { ...options, reconnectionOptions: RESUMING })
        : new SSEClientTransport(url, options);
    this.#inner.onmessage = (message) => this.deliver(reviveMarks(message));
    this.#inner.onerror = (error) => {
      log.debug({ cause: this.explain(error) }, "transport error");
      // An HTTP+SSE session is its stream: the SDK would reopen it and carry on with no handshake.
      if (error instanceof SseError && this.#started) void this.close("the event stream ended");
      else if (error.message.startsWith("Maximum reconnection attempts")) this.onstale?.("the event stream ended");
    };
  }

  override async start(): Promise<void> {
    await this.#inner.start();
    this.#started = true;
  }

  override setProtocolVersion(version: string): void {
    this.#revision = version;
    this.#inner.setProtocolVersion?.(version);
  }

  async send(message: JSONRPCMessage, options?: SendOptions): Promise<void> {
    const hadSession = this.#inner.sessionId !== undefined || !this.hasPerRequestStream;
    try {
      if (!("method" in message)) return await this.#reply(message);
      if (!this.#lane || !this.#revision || !Lane.takes(message)) return await this.#sendWithSdk(message, options);
      const session = { id: this.#inner.sessionId, revision: this.#revision };
      await this.#lane.send(message, options, session, this.#sendWithSdk);
    } catch (error) {
      if (error instanceof NotDelivered) throw error;
      const refusal = refusalIn(error);
      const sessionExpired = hadSession && refusal !== undefined && saysSessionExpired(refusal);
      const { text, neverConnected } = explainNetworkError(error);
      if (sessionExpired || neverConnected) {
        const cause = sessionExpired ? "the session expired" : text;
        this.onstale?.(cause);
        throw new NotDelivered(cause, { sessionExpired });
      }
      // Revision 2026-07-28 gives protocol errors an HTTP status, such as 404 for an unknown method.
      const answer = this.#revision && refusal && refusal.status !== 401 ? rpcErrorIn(refusal.body) : undefined;
      if (!answer || !("id" in message) || answer.id !== message.id) throw error;
      this.deliver(answer);
    }
  }

  override explain(error: unknown): string {
    const refusal = refusalIn(error);
    if (!refusal) return explainNetworkError(error).text;
    const mayLogIn = refusal.status === 401 && this.#loginCommand !== undefined;
    return `${explainRefusal(refusal)}${mayLogIn ? `, or run \`${this.#loginCommand}\`` : ""}`;
  }

  /** Each reply to a server's request takes a connection, so a server that floods and never answers gets no more. */
  async #reply(message: JSONRPCMessage): Promise<void> {
    if (this.#replies >= MOST_REPLIES) return;
    this.#replies += 1;
    await this.#sendWithSdk(message).finally(() => {
      this.#replies -= 1;
    });
  }

  readonly #sendWithSdk: Link["send"] = (message, { requestSignal, ...options } = {}) =>
    this.#inner.send(markValue(message), { ...options, requestSignal: requestSignal && asAbortSignal(requestSignal) });

  #sendFor(server: RemoteServer, context: LinkContext): HttpSend {
    const plain = sendOver(this.#dispatcher);
    if (!usesOAuth(server)) return plain;
    const account = new Account(server, context);
    const bearer = new Bearer(account, context.redact);
    this.#bearer = bearer;
    this.#loginCommand = account.command("login");
    bearer.onLoginNeeded = (needed) => {
      this.loginNeeded = needed;
      if (!needed.isStepUp) this.onstale?.(needed.message);
    };
    return bearer.around(plain);
  }

  protected async release(): Promise<void> {
    const inner = this.#inner;
    if (inner instanceof StreamableHTTPClientTransport) {
      const impatience = setTimeout(() => void inner.close(), GOODBYE_MS);
      await inner.terminateSession().catch(() => {});
      clearTimeout(impatience);
    }
    await inner.close();
    await Promise.all([this.#dispatcher.destroy(), this.#bearer?.close()]);
  }
}

function withCredentialsInHeader(server: RemoteServer): { url: URL; headers: Headers } {
  const url = new URL(server.url);
  const headers = new Headers(server.headers);
  if ((url.username || url.password) && !headers.has("authorization")) {
    const credentials = `${decodeUrlPart(url.username)}:${decodeUrlPart(url.password)}`;
    headers.set("authorization", `Basic ${Buffer.from(credentials).toString("base64")}`);
  }
  [url.username, url.password] = ["", ""];
  return { url, headers };
}

// What an HTTP error answer means.
export interface Refusal {
  readonly status: number;
  readonly body: string;
}

// The HTTP+SSE transport has its status only in its message.
const SDK_PREFIX = /^(?:Error POSTing to endpoint(?: \(HTTP (\d+)\))?|SSE error): (?:Non-200 status code.*)?/;
const SDK_SUFFIX = / \(redirectPolicy: .*$/;

function refusalIn(error: unknown): Refusal | undefined {
  const message = messageOf(error);
  const stated = error instanceof SdkHttpError ? error.status : error instanceof SseError ? error.code : undefined;
  const status = stated ?? Number(SDK_PREFIX.exec(message)?.[1]);
  return status >= 300 ? { status, body: message.replace(SDK_PREFIX, "").replace(SDK_SUFFIX, "") } : undefined;
}

/** The body of a 401 is left out, since servers quote the rejected credential there, whole or in part. */
function explainRefusal({ status, body }: Refusal): string {
  const heading = `HTTP ${status} ${STATUS_CODES[status] ?? ""}`.trim();
  if (status === 401) return `${heading}; check the credentials in the server's "headers" or "url"`;
  const isWorthQuoting = /^\s*[^\s<]/.test(body);
  return isWorthQuoting ? `${heading}: ${rpcErrorIn(body)?.error.message ?? body}` : heading;
}

function saysSessionExpired({ status, body }: Refusal): boolean {
  return status === 404 || (status === 400 && /session|not initialized/i.test(body));
}

/** Whether Streamable HTTP failed in the way that it does at a server of the older HTTP+SSE. */
export function suggestsSse(error: unknown): boolean {
  return [400, 404, 405].includes(refusalIn(error)?.status ?? 0);
}

function rpcErrorIn(body: string): JSONRPCErrorResponse | undefined {
  try {
    // A server that could not read a request's id answers with a null one.
    const { id, ...rest } = JSON.parse(body);
    const message: unknown = id === null ? rest : { id, ...rest };
    return isJSONRPCErrorResponse(message) ? message : undefined;
  } catch {
    return undefined;
  }
}
