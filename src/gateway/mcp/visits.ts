/** An older server's URL elicitation, for a client of revision 2026-07-28, which has no error -32042 and no ids. */

import { EventEmitter } from "node:events";
import { errorResult } from "../../call/fixed-tools.ts";
import { ToolrackError } from "../../errors/index.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import type { Question } from "../../upstream/callers.ts";
import { isVisit, type Visit, visitsRequiredBy } from "../../upstream/url-elicitation.ts";
import { waitFor } from "../../upstream/wait.ts";
import type { Exchange } from "./exchange.ts";

/** Half of what the SDK's clients wait for an answer. */
const VISIT_WAIT_SECONDS = 30;

const ended = new EventEmitter().setMaxListeners(0);
const eventOf = (elicitationId: string): string => `visit ${elicitationId}`;

/** It only makes a waiting request try again, so an id that two servers happen to share does no harm. */
export function announceVisited(elicitationId: string): void {
  ended.emit(eventOf(elicitationId));
}

export function inNewerForm(question: Question): Question {
  if (!isVisit(question.params)) return question;
  const { elicitationId, ...params } = question.params;
  return { method: question.method, params };
}

/**
 * Turns the error into `input_required`. `asked` are the ids of an earlier round, which this request answers.
 * The server did not run a request that it answered so, and expects it again.
 */
export async function withVisits(
  exchange: Exchange,
  asked: readonly string[] | undefined,
  attempt: () => Promise<JsonObject>,
  seal: (ids: string[]) => string,
): Promise<JsonObject> {
  const { method, params, signal } = exchange;
  if (asked?.some((_, index) => !isAccepted(params.inputResponses, index))) {
    const refusal = new ToolrackError(
      "server_error",
      "The user did not agree to open the web page that the server needs. Nothing was called.",
    );
    if (method === "tools/call") return errorResult(refusal);
    throw refusal;
  }
  try {
    return await (asked ? onceVisited(asked, attempt, signal) : attempt());
  } catch (error) {
    const visits = visitsRequiredBy(error);
    if (!visits) throw error;
    const questions = visits.map((visit, index) => [keyOf(index), questionFor(visit)]);
    const requestState = seal(visits.map(({ elicitationId }) => String(elicitationId)));
    return { resultType: "input_required", inputRequests: Object.fromEntries(questions), requestState };
  }
}

/** A client comes back when the user agrees, which may be before the user has finished, so the server's word is awaited. */
async function onceVisited(
  ids: readonly string[],
  attempt: () => Promise<JsonObject>,
  signal: AbortSignal,
): Promise<JsonObject> {
  const open = new Set(ids);
  let wake = (): void => {};
  const listeners = [...open].map((id) => {
    const listener = (): void => void (open.delete(id) && open.size === 0 && wake());
    ended.on(eventOf(id), listener);
    return () => ended.off(eventOf(id), listener);
  });
  const allEnded = new Promise<void>((resolve) => {
    wake = resolve;
  });
  try {
    return await attempt();
  } catch (error) {
    if (!visitsRequiredBy(error)) throw error;
    await waitFor(allEnded, { signal, timeoutSeconds: VISIT_WAIT_SECONDS }).catch(() => Promise.reject(error));
    return await attempt();
  } finally {
    for (const stop of listeners) stop();
  }
}

const keyOf = (index: number): string => `visit${index + 1}`;

function questionFor(params: Visit): Question {
  return inNewerForm({ method: "elicitation/create", params });
}

function isAccepted(responses: unknown, index: number): boolean {
  const response = isObject(responses) && responses[keyOf(index)];
  return isObject(response) && response.action === "accept";
}
