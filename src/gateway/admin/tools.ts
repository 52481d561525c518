import type { Runtime } from "../../call/runtime.ts";
import type { Entry } from "../../catalog/catalog.ts";
import { exposedName } from "../../catalog/exposed-name.ts";
import { COUNTING_METHOD, tokensOf } from "../../catalog/tokens.ts";
import { catalogOf } from "../../servers/pool.ts";
import type { ToolsResponse, ToolView } from "./api-types.ts";

export function toolsView(runtime: Runtime): ToolsResponse {
  return {
    tools: knownTools(runtime).map(viewOf),
    agents: [...runtime.config.agents.keys()],
    token_method: COUNTING_METHOD,
  };
}

/** Starts nothing. Where instances of a server differ, the spare one's definition is taken. */
export function knownTools({ servers: { pools } }: Runtime): Entry[] {
  const catalogs = [...pools.values()].flatMap(({ instances }) => instances.map(catalogOf));
  const byId = new Map<string, Entry>();
  for (const entry of catalogs.flatMap(({ entries }) => entries)) {
    if (!byId.has(entry.id)) byId.set(entry.id, entry);
  }
  return [...byId.values()];
}

function viewOf({ id, server, definition, withheld }: Entry): ToolView {
  const { name, title, description = "", inputSchema, outputSchema, annotations } = definition;
  const tokens = tokensOf({ ...definition, description, name: exposedName(server, name) });
  return { id, server, name, title, description, inputSchema, outputSchema, annotations, tokens, withheld };
}
