/** What a call would meet, by the pipeline's own steps, and where the config says so. Nothing is called. */

import { checkArguments } from "../catalog/arguments.ts";
import type { Entry } from "../catalog/catalog.ts";
import { asSent } from "../catalog/json-arguments.ts";
import type { Path } from "../config/document.ts";
import type { Config } from "../config/model.ts";
import { type ErrorCode, ToolrackError } from "../errors/index.ts";
import { lockfilePath } from "../lock/file.ts";
import { type Caller, decide, hasPlanSandbox, isLocal, type Subject } from "../policy/decide.ts";
import { alwaysDenies, judge } from "../policy/rules.ts";
import type { Access } from "./access.ts";
import type { Fleet } from "./fleet.ts";
import { awaitServers } from "./lookup.ts";
import { readName, resolve, subjectOf, type ToolName } from "./resolve.ts";
import { screen } from "./screen.ts";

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

export async function explain(fleet: Fleet, access: Access, tool: ToolName, args: unknown): Promise<Explanation> {
  const wanted = readName(fleet, tool);
  await awaitServers(fleet, access, wanted);
  const caller = access.caller();
  try {
    return explainFor(fleet.config, caller, resolve(fleet, caller, wanted), args);
  } catch (error) {
    const server = fleet.config.servers.get(wanted.server ?? "");
    if (!(error instanceof ToolrackError) || !server?.enabled || error.code === "unknown_tool") throw error;
    const explanation = explainFor(fleet.config, caller, subjectOf(server, wanted.name), args);
    return error.code === "server_unavailable" ? { ...explanation, caveat: error.message } : explanation;
  }
}

export function explainFor(config: Config, caller: Caller, tool: Subject | Entry, args?: unknown): Explanation {
  const says = (decision: Explanation["decision"], reason: string, path: Path, code?: ErrorCode): Explanation => ({
    tool: tool.id,
    decision,
    ...(code && { code }),
    reason,
    decided_by: config.placeOf(path),
  });
  const decision = decide(caller, tool);
  if (!decision.allowed && decision.code === "withheld") {
    return { ...says("deny", decision.reason, [], decision.code), decided_by: lockfilePath(config) ?? "the lockfile" };
  }
  if (!decision.allowed) return says("deny", decision.reason, refusingPath(caller, tool, decision.code), decision.code);

  const rules = caller.grant.rules.filter(({ tools }) => tools.match(tool.id) !== undefined);
  const conditional = rules.find(({ when }) => when !== undefined);
  if (args === undefined && conditional) {
    const { index, effect, reason } = conditional;
    const text = `rule ${index + 1} may ${effect} a call to ${tool.id}, by its condition${reason ? `: ${reason}` : ""}`;
    return says("depends", text, ["rules", index]);
  }
  try {
    const isCheckable = args !== undefined && "definition" in tool;
    const sent = isCheckable ? checkArguments(tool.definition.inputSchema, args) : asSent(args ?? {}).sent;
    screen(config, caller, tool, sent);
    const ruling = judge(caller, tool.id, sent, isLocal(config.servers.get(tool.server)));
    if (ruling)
      return says(
        ruling.effect,
        ruling.reason,
        ["rules", ruling.rule.index],
        ruling.effect === "deny" ? "rule_denied" : undefined,
      );
  } catch (error) {
    if (!(error instanceof ToolrackError)) throw error;
    if (error.message.startsWith(`${tool.id}: `)) {
      return { ...says("deny", error.message, [], error.code), decided_by: "Toolrack itself, whatever the config" };
    }
    return { ...says("deny", `${tool.id}: ${error.message}`, [], error.code), decided_by: "the tool's input schema" };
  }
  const server = config.servers.get(tool.server);
  const isConfined = caller.mode === "plan" && server !== undefined && hasPlanSandbox(server);
  const where = isConfined ? ", in a sandbox where it can write nothing and has no network" : "";
  return says(
    "allow",
    `${caller.grant.holder} may call ${tool.id} in ${caller.mode} mode${where}`,
    allowingPath(config, caller, tool),
  );
}

function refusingPath({ grant }: Caller, { id, server }: Subject, code: ErrorCode): Path {
  const agent = ["agents", grant.agent ?? ""];
  const denial = grant.deny.match(id);
  if (code === "not_granted")
    return denial ? [...agent, "deny", grant.deny.patterns.indexOf(denial)] : [...agent, "tools"];
  if (code === "plan_mode" && grant.planOnly && grant.agent !== undefined) return [...agent, "mode"];
  const rule = code === "rule_denied" ? grant.rules.find((one) => alwaysDenies(one) && one.tools.match(id)) : undefined;
  return rule ? ["rules", rule.index] : ["servers", server];
}

function allowingPath({ servers }: Config, { grant, mode }: Caller, { id, server }: Subject): Path {
  const { readOnly, planSandbox } = servers.get(server) ?? {};
  if (mode === "plan") return ["servers", server, planSandbox ? "plan_sandbox" : readOnly ? "read_only" : "plan_tools"];
  const pattern = grant.tools.match(id);
  if (grant.agent === undefined || pattern === undefined) return ["servers", server];
  return ["agents", grant.agent, "tools", grant.tools.patterns.indexOf(pattern)];
}
