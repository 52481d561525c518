import { DEFAULT_RETENTION_DAYS } from "./defaults.ts";
import { KEY_FORM, KEY_RULE } from "./key-form.ts";
import type { Config, ProviderConfig } from "./model.ts";
import type { ConfigInput } from "./schema.ts";
import { resolveValues, type Surroundings } from "./servers.ts";

type GatewaySettings = Pick<Config, "agentKeys" | "llm" | "gateway" | "audit">;

/** The parts of a config that only a gateway uses. */
export async function buildGatewaySettings(input: ConfigInput, around: Surroundings): Promise<GatewaySettings> {
  const kept = input.audit?.arguments ?? false;
  return {
    agentKeys: await resolveAgentKeys(input, around),
    llm: {
      openai: await resolveProvider("openai", input, around),
      anthropic: await resolveProvider("anthropic", input, around),
      cli: input.llm?.cli ?? "toolrack",
    },
    gateway: {
      ...(input.gateway?.name && { name: input.gateway.name.trim() }),
      allowedHosts: (input.gateway?.allowed_hosts ?? []).map((host) => host.toLowerCase()),
      allowedOrigins: (input.gateway?.allowed_origins ?? []).map((origin) => origin.toLowerCase()),
    },
    audit: {
      arguments: kept === true ? ["*"] : kept || [],
      retentionDays: input.audit?.retention_days ?? DEFAULT_RETENTION_DAYS,
    },
  };
}

async function resolveAgentKeys({ agents }: ConfigInput, around: Surroundings): Promise<Map<string, string>> {
  const keys = new Map<string, string>();
  for (const [name, agent] of Object.entries(agents ?? {})) {
    const { key } = await resolveValues({ key: agent.key ?? null }, ["agents", name], around);
    if (key === undefined) continue;
    if (KEY_FORM.test(key)) keys.set(name, key);
    else around.diagnostics.unresolved(["agents", name, "key"], KEY_RULE);
  }
  // A shared key would stand for whichever agent came last, so it stands for none.
  const holders = new Map<string, number>();
  for (const key of keys.values()) holders.set(key, (holders.get(key) ?? 0) + 1);
  for (const [name, key] of keys) {
    if (holders.get(key) === 1) continue;
    around.diagnostics.unresolved(["agents", name, "key"], "is also another agent's key");
    keys.delete(name);
  }
  return keys;
}

async function resolveProvider(
  name: "openai" | "anthropic",
  { llm }: ConfigInput,
  around: Surroundings,
): Promise<ProviderConfig | undefined> {
  const provider = llm?.[name];
  if (!provider) return undefined;
  const url = provider.url.trim().replace(/(?<!\/)\/+$/, "");
  if (provider.key === undefined || provider.key === null) return { url };
  const { key } = await resolveValues({ key: provider.key }, ["llm", name], around);
  around.diagnostics.secret(key ?? "");
  return key === undefined ? undefined : { url, key };
}
