/** The library: a rack, and each caller's view of it. */

import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { CallEnvironment } from "../call/call.ts";
import { instructionsFor } from "../call/instructions.ts";
import { list, PATIENCE_SECONDS, readPage, search } from "../call/listing.ts";
import { loadMiddleware, type Middleware } from "../call/middleware.ts";
import { callTool } from "../call/pipeline.ts";
import { type CallSummary, rowOf } from "../call/record.ts";
import { describeTool } from "../call/resolve.ts";
import { Runtime } from "../call/runtime.ts";
import { toolOf } from "../catalog/catalog.ts";
import { homeLogger } from "../config/home-log.ts";
import type { Config } from "../config/model.ts";
import { checkGlobs, checkLimit, checkMode, checkName, checkOptions, checkTimeout } from "../config/options.ts";
import { messageOf, ToolrackError } from "../errors/index.ts";
import { loadSnapshot } from "../lock/snapshot.ts";
import type { Logger } from "../log/logger.ts";
import { fileOutputs } from "../outputs/store.ts";
import { exposureOf, grantOfAgent, keptToTools, type Principal, principalOf } from "../policy/grant.ts";
import { BUILTIN, type BuiltinTool } from "../servers/function-tools.ts";
import type { RegistryOptions } from "../servers/registry.ts";
import type { Secrets } from "../servers/secrets.ts";
import { type ClientChannel, FORMS } from "../upstream/callers.ts";
import type { ServerStatus } from "../upstream/status.ts";
import { waitFor } from "../upstream/wait.ts";
import { viewApprovals } from "./approvals.ts";
import type {
  CallOptions,
  CallRecord,
  ElicitRequest,
  OnApproval,
  Rack,
  RackEvents,
  RackOptions,
  View,
  ViewOptions,
} from "./types.ts";

export async function openRack(options: RackOptions = {}): Promise<Rack> {
  checkOptions("openRack", options, ["config", "logger", "start", "elicitation", "onApproval", "stubs"]);
  const { elicitation, onApproval, stubs } = options;
  const config = await loadSnapshot(options.config);
  await loadMiddleware(config);
  const rack = new LocalRack(config, options.logger ?? homeLogger(), { elicits: elicitation, onApproval, stubs });
  for (const warning of config.warnings) rack.runtime.log.warn({ warning }, "the config may not mean this");
  if (options.start !== "on-demand") {
    await waitFor(rack.runtime.servers.startAll(), { timeoutSeconds: PATIENCE_SECONDS }).catch(() => {});
  }
  return rack;
}

export class LocalRack extends EventEmitter<RackEvents> implements Rack {
  readonly runtime: Runtime;
  readonly #onApproval: OnApproval | undefined;

  constructor(
    config: Config,
    logger: Logger,
    { onApproval, ...options }: RegistryOptions & Pick<RackOptions, "onApproval"> = {},
  ) {
    super();
    this.#onApproval = onApproval;
    this.runtime = new Runtime(config, logger, options);
    this.runtime.servers.on("server", (status) => this.#notify("server", status));
    this.runtime.servers.on("tools", ({ server }) => this.#notify("tools", { server }));
  }

  view(options: ViewOptions = {}): View {
    checkOptions("view", options, ["agent", "mode", "tools"]);
    const { runtime } = this;
    const whole = grantOfAgent(runtime.config, options.agent);
    const grant = options.tools === undefined ? whole : keptToTools(whole, checkGlobs(options.tools, runtime.config));
    const questionScope = randomUUID();
    let principal = principalOf(grant, checkMode(options.mode ?? "act"), questionScope);
    const environment: CallEnvironment = {
      principal: () => principal,
      outputs: fileOutputs,
      approvals: this.#onApproval && viewApprovals(runtime, this.#onApproval),
      record: (call) => this.#announce(principal, call),
    };

    return {
      get mode() {
        return principal.mode;
      },
      setMode(mode) {
        principal = principalOf(grant, checkMode(mode), questionScope);
        return principal.mode;
      },
      exposure: async () => exposureOf(runtime.config, grant),
      async list({ server, wait = true } = {}) {
        const { entries } = await list(runtime, environment, { server, patienceSeconds: wait ? undefined : 0 });
        return entries.map(toolOf);
      },
      instructions: ({ server, wait = true } = {}) =>
        instructionsFor(runtime, environment, { server, patienceSeconds: wait ? undefined : 0 }),
      search: async (query, { limit, server } = {}) =>
        (await search(runtime, environment, query, { limit, server })).map(toolOf),
      describe: async (tool) => toolOf(await describeTool(runtime, environment, checkName(tool))),
      output: (id, page = {}) => readPage(runtime, environment, id, page),
      async call(tool, args = {}, { signal, onProgress, onElicit, timeoutSeconds, maxOutputChars } = {}) {
        checkTimeout(timeoutSeconds);
        checkLimit("maxOutputChars", maxOutputChars, 0);
        const client = onElicit && answeringForms(onElicit, runtime.secrets);
        return callTool(runtime, environment, checkName(tool), args, {
          signal,
          onProgress,
          client,
          timeoutSeconds,
          maxOutputChars,
        });
      },
    };
  }

  use(middleware: Middleware): () => void {
    if (typeof middleware !== "function")
      throw new ToolrackError("usage", "use takes a function: (call, next) => result.");
    const { runtime } = this;
    runtime.requireOpen();
    // A function of its own, so that removing it leaves another use of the same middleware.
    const added: Middleware = (call, next) => middleware(call, next);
    runtime.middleware = [...runtime.middleware, added];
    return () => {
      runtime.middleware = runtime.middleware.filter((other) => other !== added);
    };
  }

  register<Args>(tool: BuiltinTool<Args>): () => void {
    this.runtime.requireOpen();
    return this.runtime.servers.functionsOf(BUILTIN).add(tool as BuiltinTool);
  }

  status(): ServerStatus[] {
    return this.runtime.servers.status();
  }

  close(): Promise<void> {
    return this.runtime.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  #announce({ grant, mode }: Principal, call: CallSummary): void {
    if (this.listenerCount("call") === 0) return;
    const row = rowOf(this.runtime, { keyId: "", keyName: "", agent: grant.agent, door: "library", mode }, call);
    const record: CallRecord = Object.freeze({
      time: new Date(row.time).toISOString(),
      agent: row.agent ?? null,
      door: row.door,
      mode: row.mode,
      server: row.server ?? null,
      tool: row.tool,
      decision: row.decision,
      outcome: row.outcome,
      reason: row.reason ?? null,
      duration_ms: row.durationMs,
      argument_bytes: row.argumentBytes,
      result_bytes: row.resultBytes,
      arguments: row.arguments ?? null,
    });
    this.#notify("call", record);
  }

  /** A listener that throws must neither hide the result of a tool that has run, nor keep it from the next listener. */
  #notify<Event extends keyof RackEvents>(event: Event, ...details: RackEvents[Event]): void {
    const warn = (error: unknown): void =>
      this.runtime.log.warn({ cause: messageOf(error) }, `a ${event} listener threw`);
    for (const listener of (this as EventEmitter).rawListeners(event))
      (async () => listener.apply(this, details))().catch(warn);
  }
}

/** Lets the host answer a server's forms. A field that an accepted form leaves out gets its default. */
function answeringForms(onElicit: NonNullable<CallOptions["onElicit"]>, secrets: Secrets): ClientChannel {
  return {
    capabilities: FORMS,
    logLevel: undefined,
    inputReply: undefined,
    log: () => {},
    async ask({ params = {} }, signal) {
      const request = params as ElicitRequest;
      const answer = await onElicit(secrets.inQuestion(request), { signal });
      if (answer.action !== "accept") return { action: answer.action };
      const defaults = Object.entries(request.requestedSchema.properties).map(([name, field]) => [name, field.default]);
      const values = [...defaults, ...Object.entries(answer.content ?? {})];
      return { ...answer, content: Object.fromEntries(values.filter(([, value]) => value !== undefined)) };
    },
  };
}
