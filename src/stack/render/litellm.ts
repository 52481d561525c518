import { matchesGlob } from "../../config/glob.ts";
import { ToolrackError } from "../../errors/index.ts";
import { isGlob } from "../access.ts";
import type { Agent, Plan, Sidecar } from "../plan.ts";
import { cliOf, type StackOptions } from "../settings.ts";
import type { Rendering } from "./index.ts";
import { NOTE_GUARDRAIL, noteFiles } from "./litellm-note.ts";
import { toYaml } from "./yaml.ts";

/** LiteLLM reads an empty list of models as all of them. */
const NO_MODELS = ["no-default-models"];

interface ToolFilter {
  readonly allowed_tools?: readonly string[];
  readonly disallowed_tools?: readonly string[];
}

export function renderLitellm({ sidecars, agents, servers }: Plan, { llmCli }: StackOptions = {}): Rendering {
  const faults: string[] = [];
  const inPlanMode = new Set(agents.filter(({ mode }) => mode === "plan").map(({ name }) => name));
  const entries = new Map<string, object>();
  const emptied: string[] = [];
  for (const sidecar of sidecars) {
    const { alias, url, server, agent } = sidecar;
    const filter = toolFilter(sidecar, inPlanMode.has(agent), faults);
    // LiteLLM reads an empty list of tools as all of them, too.
    if (filter.allowed_tools?.length === 0)
      emptied.push(`${agent}: may use no tool of ${server.name}, so it is left out`);
    else entries.set(alias, { url, transport: server.transport, allow_all_keys: false, ...filter });
  }
  // Each is a body for LiteLLM's `POST /key/generate`.
  const keys = agents.map((agent) => [
    agent.name,
    {
      key_alias: agent.name,
      models: modelsOf(agent, faults),
      max_budget: agent.budget,
      object_permission: { mcp_servers: agent.grants.filter((alias) => entries.has(alias)) },
    },
  ]);
  if (faults.length > 0) throw new ToolrackError("config_invalid", [...new Set(faults)].join("\n"));
  const withTools = agents.filter(({ grants }) => grants.some((alias) => entries.has(alias)));
  const cli = llmCli || cliOf(withTools.map(({ container }) => container?.image));
  return {
    files: {
      "litellm.yaml": toYaml({ mcp_servers: Object.fromEntries(entries), guardrails: [NOTE_GUARDRAIL] }),
      "litellm-keys.json": `${JSON.stringify(Object.fromEntries(keys), null, 2)}\n`,
      ...noteFiles(
        withTools.map(({ name }) => name),
        cli,
      ),
    },
    keys: [],
    folders: [],
    warnings: [
      ...emptied,
      ...servers
        .filter(({ timeoutSeconds }) => timeoutSeconds !== undefined)
        .map(({ name }) => `${name}.timeout_seconds: is not passed on to LiteLLM`),
    ],
  };
}

/**
 * A sidecar serves one agent, so that agent's limits can be the server's. LiteLLM matches exact names, and a call
 * is not checked against `disallowed_tools` once there are `allowed_tools`, so the result is one list.
 */
function toolFilter({ agent, server, tools, deny }: Sidecar, inPlanMode: boolean, faults: string[]): ToolFilter {
  const planTools = inPlanMode && !server.readOnly ? server.planTools.filter((name) => !isGlob(name)) : undefined;
  const allowLists = [server.includeTools, planTools, tools].filter((list) => list !== undefined);
  const denied = [...server.excludeTools, ...deny];
  if (denied.includes("*")) return { allowed_tools: [] };
  const matches = (globs: readonly string[], name: string): boolean => globs.some((glob) => matchesGlob(glob, name));
  const named = allowLists.find((list) => !list.some(isGlob));
  if (named) {
    const isOpen = (name: string): boolean => allowLists.every((list) => matches(list, name)) && !matches(denied, name);
    return { allowed_tools: named.filter(isOpen) };
  }
  const lists = {
    [`${agent}.tools`]: tools.includes("*") ? [] : tools,
    [`${agent}.deny`]: deny,
    [`${server.name}.exclude_tools`]: server.excludeTools,
  };
  for (const [field, list] of Object.entries(lists)) {
    for (const glob of list.filter(isGlob)) {
      faults.push(
        `${field}: LiteLLM cannot enforce the glob "${glob}". Name each tool, or list ${server.name}'s tools in its include_tools.`,
      );
    }
  }
  return denied.length > 0 ? { disallowed_tools: [...new Set(denied)] } : {};
}

function modelsOf({ name, models }: Agent, faults: string[]): readonly string[] | undefined {
  for (const glob of models?.filter((model) => model.includes("?")) ?? []) {
    faults.push(`${name}.models: LiteLLM has no ? in "${glob}". Name each model, or use *.`);
  }
  return models?.length === 0 ? NO_MODELS : models;
}
