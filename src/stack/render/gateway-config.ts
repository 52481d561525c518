import type { ServerInput } from "../../config/schema/server.ts";
import type { AgentInput, ConfigInput } from "../../config/schema.ts";
import { type Agent, GATEWAY_ALIAS, keyFile, type ModelUpstream, type Plan, type Sidecar } from "../plan.ts";

/** As long as libCRS waits for a call. */
const CALL_SECONDS = 300;

/** The gateway's config, in Toolrack's own format. Key files are named relative to it. */
export function gatewayConfig(plan: Plan): ConfigInput {
  const { sidecars, agents, gateway } = plan;
  return {
    servers: Object.fromEntries(sidecars.map((sidecar) => [sidecar.alias, serverEntry(sidecar)])),
    agents: Object.fromEntries(agents.map((agent) => [agent.name, agentEntry(agent, plan)])),
    llm: gateway.llm && { ...llmEntry(gateway.llm), prices: plan.prices },
    gateway: { allowed_hosts: [GATEWAY_ALIAS] },
  };
}

function serverEntry({ url, server }: Sidecar): ServerInput {
  return {
    url,
    type: server.transportNamed ? server.transport : undefined,
    allow_all_keys: false,
    read_only: server.readOnly || undefined,
    plan_tools: server.planTools.length > 0 ? [...server.planTools] : undefined,
    include_tools: server.includeTools && [...server.includeTools],
    exclude_tools: server.excludeTools.length > 0 ? [...server.excludeTools] : undefined,
    isolation: server.isolation,
    timeout_seconds: server.timeoutSeconds ?? CALL_SECONDS,
  };
}

function agentEntry({ name, mode, budget, models = ["*"] }: Agent, { sidecars, gateway }: Plan): AgentInput {
  const own = sidecars.filter(({ agent }) => agent === name);
  const globs = (list: "tools" | "deny"): string[] =>
    own.flatMap((sidecar) => sidecar[list].map((tool) => `${sidecar.alias}:${tool}`));
  const deny = globs("deny");
  return {
    tools: globs("tools"),
    deny: deny.length > 0 ? deny : undefined,
    models: gateway.llm && [...models],
    max_budget: gateway.llm && budget,
    mode,
    key: { file: keyFile(name) },
  };
}

/** One upstream takes both families of request, as a LiteLLM does. */
function llmEntry({ url, keyEnv, cli }: ModelUpstream): ConfigInput["llm"] {
  const provider = { url, key: keyEnv === undefined ? undefined : { env: keyEnv } };
  return { openai: provider, anthropic: provider, cli };
}
