/** What a call would meet, and where the config says so. Nothing is called. */

import type { Entry } from "../catalog/catalog.ts";
import type { ToolDefinition } from "../catalog/definition.ts";
import { overrideNamed } from "../catalog/overrides.ts";
import type { ErrorCode } from "../errors/index.ts";
import { ToolrackError } from "../errors/index.ts";
import { lockfilePath } from "../lock/file.ts";
import { withMatches } from "../patterns/pattern.ts";
import type { Principal, Source } from "../policy/grant.ts";
import {
  hasPlanSandbox,
  LOCKFILE_SOURCE,
  READ_METHODS,
  sourceOfGrant,
  subjectOf,
  withRulesFor,
} from "../policy/policy.ts";
import type { ResourceOrPromptTarget, Target } from "./call.ts";
import { idOf } from "./call.ts";
import type { ToolName } from "./resolve.ts";
import { lookUp, lookupOf } from "./resolve.ts";
import type { Runtime } from "./runtime.ts";
import { longTurnOf, verdictOn, whyNotAuthorized } from "./verdict.ts";

export interface Explanation {
  readonly tool: string;
  /** `depends` where no arguments were given and a rule's condition would look at them. */
  readonly decision: "allow" | "deny" | "ask" | "depends";
  readonly code?: ErrorCode;
  readonly reason: string;
  /** `FILE:LINE:COLUMN`, and the setting there. */
  readonly decided_by: string;
  /** Why the tool itself could not be looked at, so that only the policy was. */
  readonly caveat?: string;
}

export async function explain(
  runtime: Runtime,
  principal: Principal,
  tool: ToolName,
  args: unknown,
): Promise<Explanation> {
  const call = lookupOf(runtime, { principal: () => principal }, tool);
  const { wanted } = call;
  const explained = (entry: Entry, reading?: ResourceOrPromptTarget): Promise<Explanation> =>
    withMatches(principal.outputScope, () => explainFor(runtime, principal, entry, args, reading), longTurnOf);
  const kind = (["resource", "prompt"] as const).find((one) => READ_METHODS[one] === wanted.name);
  if (kind && wanted.server !== undefined) {
    const target = { kind, server: wanted.server, method: wanted.name };
    await lookUp({ ...call, target });
    return explained({ id: idOf(target), server: target.server, allowedInPlan: true, definition: ANY_TOOL }, target);
  }
  try {
    await lookUp(call);
    return explained((call.target as Extract<Target, { kind: "tool" }>).entry);
  } catch (error) {
    const server = runtime.config.servers.get(wanted.server ?? "");
    if (!(error instanceof ToolrackError) || !server?.enabled || error.code === "unknown_tool") throw error;
    const fixed = overrideNamed(server, wanted.name)?.args;
    const explanation = await explained({ ...subjectOf(server, wanted.name), definition: ANY_TOOL, fixed });
    return error.code === "server_unavailable" ? { ...explanation, caveat: error.message } : explanation;
  }
}

const ANY_TOOL: ToolDefinition = { name: "", inputSchema: { type: "object" } };

export function explainFor(
  runtime: Runtime,
  principal: Principal,
  tool: Entry,
  args?: unknown,
  reading?: ResourceOrPromptTarget,
): Explanation {
  const { config } = runtime;
  const { grant, mode } = principal;
  const says = (decision: Explanation["decision"], reason: string, source: Source, code?: ErrorCode): Explanation => ({
    tool: tool.id,
    decision,
    ...(code && { code }),
    reason,
    decided_by:
      typeof source !== "string"
        ? config.placeOf(source)
        : (source === LOCKFILE_SOURCE && lockfilePath(config)) || source,
  });

  const target = reading ?? {
    kind: "tool",
    entry: args === undefined ? { ...tool, definition: ANY_TOOL, original: undefined } : tool,
  };
  const { rules } = reading ? withRulesFor(principal, reading.server, reading.kind).grant : grant;
  const conditional = rules.find(
    ({ tools, when }) => when !== undefined && tools.matchAnySpelling(tool.id) !== undefined,
  );
  if (args === undefined && conditional && !whyNotAuthorized(runtime, principal, target)) {
    const { index, effect, reason } = conditional;
    const text = `rule ${index + 1} may ${effect} a call to ${tool.id}, by its condition${reason ? `: ${reason}` : ""}`;
    return says("depends", text, ["rules", index]);
  }
  const { objection } = verdictOn(runtime, principal, target, args ?? {});
  if (objection) {
    return says(
      objection.effect,
      objection.reason,
      objection.source,
      objection.effect === "deny" ? objection.code : undefined,
    );
  }

  const allowed = `${grant.name} may call ${tool.id} in ${mode} mode`;
  const server = config.servers.get(tool.server);
  if (mode === "act" || !server || reading) return says("allow", allowed, sourceOfGrant(grant, tool));
  if (!hasPlanSandbox(server))
    return says("allow", allowed, ["servers", tool.server, server.readOnly ? "read_only" : "plan_tools"]);
  const confined = `${allowed}, in a sandbox where it can write nothing and has no network`;
  return says("allow", confined, ["servers", tool.server, "plan_sandbox"]);
}
