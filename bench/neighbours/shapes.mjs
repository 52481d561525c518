// The large values and the servers that both tables of the benchmark use.
import { once } from "node:events";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { fileURLToPath } from "node:url";

const SERVER = fileURLToPath(new URL("server.mjs", import.meta.url));

export const repeated = (item, count) => `${item},`.repeat(count).slice(0, -1);

export const greeting = () => ({
  protocolVersion: "2025-11-25",
  capabilities: { tools: { listChanged: true } },
  serverInfo: { name: "neighbour", version: "1" },
});

/** Gives the JSON of a schema. Each version differs, so that no validator can be used for two. */
export function wideSchema(count) {
  const properties = Array.from({ length: count }, (_, index) => `"p${index}":{"type":"string"}`).join();
  return (version) => `{"type":"object","properties":{"v${version}":{"type":"string"},${properties}}}`;
}

/** The JSON of so many ordinary tools. */
export function manyTools(count, version) {
  const inputSchema = { type: "object", properties: { path: { type: "string" } }, required: ["path"] };
  const description = `Reads one record of the archive, in version ${version}.`;
  return JSON.stringify(Array.from({ length: count }, (_, index) => ({ name: `t${index}`, description, inputSchema })));
}

export const tallyFile = (folder, role) => join(folder, `${role}.tally`);

/** The config of a server that plays a role of server.mjs. */
export function localServer(folder, role, size = 0) {
  return { command: process.execPath, args: [SERVER, role, tallyFile(folder, role), String(size)] };
}

/** Any number of HTTP servers on one port. `toolsAt` gives the JSON of the tools for a path. */
export async function remoteServers(toolsAt) {
  const server = createServer({ keepAliveTimeout: 60_000 }, async (request, response) => {
    if (request.method !== "POST") return response.writeHead(405).end();
    const { id, method } = await json(request).catch(() => ({}));
    if (id === undefined) return response.writeHead(202).end();
    const result = {
      initialize: () => JSON.stringify(greeting()),
      "tools/list": () => `{"tools":${toolsAt(request.url)}}`,
      "tools/call": () => '{"content":[{"type":"text","text":"ran"}]}',
    }[method]?.();
    const outcome = result ? `"result":${result}` : '"error":{"code":-32601,"message":"No such method"}';
    response.setHeader("content-type", "application/json");
    response.end(`{"jsonrpc":"2.0","id":${JSON.stringify(id)},${outcome}}`);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { url: `http://127.0.0.1:${server.address().port}`, close: () => server.close() };
}
