import { randomUUID } from "node:crypto";
import { type JSONRPCMessage, ProtocolError } from "@modelcontextprotocol/server";
import type { JsonObject } from "../../json/value.ts";
import type { Question } from "../../upstream/client-channel.ts";
import { waitFor } from "../../upstream/wait.ts";
import type { McpCaller } from "./caller.ts";
import { type Tell, Watch } from "./watch.ts";

/** What the older revisions remember of a client between its requests. */
export class Session {
  capabilities: JsonObject = {};
  logLevel = "debug";
  /** Where notifications go that belong to no request. */
  tell: Tell | undefined;

  readonly #questions = new Map<unknown, (answer: JSONRPCMessage) => void>();
  #watch: Watch | undefined;

  /** Made when first needed, since most sessions only list and call. */
  watch(caller: McpCaller): Watch {
    this.#watch ??= new Watch(caller, (method, params) => this.tell?.(method, params));
    return this.#watch;
  }

  review(): void {
    this.#watch?.review();
  }

  /** The answer may come over another HTTP request than the question went, so the SDK cannot pair them. */
  async ask(
    { method, params }: Question,
    signal: AbortSignal,
    send: (message: JSONRPCMessage) => Promise<void>,
  ): Promise<JsonObject> {
    const id = randomUUID();
    const answered = new Promise<JSONRPCMessage>((resolve) => this.#questions.set(id, resolve));
    try {
      // The older revisions want an id on a URL elicitation, and the newer has none.
      await send({
        jsonrpc: "2.0",
        id,
        method,
        params: params?.mode === "url" ? { elicitationId: id, ...params } : params,
      });
      const answer = await waitFor(answered, { signal });
      if ("error" in answer) throw new ProtocolError(answer.error.code, answer.error.message);
      return (answer as JsonObject).result as JsonObject;
    } finally {
      this.#questions.delete(id);
      if (signal.aborted)
        send({ jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: id } }).catch(() => {});
    }
  }

  /** Takes the message if it answers a question of this session. */
  take(message: JSONRPCMessage): boolean {
    const resolve = "method" in message ? undefined : this.#questions.get(message.id);
    resolve?.(message);
    return resolve !== undefined;
  }

  close(): void {
    this.#watch?.close();
  }
}
