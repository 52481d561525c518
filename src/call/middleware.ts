/** The stage that runs the user's own steps. They come after the grant and before the rules, so they cannot widen policy. */

import { pathToFileURL } from "node:url";
import { asSent } from "../catalog/json-arguments.ts";
import type { Config, Mode } from "../config/model.ts";
import { messageOf, ToolrackError } from "../errors/index.ts";
import { isObject, type JsonObject, nestsDeeperThan } from "../json/value.ts";
import { createRedactor } from "../log/redact.ts";
import { MAX_MESSAGE_DEPTH } from "../upstream/lines.ts";
import { waitFor } from "../upstream/wait.ts";
import { type Call, type CallKind, type CallResult, idOf, type Next, serverNameOf } from "./call.ts";
import { withoutCredentials } from "./shape.ts";

export interface MiddlewareCall {
  readonly kind: CallKind;
  /** `server:tool`; `server:resources/read` and the like; or a fixed tool's name. */
  readonly tool: string;
  /** Absent for a fixed tool. */
  readonly server: string | undefined;
  /** Frozen throughout. Give changed ones to `next`. */
  readonly args: Readonly<Record<string, unknown>>;
  readonly principal: {
    /** `agent review`, `key ci` or `the operator`. */
    readonly name: string;
    readonly agent: string | undefined;
    /** The id of the caller's key, at a gateway. */
    readonly keyId: string | undefined;
  };
  readonly mode: Mode;
  /** Fires when the caller gives up, the rack closes, or the call has been answered. */
  readonly signal: AbortSignal;
}

/** Runs the rest of the call, once. */
export type MiddlewareNext = (changes?: { readonly args?: Readonly<Record<string, unknown>> }) => Promise<CallResult>;

export type Middleware = (call: MiddlewareCall, next: MiddlewareNext) => CallResult | Promise<CallResult>;

/** The list that a result of each request must have. Other requests' results only have to be objects. */
const RESULT_LISTS: Readonly<Record<string, string>> = {
  "tools/call": "content",
  "resources/read": "contents",
  "resources/list": "resources",
  "resources/templates/list": "resourceTemplates",
  "prompts/get": "messages",
  "prompts/list": "prompts",
};

export function middleware(call: Call, next: Next): Promise<JsonObject> {
  const { config, middleware: added } = call.runtime;
  return config.middleware.length === 0 && added.length === 0 ? next(call) : runChain(call, next);
}

async function runChain(call: Call, rest: Next): Promise<JsonObject> {
  const { runtime, options } = call;
  const chain = [...(await loadMiddleware(runtime.config)), ...runtime.middleware];
  const stop = new AbortController();
  const giveUp = (): void => stop.abort();
  for (const signal of [options.signal, runtime.closing]) signal?.addEventListener("abort", giveUp);
  if (options.signal?.aborted || runtime.closing.aborted) giveUp();
  call.options = { ...options, signal: stop.signal };

  const facts = factsOf(call, stop.signal);
  /** What the pipeline or an inner middleware threw, which an outer one passes on and is not blamed for. */
  const passedOn = new WeakSet<object>();
  let inner: Promise<JsonObject> | undefined;
  const failure = (cause: string): ToolrackError => {
    const fate = call.isAllowed ? "The tool may have run; it was not called again." : "Nothing was called.";
    return new ToolrackError(
      "middleware_failed",
      `${facts.tool}: middleware ${runtime.redact(cause).replace(/\.?$/, ".")} ${fate}`,
    );
  };

  async function runFrom(index: number, given: unknown): Promise<JsonObject> {
    const step = chain[index];
    const args = frozenCopy(given, facts.tool);
    if (stop.signal.aborted) throw new ToolrackError("aborted", "aborted before it was sent");
    if (!step) {
      Object.assign(call, { args, hasWaited: true });
      inner = rest(call);
      return withoutCredentials(call, await inner);
    }
    let mayGoOn = true;
    const next: MiddlewareNext = (changes) => {
      const misuse = mayGoOn ? whyNoChanges(changes) : "called next() again, and a call is never sent twice";
      const going = misuse ? Promise.reject(failure(misuse)) : runFrom(index + 1, changes?.args ?? args);
      mayGoOn = false;
      going.catch((error) => passedOn.add(Object(error)));
      return going;
    };
    let result: unknown;
    try {
      result = await step(Object.freeze({ ...facts, args }), next);
    } catch (error) {
      if (passedOn.has(Object(error))) throw error;
      runtime.log.warn({ tool: facts.tool, cause: (error as Error)?.stack ?? String(error) }, "middleware threw");
      throw failure(`failed: ${messageOf(error)}`);
    } finally {
      mayGoOn = false;
    }
    const fault = whyNoResult(call, result);
    if (fault) throw failure(fault);
    return result as JsonObject;
  }

  try {
    const result = await waitFor(runFrom(0, call.args), { signal: stop.signal });
    call.isAllowed = true;
    return result;
  } catch (error) {
    // The rest of the pipeline ends at the same signal, and knows whether the tool may have run.
    if (stop.signal.aborted) await inner;
    if (stop.signal.aborted) runtime.requireOpen();
    throw error;
  } finally {
    // What middleware began and did not wait for must not run on after the call's record.
    giveUp();
    for (const signal of [options.signal, runtime.closing]) signal?.removeEventListener("abort", giveUp);
  }
}

function factsOf(
  { target, principal: { grant, mode, instanceScope } }: Call,
  signal: AbortSignal,
): Omit<MiddlewareCall, "args"> {
  const principal = Object.freeze({ name: grant.name, agent: grant.agent, keyId: instanceScope });
  const kind = target.kind === "name" ? "tool" : target.kind;
  return { kind, tool: idOf(target), server: serverNameOf(target), principal, mode, signal };
}

function frozenCopy(args: unknown, tool: string): JsonObject {
  const freeze = <Value>(value: Value): Value => {
    if (typeof value === "object" && value !== null)
      for (const member of Object.values(Object.freeze(value))) freeze(member);
    return value;
  };
  try {
    return freeze(asSent(args).sent);
  } catch (error) {
    const code = error instanceof ToolrackError ? error.code : "invalid_arguments";
    throw new ToolrackError(code, `${tool}: ${messageOf(error).replace(/\.?$/, ".")} Nothing was called.`);
  }
}

/** `next({ path })` in place of `next({ args: { path } })` would send the arguments that it meant to replace. */
function whyNoChanges(changes: unknown): string | undefined {
  if (changes === undefined || (isObject(changes) && Object.keys(changes).every((name) => name === "args")))
    return undefined;
  return "gave next() something other than { args }";
}

function whyNoResult({ target }: Call, result: unknown): string | undefined {
  if (!isObject(result)) return "returned no result. Return what next() gives, or a result of its own";
  if (nestsDeeperThan(result, MAX_MESSAGE_DEPTH)) return "returned a result that nests too deep, or holds itself";
  const list = RESULT_LISTS["method" in target ? target.method : "tools/call"];
  const isWhole = list === undefined || Array.isArray(result[list]) || result.resultType === "input_required";
  return isWhole ? undefined : `returned a result with no "${list}" list`;
}

const loaded = new WeakMap<Config, Promise<Middleware[]>>();

/** The default export of each file that the config names. A file is read again once it has changed. */
export function loadMiddleware(config: Config): Promise<Middleware[]> {
  const loading = loaded.get(config) ?? importAll(config);
  loaded.set(config, loading);
  return loading;
}

async function importAll({ middleware: files, fileStamps, placeOf, secrets }: Config): Promise<Middleware[]> {
  const found: Middleware[] = [];
  for (const [index, file] of files.entries()) {
    const address = `${pathToFileURL(file).href}?${new URLSearchParams({ stamp: fileStamps?.get(file) ?? "" })}`;
    try {
      const { default: step } = await import(/* @vite-ignore */ address);
      if (typeof step !== "function") throw new Error("its default export is no function");
      found.push(step);
    } catch (error) {
      const cause = createRedactor(secrets)(messageOf(error));
      throw new ToolrackError(
        "middleware_failed",
        `${placeOf(["middleware", index])}: ${file} cannot be loaded: ${cause}`,
      );
    }
  }
  return found;
}
