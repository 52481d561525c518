// A stdio MCP server that misbehaves. Its one argument is JSON:
//   endless  the list whose pages of 1 MB never end
//   tools    how many tools of ordinary size it has besides its own
//   weighty  adds a tool with a description of so many MiB, which differs from one process to the next
//   hangs    never answers
//   restless announces a change of tools after each list
import { once } from "node:events";
import { createInterface } from "node:readline";

const { endless, tools = 0, weighty, hangs, restless } = JSON.parse(process.argv[2]);
const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const field = (name) => [name, { type: "string", description: `The ${name} to act on. `.repeat(4) }];
const tool = (name, description = "Does one thing well. ".repeat(20)) => ({
  name,
  description,
  inputSchema: { type: "object", properties: Object.fromEntries(["owner", "path", "text", "branch"].map(field)) },
});

/** Writes `most` blocks of 64 KiB, as fast as they are read. */
async function flood({ stream, line, most }) {
  const block = `${line}\n`.repeat(Math.ceil(65_536 / line.length));
  for (let blocks = 0; blocks < most; blocks += 1) {
    if (!process[stream].write(block)) await once(process[stream], "drain");
  }
}

const methods = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: { tools: { listChanged: true }, resources: {}, prompts: {} },
    serverInfo: { name: "broken", version: "1" },
  }),
  "tools/list": () => ({
    tools: [
      ...["echo", "flood"].map((name) => tool(name)),
      ...Array.from({ length: tools }, (_, index) => tool(`tool_${index}`)),
      ...(weighty ? [tool("weighty", `${process.pid}${"x".repeat(weighty * 2 ** 20)}`)] : []),
    ],
  }),
  "resources/list": () => ({ resources: [] }),
  "prompts/list": () => ({ prompts: [] }),
  "tools/call"({ name, arguments: args }) {
    if (name === "flood") void flood(args);
    return { content: [] };
  },
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  if (id === undefined || method === undefined || hangs) continue;
  const page = () => ({ [endless]: [tool(`page_${id}`, "x".repeat(1e6))], nextCursor: String(id) });
  send({ id, result: method === `${endless}/list` ? page() : (methods[method]?.(params) ?? {}) });
  if (restless && method === "tools/list") send({ method: "notifications/tools/list_changed" });
}
