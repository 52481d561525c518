import { homeLogger } from "../../config/home-log.ts";
import { newSecret } from "../../config/key-form.ts";
import type { Config, Mode } from "../../config/model.ts";
import { type RunningGateway, startGateway } from "../../gateway/gateway.ts";
import { grantOfAgent, principalOf } from "../../policy/grant.ts";
import { mayReach } from "../../policy/policy.ts";
import { openStore } from "../../store/store.ts";
import { sharedVault } from "../vault.ts";

/** A gateway with one key, both of which end with this process. It has only the servers that the agent may reach. */
export async function openPrivateGateway(
  config: Config,
  { agent, mode }: { readonly agent?: string; readonly mode?: Mode },
): Promise<{ gateway: RunningGateway; key: string }> {
  const principal = principalOf(grantOfAgent(config, agent), mode ?? "act");
  // With one key, a shared instance is that key's own, and it keeps its state when idle.
  const servers = new Map(
    [...config.servers]
      .filter(([name]) => mayReach(principal, name))
      .map(([name, server]) => [name, { ...server, isolation: "shared", allowAllKeys: false } as const]),
  );
  // The command's model clients are sent here in place of the provider, so only a list that is written narrows them.
  const agents = new Map([...config.agents].map(([name, one]) => [name, { ...one, models: one.models ?? ["*"] }]));
  const gateway = await startGateway({
    config: { ...config, servers, agents, agentKeys: new Map() },
    store: await openStore({ memory: true }),
    adminKey: newSecret(),
    logger: homeLogger(),
    host: "127.0.0.1",
    port: 0,
    isUnattended: true,
    vault: sharedVault(),
  });
  try {
    const { key } = await gateway.keys.create({
      alias: agent ?? "run",
      agent,
      mode,
      servers: [...servers.keys()],
      models: ["*"],
    });
    return { gateway, key };
  } catch (error) {
    await gateway.close();
    throw error;
  }
}
