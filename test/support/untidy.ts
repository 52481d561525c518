import { join } from "node:path";
import { testGateway } from "./gateway.ts";
import { type Era, mcpClient } from "./mcp-clients.ts";
import { scratch } from "./scratch.ts";
import { fixtureServer, puppet } from "./servers.ts";

export const tool = (name: unknown, more: object = {}) => ({ name, inputSchema: { type: "object" }, ...more });

/** A config entry for a server with these tools, and with these other answers (see untidy.mjs). */
export function untidy(tools: unknown, answers: object = {}) {
  const folder = scratch({ "script.json": { "tools/list": { tools }, ...answers } });
  return fixtureServer("untidy.mjs", { file: join(folder, "script.json") });
}

/** An official client at `/mcp` of a gateway that has this server as `u`, beside a tidy one. It has listed the tools. */
export async function throughGateway(era: Era, server: object) {
  const gateway = await testGateway({
    max_output_chars: 0,
    servers: { u: server, tidy: puppet({ tools: [tool("ok")] }) },
  });
  const key = await gateway.key(["u", "tidy"]);
  const mcp = await mcpClient(era, { url: `${gateway.url}/mcp`, key });
  return { ...mcp, gateway, key, tools: (await mcp.client.listTools()).tools };
}
