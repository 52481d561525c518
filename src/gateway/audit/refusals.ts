/** Rows for the requests that are turned away before the pipeline, which records all the others. */

import type { CallSummary } from "../../call/record.ts";
import { readName } from "../../call/resolve.ts";
import { toolId } from "../../catalog/definition.ts";
import { openSpan, traceContextIn } from "../../telemetry/spans.ts";
import { LIMITS } from "../admission.ts";
import type { Gateway, Identity, RequestContext } from "../context.ts";
import { originOf, recordCall } from "../environment.ts";
import { asCoded } from "../http/messages.ts";

const MINUTE_MS = 60_000;
const NO_KEY: Identity = { id: "-", name: "-", role: "agent", permissions: {} };
const ENTRY_POINTS: readonly (readonly [RegExp, string])[] = [
  [/^\/mcp-rest\//, "rest"],
  [/^\/mcp(\/|$)/, "mcp"],
  [/^(\/v1)?\/(chat|responses|embeddings|messages|models)(\/|$)/, "llm"],
];

export class Refusals {
  readonly #gateway: Gateway;
  #minute = { endsAt: 0, rows: 0 };
  #passedOver = 0;

  constructor(gateway: Gateway) {
    this.#gateway = gateway;
  }

  record(c: RequestContext, error: unknown): void {
    const entryPoint = ENTRY_POINTS.find(([path]) => path.test(c.req.path))?.[1];
    const { code, message } = asCoded(error);
    if (!entryPoint || c.get("isInPipeline") || code === "aborted") return;
    const named = c.get("toolName");
    // A dead server refuses a call, but a list that it fails was refused nothing.
    if (code === "server_unavailable" && named === undefined) return;
    const identity: Identity | undefined = c.get("identity");
    const note = identity ? "" : this.#takeKeylessRow();
    if (note === undefined) {
      this.#gateway.counts.add("", "", code);
      return;
    }

    const { server, name = "" } =
      named === undefined ? { server: undefined } : readName(this.#gateway.runtime.servers, named);
    const isPlan = c.req.header("x-toolrack-mode")?.toLowerCase() === "plan" || identity?.permissions.mode === "plan";
    const mode = isPlan || code === "plan_mode" ? "plan" : "act";
    const refusal: CallSummary = {
      tool: server === undefined ? name : toolId(server, name),
      server,
      isKnown: false,
      mode: undefined,
      isAllowed: code === "server_unavailable",
      outcome: code,
      reason: message + note,
      durationMs: 0,
      args: undefined,
      result: undefined,
    };
    recordCall(this.#gateway, originOf(identity ?? NO_KEY, entryPoint, { mode }), refusal);
    const method = c.req.path === "/mcp-rest/tools/call" ? "tools/call" : undefined;
    const arrival = { door: entryPoint, keyName: identity?.name, traceContext: traceContextIn(c.env.incoming.headers) };
    void Promise.resolve(openSpan(method, arrival)).then((span) => span.end(refusal));
  }

  /** Anyone can send these, so they share a few rows a minute. Returns what to add to the reason, if there is a row. */
  #takeKeylessRow(): string | undefined {
    const now = performance.now();
    if (now >= this.#minute.endsAt) this.#minute = { endsAt: now + MINUTE_MS, rows: 0 };
    if (++this.#minute.rows > LIMITS.keylessRowsPerMinute) {
      this.#passedOver += 1;
      return undefined;
    }
    const passedOver = this.#passedOver;
    this.#passedOver = 0;
    return passedOver === 0 ? "" : ` Earlier requests with no valid key that have no row: ${passedOver}.`;
  }
}
