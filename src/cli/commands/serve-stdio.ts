import { homeLogger } from "../../config/home-log.ts";
import type { Config, Mode } from "../../config/model.ts";
import { serveStreams } from "../../gateway/mcp/stdio.ts";
import { toAll } from "../../log/logger.ts";
import { streamLogger } from "../../log/stream.ts";
import { fileShelf } from "../../outputs/files.ts";
import { grantOfAgent } from "../../policy/agents.ts";
import { callerOf, type Grant } from "../../policy/decide.ts";
import { Fleet } from "../../rack/fleet.ts";
import { exportSpans } from "../../telemetry/export.ts";
import { loadOrTell } from "../local.ts";
import { reloadOnEdit } from "../reload.ts";
import { onFirstSignal } from "../signals.ts";
import { sharedVault } from "../vault.ts";

interface StdioFlags {
  readonly config?: string;
  readonly agent?: string;
  readonly mode?: Mode;
}

export async function serveOnStdio({ agent, mode = "act", ...flags }: StdioFlags): Promise<void> {
  const config = await loadOrTell(flags.config);
  // A model is at the other end, even where no agent is named.
  const grantUnder = (now: Config): Grant => ({ ...grantOfAgent(now, agent), isOperator: false });
  let granted = { config, grant: grantUnder(config) };
  const fleet = new Fleet(config, toAll(homeLogger(), streamLogger(process.stderr)), {
    relays: true,
    vault: sharedVault(),
  });
  for (const warning of config.warnings) fleet.log.warn({ warning }, "the config may not mean this");
  const caller = () => {
    if (granted.config !== fleet.config) granted = { config: fleet.config, grant: grantUnder(fleet.config) };
    return callerOf(granted.grant, mode);
  };
  const flushSpans = await exportSpans(fleet.log);
  const stopReloading = reloadOnEdit(fleet, (next) => fleet.reload(next));
  const signalled = new Promise((stop) => onFirstSignal(["SIGINT", "SIGTERM"], stop));
  try {
    const door = {
      fleet,
      access: { caller, shelf: fileShelf(granted.grant.holder), arrival: { door: "stdio" } },
      holder: "stdio",
      server: undefined,
    };
    await Promise.race([serveStreams(door, process.stdin, process.stdout), signalled]);
  } finally {
    stopReloading();
    process.stdin.destroy();
    await fleet.close();
    await flushSpans?.();
  }
}
