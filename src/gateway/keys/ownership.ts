import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../../config/model.ts";
import { messageOf } from "../../errors/index.ts";
import type { Gateway } from "../context.ts";
import type { Identity } from "../identity.ts";

const RETRY_MS = 1000;

/** False for a key that can reach nothing in this config, and so was surely made for another. */
export function isMeantFor({ agents, servers }: Config, { permissions }: Identity): boolean {
  if (permissions.agent !== undefined) return agents.has(permissions.agent);
  if (!permissions.servers?.length || permissions.servers.some((name) => servers.has(name))) return true;
  return [...servers.values()].some(({ allowAllKeys }) => allowAllKeys);
}

/** Returns what to call after a reload. A new replica knows the config by its latest text, and its name may be new. */
export function followConfig({ runtime, store, keys, audit, log, draining }: Gateway): () => Promise<void> {
  const enter = async (): Promise<void> => {
    for (let tries = 0; !draining.aborted; tries += 1) {
      try {
        await audit.flush();
        await store.configs.enter(runtime.config);
        return await keys.refresh();
      } catch (error) {
        if (tries === 0) log.error({ error: messageOf(error) }, "The edited config waits to be noted in the store");
        await sleep(RETRY_MS, undefined, { ref: false });
      }
    }
  };
  let last = Promise.resolve();
  return () => {
    last = last.then(enter);
    return last;
  };
}
