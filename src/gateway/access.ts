import type { Config } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";
import { grantOfAgent } from "../policy/agents.ts";
import { type Caller, callerOf, type Grant } from "../policy/decide.ts";
import { grantOfKey, keptToServers } from "../policy/keys.ts";
import type { Access } from "../rack/access.ts";
import { traceContextIn } from "../telemetry/context.ts";
import { holdCall } from "./approvals/hold.ts";
import type { Gateway, RequestContext } from "./context.ts";
import type { Identity } from "./identity.ts";
import { type Narrowing, narrowingOf } from "./narrowing.ts";
import { type Door, recordCall, recordSending } from "./record.ts";

export type GatewayAccess = Access & Required<Pick<Access, "admit" | "record">>;

/** The key is looked up anew for each decision, so revoking it or changing it holds at once, in open sessions too. */
export function requestAccess(gateway: Gateway, c: RequestContext, door: Door): GatewayAccess {
  const identity = c.get("identity");
  const narrowing = narrowingOf(c);
  const origin = { identity, door, mode: narrowing.mode, agent: narrowing.agent };
  const current = (): Identity => {
    const now = gateway.keys.current(identity.id);
    if (now && (now.role !== "admin" || now === identity)) return now;
    throw new ToolrackError("unauthorized", "The key has been revoked or has expired.");
  };
  return {
    caller: () => callerFor(current(), gateway.fleet.config, narrowing),
    shelf: gateway.store.outputs.shelfOf(identity.id),
    admit: () => gateway.admission.enterCall(current()),
    arrival: { door, keyName: identity.name, traceContext: traceContextIn(c.env.incoming.headers) },
    approve: gateway.isUnattended ? undefined : (call, signal) => holdCall(gateway, { door, current }, call, signal),
    sending: (call) => recordSending(gateway, origin, call),
    record: (call) => recordCall(gateway, origin, call),
  };
}

const grants = new WeakMap<Identity, { config: Config; grant: Grant }>();

function callerFor(identity: Identity, config: Config, { mode, agent, servers }: Narrowing): Caller {
  const narrowed = (grant: Grant): Grant => (servers ? keptToServers(grant, servers) : grant);
  if (identity.role === "admin") return callerOf(narrowed(grantOfAgent(config, agent)), mode, identity.id);
  if (agent !== undefined && agent !== identity.permissions.agent) {
    throw new ToolrackError("forbidden", `Key ${identity.name} cannot act as another agent: the key says who calls.`);
  }
  let known = grants.get(identity);
  if (known?.config !== config) {
    known = { config, grant: grantOfKey(`key ${identity.name}`, identity.permissions, config) };
    grants.set(identity, known);
  }
  return callerOf(narrowed(known.grant), mode, identity.id);
}
