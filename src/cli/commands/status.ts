import { LAST_GOOD_SERVES } from "../../call/runtime.ts";
import { unmatchedRestrictions } from "../../servers/reports.ts";
import type { ServerStatus } from "../../upstream/status.ts";
import { withRack } from "../local.ts";
import { print, table, tell, visible } from "../output.ts";

export async function status(flags: { readonly config?: string; readonly json?: boolean }): Promise<void> {
  if (flags.config === undefined && process.env.TOOLRACK_URL?.trim()) await tellOfGateway();
  return withRack(flags, async (rack, signal) => {
    await rack.runtime.servers.startAll({ evenOnDemand: true });
    signal.throwIfAborted();
    const servers = rack.status();
    if (servers.some(({ error }) => error !== undefined)) process.exitCode = 2;
    const warnings = unmatchedRestrictions(rack.runtime.servers).map(rack.runtime.redact);
    if (flags.json) {
      const report = { servers: Object.fromEntries(servers.map(asJson)), ...(warnings.length > 0 && { warnings }) };
      return print(JSON.stringify(report, undefined, 2));
    }
    if (servers.length > 0) print(table([["SERVER", "STATE", "TOOLS", "START", "REVISION"], ...servers.map(asRow)]));
    const problem = rack.runtime.servers.lock.file?.problem;
    if (problem) print(`\nEvery tool is withheld: ${problem}.`);
    for (const { name, withheld, instructionsWithheld } of problem ? [] : servers) {
      if (instructionsWithheld)
        print(`\n${name}: its instructions are withheld by the lockfile (see \`toolrack lock --check\`)`);
      if (withheld)
        print(`\n${name}: withheld by the lockfile (see \`toolrack lock --check\`): ${withheld.join(", ")}`);
    }
    for (const { name, unusable = [] } of servers) {
      for (const { tool, reason } of unusable) print(visible(`\n${name}: the tool ${tool} is withheld: ${reason}.`));
    }
    for (const warning of warnings) print(visible(`\n${warning}`));
    for (const { name, error } of servers) if (error !== undefined) print(visible(`\n${name}: ${error}`));
  });
}

/** The files as this command reads them are then not what the gateway serves. Only its admin may ask. */
async function tellOfGateway(): Promise<void> {
  const { withAdmin } = await import("../admin-client.ts");
  const asking = withAdmin({}, (admin) => admin.get<{ warnings?: string[] }>("/admin/servers"));
  const notice = (await asking.catch(() => undefined))?.warnings?.find((line) => line.includes(LAST_GOOD_SERVES));
  if (notice) tell(visible(`warning: at the gateway: ${notice}`));
}

function asRow({ name, state, toolCount, startupMs, protocolVersion }: ServerStatus): string[] {
  return [name, state, String(toolCount), startupMs === undefined ? "-" : `${startupMs} ms`, protocolVersion ?? "-"];
}

function asJson({
  name,
  transport,
  state,
  toolCount,
  withheld,
  unusable,
  instructionsWithheld,
  startedAt,
  startupMs,
  protocolVersion,
  error,
}: ServerStatus): [string, object] {
  const times = { started_at: startedAt, startup_ms: startupMs };
  return [
    name,
    {
      transport,
      state,
      tool_count: toolCount,
      withheld,
      instructions_withheld: instructionsWithheld,
      unusable,
      ...times,
      protocol_version: protocolVersion,
      error,
    },
  ];
}
