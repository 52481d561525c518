/** What a server may ask of, and tell, the MCP client behind a request. */

import type { JSONRPCMessage, JSONRPCRequest } from "@modelcontextprotocol/client";
import { messageOf } from "../errors/index.ts";
import { isObject, type JsonObject } from "../json/value.ts";
import type { Link } from "./link.ts";

export interface Question {
  readonly method: string;
  readonly params?: JsonObject | undefined;
}

export interface InputReply {
  readonly inputResponses?: unknown;
  readonly requestState?: unknown;
}

export interface ClientChannel {
  readonly capabilities: JsonObject;
  /** The least severe log message that the client wants. Without it, it wants none. */
  readonly logLevel: string | undefined;
  /** Present where the client answers `input_required` itself, so that such a result goes back to it. */
  readonly inputReply: InputReply | undefined;
  ask(question: Question, signal: AbortSignal): Promise<JsonObject>;
  log(message: JsonObject): void;
}

export const FORMS = { elicitation: { form: {} } };

/**
 * Declared once to a server of an older revision, for all its callers. Roots are left out: a server that is offered
 * them may keep them, and the filesystem server puts them in place of the folders that the config allows.
 */
export const PASSED_CAPABILITIES = { ...FORMS, sampling: {} };

const CAPABILITY_FOR: ReadonlyMap<string, string> = new Map([
  ["elicitation/create", "elicitation"],
  ["sampling/createMessage", "sampling"],
  ["roots/list", "roots"],
]);

function isQuestion(method: string): boolean {
  return CAPABILITY_FOR.has(method);
}

export function canAnswer({ capabilities }: ClientChannel, { method, params }: Question): boolean {
  const declared = capabilities[CAPABILITY_FOR.get(method) ?? ""];
  return isObject(declared) && (params?.mode !== "url" || "url" in declared);
}

/** A client's other capabilities, such as tasks, need methods that are not passed on. */
export function passedCapabilities(capabilities: unknown): JsonObject {
  const kept: JsonObject = {};
  if (!isObject(capabilities)) return kept;
  for (const name of CAPABILITY_FOR.values()) if (isObject(capabilities[name])) kept[name] = capabilities[name];
  return kept;
}

/** A server may work on after a cancellation, and what it says then is still that caller's. */
const AFTERMATH_MS = 30_000;
const MAX_OPEN_QUESTIONS = 256;

export interface Sender {
  /** Who the request is for. Toolrack's own requests have nobody. */
  readonly questionScope?: string | undefined;
  readonly client?: ClientChannel | undefined;
}

/**
 * Routes a server's questions and log messages to clients. They do not say which call they belong to, so they are
 * passed on only while all the calls under way have one scope.
 */
export class Callers {
  readonly #link: Link;
  readonly #underWay: () => Sender[];
  readonly #abandonedAt = new Map<string, number>();
  readonly #questions = new Map<string, { questionScope: string | undefined; withdraw: AbortController }>();

  constructor(link: Link, underWay: () => Sender[]) {
    this.#link = link;
    this.#underWay = underWay;
  }

  /** Takes the message if it is meant for a client. */
  take(message: JSONRPCMessage): boolean {
    if (!("method" in message)) return false;
    if ("id" in message) {
      if (isQuestion(message.method)) void this.#answer(message);
      return isQuestion(message.method);
    }
    const params = message.params ?? {};
    if (message.method === "notifications/cancelled") this.#questions.get(String(params.requestId))?.withdraw.abort();
    if (message.method !== "notifications/message") return false;
    this.#soleCaller()
      .findLast(({ client }) => client?.logLevel !== undefined)
      ?.client?.log(params);
    return true;
  }

  abandoned({ questionScope }: Sender): void {
    this.#forgetOld();
    if (questionScope !== undefined) this.#abandonedAt.set(questionScope, performance.now());
  }

  /** Withdraws a scope's open questions once it has no call under way. */
  settled({ questionScope }: Sender): void {
    if (this.#questions.size === 0 || this.#underWay().some((other) => other.questionScope === questionScope)) return;
    for (const question of this.#questions.values())
      if (question.questionScope === questionScope) question.withdraw.abort();
  }

  #soleCaller(): Sender[] {
    this.#forgetOld();
    const calls = this.#underWay().filter(({ questionScope }) => questionScope !== undefined);
    const scopes = new Set([...calls.map(({ questionScope }) => questionScope), ...this.#abandonedAt.keys()]);
    return scopes.size === 1 ? calls : [];
  }

  #forgetOld(): void {
    for (const [questionScope, at] of this.#abandonedAt)
      if (performance.now() - at > AFTERMATH_MS) this.#abandonedAt.delete(questionScope);
  }

  async #answer(request: JSONRPCRequest): Promise<void> {
    const outcome = await this.#ask(request).then(
      (result) => ({ result }),
      (error) => ({ error: { code: Number.isInteger(error?.code) ? error.code : -32603, message: messageOf(error) } }),
    );
    await this.#link.send({ jsonrpc: "2.0", id: request.id, ...outcome }).catch(() => {});
  }

  async #ask({ id, method, params }: JSONRPCRequest): Promise<JsonObject> {
    const calls = this.#soleCaller();
    if (calls.length === 0) {
      throw new Error(
        `Toolrack cannot tell which caller ${method} is for, since several share this server. See "isolation".`,
      );
    }
    const { questionScope, client } =
      calls.findLast((call) => call.client && canAnswer(call.client, { method, params })) ?? {};
    if (!client) throw Object.assign(new Error(`The caller does not support ${method}.`), { code: -32601 });
    if (this.#questions.size >= MAX_OPEN_QUESTIONS) throw new Error(`${MAX_OPEN_QUESTIONS} requests are unanswered.`);
    const withdraw = new AbortController();
    this.#questions.set(String(id), { questionScope, withdraw });
    return client.ask({ method, params }, withdraw.signal).finally(() => this.#questions.delete(String(id)));
  }
}
