import { Globs } from "../config/glob.ts";
import type { AuditConfig, Mode } from "../config/model.ts";
import { jsonOf } from "../json/memo.ts";
import type { CallRecord } from "../rack/access.ts";
import type { AuditRow } from "../store/audit.ts";
import { NOT_ENDED } from "./audit/lasting.ts";
import type { Gateway } from "./context.ts";
import type { Identity } from "./identity.ts";
import { hideSecrets } from "./keys/secret.ts";

export type Door = "rest" | "mcp" | "llm";

export interface Origin {
  readonly identity: Identity;
  readonly door: Door;
  readonly mode: Mode;
  readonly agent?: string | undefined;
}

const keptArguments = new WeakMap<AuditConfig, Globs>();

export function recordCall(gateway: Gateway, origin: Origin, call: CallRecord): void {
  const { audit, counts, fleet } = gateway;
  const server = call.server !== undefined && (call.isKnown || fleet.pools.has(call.server)) ? call.server : "";
  counts.add(
    server,
    call.isKnown ? nameOf(call) : "",
    call.outcome,
    call.isAllowed ? call.durationMs / 1000 : undefined,
  );
  audit.add(rowOf(gateway, origin, call, call.id === undefined ? undefined : audit.lasting.end(call.id)));
}

/** The row is made only if the call lasts. */
export function recordSending(gateway: Gateway, origin: Origin, call: CallRecord): void {
  if (call.id === undefined) return;
  const { audit } = gateway;
  audit.lasting.begin(call.id, () => audit.add(rowOf(gateway, origin, { ...call, reason: NOT_ENDED })));
}

function nameOf({ server, tool }: CallRecord): string {
  return server === undefined ? tool : tool.slice(server.length + 1);
}

function rowOf(
  { fleet }: Gateway,
  { identity, door, mode, agent }: Origin,
  call: CallRecord,
  replaces?: AuditRow,
): AuditRow {
  const settings = fleet.config.audit;
  if (!keptArguments.has(settings)) keptArguments.set(settings, new Globs(settings.arguments));
  const redact = (text: string): string => hideSecrets(fleet.redact(text));
  const args = printed(call.args);
  const name = nameOf(call);
  return {
    time: Date.now(),
    keyId: identity.id,
    keyName: identity.name,
    agent: identity.role === "admin" ? agent : identity.permissions.agent,
    door,
    mode: call.mode ?? mode,
    server: call.isKnown ? call.server : call.server && redact(call.server),
    tool: call.isKnown ? name : redact(name),
    decision: call.isAllowed ? "allow" : "deny",
    outcome: call.outcome,
    reason: call.reason && redact(call.reason),
    durationMs: call.durationMs,
    argumentBytes: Buffer.byteLength(args),
    resultBytes: Buffer.byteLength(printed(call.result)),
    arguments: args === "" || keptArguments.get(settings)?.match(call.tool) === undefined ? undefined : redact(args),
    replaces,
  };
}

/** A value too deep to print is refused elsewhere, and its row must still be written. */
function printed(value: unknown): string {
  try {
    return typeof value === "object" && value !== null ? jsonOf(value) : "";
  } catch {
    return "";
  }
}
