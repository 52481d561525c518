import type { Runtime } from "../../call/runtime.ts";
import { didYouMean, ToolrackError } from "../../errors/index.ts";
import type { Pool } from "../../servers/pool.ts";
import type { ServersResponse, ServerView } from "./api-types.ts";
import { configWarnings } from "./warnings.ts";

export function serversView(runtime: Runtime): ServersResponse {
  return {
    servers: [...runtime.servers.pools.values()].map((pool) => viewOf(runtime, pool)),
    warnings: configWarnings(runtime),
  };
}

export async function restartServer(runtime: Runtime, name: string): Promise<ServerView> {
  const pool = poolNamed(runtime, name);
  if (!pool.config.enabled) throw new ToolrackError("usage", `Server ${name} is disabled. Enable it in the config.`);
  await runtime.servers.restart(pool);
  return viewOf(runtime, poolNamed(runtime, name));
}

function poolNamed({ servers: { pools } }: Runtime, name: string): Pool {
  const pool = pools.get(name);
  if (pool) return pool;
  const shown = name.slice(0, 256);
  throw new ToolrackError("not_found", `The config has no server ${shown}.${didYouMean(shown, pools.keys())}`);
}

function viewOf({ redact }: Runtime, { status, instances, lastError }: Pool): ServerView {
  const stderr = instances.find(({ lastLines }) => lastLines.length > 0)?.lastLines ?? [];
  return {
    name: status.name,
    transport: status.transport,
    state: status.state,
    protocol_version: status.protocolVersion,
    tool_count: status.toolCount,
    restarts: status.restarts,
    started_at: status.startedAt,
    startup_ms: status.startupMs,
    instances: status.instances,
    withheld: status.withheld?.length ?? 0,
    error: status.error && redact(status.error),
    last_error: lastError && { time: new Date(lastError.time).toISOString(), message: redact(lastError.message) },
    stderr: stderr.map(redact),
  };
}
