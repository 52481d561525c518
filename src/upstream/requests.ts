import type { JSONRPCMessage, Progress } from "@modelcontextprotocol/client";
import { ToolrackError } from "../errors/index.ts";
import { isObject, type JsonObject, nestsDeeperThan } from "../json/value.ts";
import type { TraceContext } from "../telemetry/spans.ts";
import { Callers, type Sender } from "./callers.ts";
import { FleetingMap } from "./fleeting-map.ts";
import { CONGESTED, MAX_MESSAGE_DEPTH, OVERCROWDED, OVERSIZE } from "./lines.ts";
import { type Link, NotDelivered } from "./link.ts";
import { type Signal, Trigger } from "./wait.ts";

/** The SDK numbers its own few requests from zero. */
const FIRST_ID = 1000;

export const METHOD_NOT_FOUND = -32601;

export interface RequestOptions extends Sender {
  readonly timeoutSeconds: number;
  readonly signal?: Signal | undefined;
  readonly onProgress?: ((progress: Progress) => void) | undefined;
  readonly headers?: Readonly<Record<string, string>> | undefined;
  readonly traceContext?: TraceContext | undefined;
}

/** A JSON-RPC error, as the server sent it. */
export class ServerError extends ToolrackError {
  readonly rpc: { readonly code: number; readonly message: string; readonly data?: unknown };

  constructor(rpc: ServerError["rpc"], subject = "the server") {
    super("server_error", `${subject} answered with error ${rpc.code}: ${rpc.message}`);
    this.rpc = rpc;
  }
}

interface Pending {
  readonly options: RequestOptions;
  /** The link's `unaskedCount` when this was sent. */
  readonly unaskedBefore: number;
  /** An error with no id that came meanwhile, and may have been meant for it. */
  stray: Error | undefined;
  settle(outcome: JsonObject | Error): void;
}

/**
 * The requests under way on one link. They go round the SDK's client, which rejects a whole list for one bad tool,
 * leaves a request waiting when its stream dies, and costs half of a call's time.
 */
export class Requests {
  /** Called whenever the last request settles. */
  onidle?: () => void;
  readonly #link: Link;
  readonly #pending = new FleetingMap<number, Pending>();
  readonly #callers: Callers;
  readonly #explain: (error: unknown) => string;
  #nextId = FIRST_ID;
  /** How many of the link's notifications and replies the server is past, since it has answered a later request. */
  #unaskedPassed = 0;

  constructor(link: Link, explain: (error: unknown) => string) {
    this.#link = link;
    this.#explain = explain;
    this.#callers = new Callers(link, () => this.#pending.values().map(({ options }) => options));
  }

  get isIdle(): boolean {
    return this.#pending.size === 0;
  }

  /** `envelope` is the `_meta` that revision 2026-07-28 wants on every message. */
  send(
    method: string,
    params: JsonObject,
    envelope: JsonObject | undefined,
    options: RequestOptions,
  ): Promise<JsonObject> {
    const { signal, timeoutSeconds, onProgress, traceContext } = options;
    const headers = traceContext ? { ...options.headers, ...traceContext } : options.headers;
    if (signal?.aborted) return Promise.reject(new ToolrackError("aborted", "aborted before it was sent"));
    const id = this.#nextId++;
    const stream = this.#link.hasPerRequestStream ? new Trigger() : undefined;

    return new Promise((resolve, reject) => {
      const settle = (outcome: JsonObject | Error): void => {
        if (!this.#pending.delete(id)) return;
        clearTimeout(deadline);
        signal?.removeEventListener("abort", onAbort);
        const fitted = this.#callers.fitted(options, outcome);
        if (fitted instanceof Error) reject(fitted);
        else resolve(fitted);
        this.#callers.settled(options);
        if (this.isIdle) this.onidle?.();
      };
      const cancel = (error: ToolrackError): void => {
        // In the new revision, closing a request's stream is its cancellation.
        if (!(stream && envelope)) this.#notifyCancelled(id, error.code, envelope);
        stream?.abort();
        this.#callers.abandoned(options);
        settle(error);
      };
      const onAbort = (): void => cancel(new ToolrackError("aborted", "aborted by the caller"));
      const onLate = (): void => {
        const stray = this.#pending.get(id)?.stray;
        const hint = stray ? `; meanwhile, naming no request, ${this.#explain(stray)}` : "";
        cancel(new ToolrackError("timeout", `timed out after ${timeoutSeconds} s${hint}`));
      };
      const deadline = setTimeout(onLate, timeoutSeconds * 1000);
      signal?.addEventListener("abort", onAbort);
      this.#pending.set(id, { options, unaskedBefore: this.#link.unaskedCount, stray: undefined, settle });

      const onRequestStreamEnd = (): void => {
        if (this.#pending.get(id)) settle(new ToolrackError("connection_lost", "the stream ended with no answer"));
      };
      this.#link
        .send(
          {
            jsonrpc: "2.0",
            id,
            method,
            params: withMeta(params, envelope, traceContext, onProgress && { progressToken: id }),
          },
          { headers, requestSignal: stream, onRequestStreamEnd },
        )
        .catch((error: unknown) => {
          const isCoded = error instanceof ToolrackError || error instanceof NotDelivered;
          settle(isCoded ? error : new ToolrackError("connection_lost", this.#explain(error)));
        });
    });
  }

  /** Counts as a request under way until it is released, so that a task's questions and progress find its caller. */
  expect(options: RequestOptions): { token: number; release(): void } {
    const token = this.#nextId++;
    const release = (): void => {
      if (!this.#pending.delete(token)) return;
      this.#callers.settled(options);
      if (this.isIdle) this.onidle?.();
    };
    this.#pending.set(token, { options, unaskedBefore: this.#link.unaskedCount, stray: undefined, settle: release });
    return { token, release };
  }

  /** Takes the message if it belongs to one of these requests. A late answer is dropped. */
  take(message: JSONRPCMessage): boolean {
    if ("method" in message) {
      if (message.method !== "notifications/progress") return this.#callers.take(message);
      const { progressToken, _meta, ...progress } = message.params ?? {};
      if (typeof progress.progress === "number") {
        this.#pending.get(Number(progressToken))?.options.onProgress?.(progress as Progress);
      }
      return true;
    }
    const id = Number(message.id);
    if (!(id >= FIRST_ID)) return (message.id ?? null) === null && this.#takeStray(outcomeOf(message));
    const pending = this.#pending.get(id);
    if (pending && pending.unaskedBefore > this.#unaskedPassed) this.#unaskedPassed = pending.unaskedBefore;
    pending?.settle(outcomeOf(message));
    return true;
  }

  /** An error with no id ends a request only where nothing else that was sent can be meant. */
  #takeStray(error: JsonObject | Error): boolean {
    if (!(error instanceof ServerError) || this.#link.hasPerRequestStream) return false;
    const suspects = this.#pending.values();
    if (this.#unaskedPassed < this.#link.unaskedCount) this.#unaskedPassed += 1;
    else if (suspects.length === 1) suspects[0]?.settle(error);
    for (const suspect of suspects) suspect.stray = error;
    return suspects.length > 0;
  }

  failAll(error: Error): void {
    for (const pending of this.#pending.values()) pending.settle(error);
  }

  #notifyCancelled(requestId: number, reason: string, envelope: JsonObject | undefined): void {
    const params = { requestId, reason, ...(envelope && { _meta: envelope }) };
    this.#link.send({ jsonrpc: "2.0", method: "notifications/cancelled", params }).catch(() => {});
  }
}

/** Not by spreading: on Node 20, a spread that gains a member makes a new hidden class each time. */
function withMeta(params: JsonObject, ...parts: (object | undefined)[]): JsonObject {
  if (parts.every((part) => part === undefined)) return params;
  return Object.assign({}, params, { _meta: Object.assign({}, params._meta, ...parts) });
}

export function outcomeOf({ result, error }: JsonObject): JsonObject | Error {
  if (isObject(error)) {
    if (error.message === OVERSIZE || error.message === CONGESTED || error.message === OVERCROWDED)
      return new ToolrackError("too_large", error.message);
    const code = Number.isSafeInteger(error.code) ? (error.code as number) : -32603;
    const message = typeof error.message === "string" ? error.message : "(no message)";
    return new ServerError({
      code,
      message,
      data: nestsDeeperThan(error.data, MAX_MESSAGE_DEPTH) ? undefined : error.data,
    });
  }
  if (!isObject(result)) return new ToolrackError("server_error", "the answer holds neither a result nor an error");
  // The SDK's server would not know such a result for an answer, and would leave its client waiting.
  if (result._meta !== undefined && !isObject(result._meta)) delete result._meta;
  return result;
}
