import type { CallSettings } from "../../call/call.ts";
import { ToolrackError } from "../../errors/index.ts";
import type { JsonObject } from "../../json/value.ts";
import type { ClientChannel, Question } from "../../upstream/callers.ts";
import { type Signal, Trigger, waitFor } from "../../upstream/wait.ts";

const LOG_LEVELS = ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];
const MAX_UNREAD_NOTICES = 1000;

export function isLogLevel(level: unknown): level is string {
  return LOG_LEVELS.includes(level as string);
}

export interface OpenQuestion {
  readonly question: Question;
  /** Fires when the server no longer wants the answer. */
  readonly signal: AbortSignal;
  answer(answer: JsonObject | Promise<JsonObject>): void;
}

export type PendingEvent =
  | { readonly kind: "progress" | "log"; readonly params: JsonObject }
  | ({ readonly kind: "question" } & OpenQuestion)
  | { readonly kind: "result"; readonly result: JsonObject }
  | { readonly kind: "error"; readonly error: unknown };

export interface Client extends Pick<ClientChannel, "capabilities" | "logLevel" | "inputReply"> {
  readonly wantsProgress: boolean;
}

/**
 * One request under way upstream, as a queue of what happens to it. It can outlive the exchange that began it, so
 * the fast lane can hand it to the SDK, and a repeated request can pick it up again, without running it twice.
 */
export class PendingCall {
  readonly #events: PendingEvent[] = [];
  readonly #stop = new Trigger();
  /** Whether an exchange has begun to read its events. */
  isTakenUp = false;
  #wake: (() => void) | undefined;
  /** Resolves when the request has its outcome. */
  readonly settled: Promise<void>;

  constructor(
    { capabilities, logLevel, inputReply, wantsProgress }: Client,
    run: (options: CallSettings) => Promise<JsonObject>,
  ) {
    const client: ClientChannel = {
      capabilities,
      logLevel,
      inputReply,
      ask: (question, signal) =>
        waitFor(new Promise<JsonObject>((answer) => this.#add({ kind: "question", question, signal, answer })), {
          signal,
        }),
      log: (params) => {
        if (logLevel && LOG_LEVELS.indexOf(String(params.level)) >= LOG_LEVELS.indexOf(logLevel))
          this.#notice("log", params);
      },
    };
    const onProgress = wantsProgress ? (progress: JsonObject) => this.#notice("progress", progress) : undefined;
    this.settled = run({ signal: this.#stop, client, onProgress }).then(
      (result) => this.#add({ kind: "result", result }),
      (error) => this.#add({ kind: "error", error }),
    );
  }

  get isCancelled(): boolean {
    return this.#stop.aborted;
  }

  readonly cancel: () => void = this.#stop.abort;

  /** Waits for the next event and leaves it in the queue. If `signal` fires meanwhile, the request is cancelled. */
  async peek(signal: Signal): Promise<PendingEvent> {
    if (signal.aborted) this.cancel();
    if (this.#events.length === 0) {
      signal.addEventListener("abort", this.cancel);
      await new Promise<void>((wake) => {
        this.#wake = wake;
      });
      signal.removeEventListener("abort", this.cancel);
    }
    return (
      this.#events[0] ?? { kind: "error", error: new ToolrackError("conflict", "Another request took the answer.") }
    );
  }

  async next(signal: Signal): Promise<PendingEvent> {
    this.isTakenUp = true;
    const event = await this.peek(signal);
    this.#events.shift();
    return event;
  }

  #notice(kind: "progress" | "log", params: JsonObject): void {
    if (this.#events.length < MAX_UNREAD_NOTICES) this.#add({ kind, params });
  }

  #add(event: PendingEvent): void {
    this.#events.push(event);
    this.#wake?.();
  }
}
