/** What a server may ask of, and tell, the MCP client behind a request. */

import { isObject, type JsonObject } from "../json/value.ts";

export interface Question {
  readonly method: string;
  readonly params?: JsonObject | undefined;
}

export interface Round {
  readonly inputResponses?: unknown;
  readonly requestState?: unknown;
}

export interface ClientChannel {
  readonly capabilities: JsonObject;
  /** The least severe log message that the client wants. Without it, it wants none. */
  readonly logLevel: string | undefined;
  /** Present where the client answers `input_required` itself, so that such a result goes back to it. */
  readonly round: Round | undefined;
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

export function isQuestion(method: string): boolean {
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
