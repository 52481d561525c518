import { messageOf, ToolrackError } from "../errors/index.ts";
import { isObject, type JsonObject, nestsDeeperThan } from "../json/value.ts";
import { canAnswer, type Question } from "./callers.ts";
import { MAX_MESSAGE_DEPTH } from "./lines.ts";
import { NotDelivered } from "./link.ts";
import { paramHeaders } from "./param-headers.ts";
import type { RequestOptions } from "./requests.ts";
import type { Supervisor } from "./supervisor.ts";
import { waitFor } from "./wait.ts";

const MAX_INPUT_REQUESTS = 10;

export function unavailable(server: Supervisor, cause = server.status.error ?? `it is ${server.state}`): ToolrackError {
  return new ToolrackError("server_unavailable", `server ${server.config.name} is unavailable: ${cause}`);
}

/** Sends at most once, unless the server turned the request away for an expired session, so that it never ran. */
async function send(
  server: Supervisor,
  method: string,
  params: JsonObject,
  options: RequestOptions,
  mayRenewSession = true,
): Promise<JsonObject> {
  const { connection } = server;
  if (!connection) throw unavailable(server);
  const began = performance.now();
  try {
    const result = await connection.request(method, params, options);
    if (!nestsDeeperThan(result, MAX_MESSAGE_DEPTH)) return result;
    throw new ToolrackError("too_large", `the answer nests deeper than the limit of ${MAX_MESSAGE_DEPTH}`);
  } catch (error) {
    if (!(error instanceof NotDelivered)) throw error;
    if (!error.sessionExpired || !mayRenewSession) throw unavailable(server, error.message);
  }
  await waitFor(server.settle({ evenDuringBackoff: true }), timeLeft(options, began));
  return send(server, method, params, timeLeft(options, began), false);
}

export function sendToolCall(
  server: Supervisor,
  name: string,
  args: JsonObject,
  options: RequestOptions,
): Promise<JsonObject> {
  const mirrored = server.tools.mirrored.get(name);
  const withHeaders = mirrored ? { ...options, headers: paramHeaders(mirrored, args) } : options;
  return converse(server, "tools/call", { name, arguments: args }, withHeaders);
}

/** Sends a request, and again with the answers while the server says `input_required`, all within one deadline. */
export async function converse(
  server: Supervisor,
  method: string,
  params: JsonObject,
  options: RequestOptions,
): Promise<JsonObject> {
  const began = performance.now();
  const inputReply = server.connection?.isModern ? options.client?.inputReply : undefined;
  let result = await send(server, method, inputReply ? { ...params, ...inputReply } : params, options);
  for (let asked = 1; result.resultType === "input_required" && !inputReply; asked += 1) {
    if (asked === MAX_INPUT_REQUESTS)
      throw new ToolrackError("server_error", `the server asked for input ${MAX_INPUT_REQUESTS} times`);
    const inputResponses = await gather(result.inputRequests, timeLeft(options, began));
    const next = { ...params, inputResponses, requestState: result.requestState };
    result = await send(server, method, next, timeLeft(options, began));
  }
  return result;
}

async function gather(
  inputRequests: unknown,
  { client, ...patience }: RequestOptions,
): Promise<JsonObject | undefined> {
  const questions = Object.entries(inputRequests ?? {}) as [string, Question][];
  if (questions.length === 0) return undefined;
  if (!client || !questions.every(([, question]) => isObject(question) && canAnswer(client, question))) {
    throw new ToolrackError("server_error", "the server asks for input that this caller cannot give");
  }
  const withdraw = new AbortController();
  const answers = questions.map(async ([key, question]) => [key, await client.ask(question, withdraw.signal)]);
  try {
    return Object.fromEntries(await waitFor(Promise.all(answers), patience));
  } catch (error) {
    if (error instanceof ToolrackError) throw error;
    throw new ToolrackError("server_error", `the client did not give the input asked for: ${messageOf(error)}`);
  } finally {
    withdraw.abort();
  }
}

function timeLeft(options: RequestOptions, began: number): RequestOptions {
  const leftMs = options.timeoutSeconds * 1000 - (performance.now() - began);
  return { ...options, timeoutSeconds: Math.max(1, Math.round(leftMs)) / 1000 };
}
