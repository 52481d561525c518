// A stdio MCP server that sends more than its callers read. Its one argument is JSON:
//   tools        how many more tools it lists
//   description  how long their descriptions are
import { once } from "node:events";
import { createInterface } from "node:readline";

const { tools = 0, description = 10 } = JSON.parse(process.argv[2]);
const saying = (text) => ({ content: [{ type: "text", text: String(text) }] });
const gathered = [];
let edition = 0;

async function send(message) {
  if (!process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`)) await once(process.stdout, "drain");
}

/** Sends what `message` makes of each number. */
async function repeat(times, message) {
  for (let count = 0; count < times; count += 1) await send(message(count));
  return saying("done");
}

const behaviours = {
  big: ({ bytes }) => saying("x".repeat(bytes)),
  /** Answered by `release`. With `ask`, it first asks the client a question, and does not wait for the answer. */
  async gather({ ask }, id) {
    gathered.push(id);
    const params = { message: "Go on?", requestedSchema: { type: "object", properties: {} } };
    if (ask) await send({ id: `question-${id}`, method: "elicitation/create", params });
  },
  gathered: () => saying(gathered.length),
  release: ({ bytes }) => repeat(gathered.length, () => ({ id: gathered.shift(), result: saying("x".repeat(bytes)) })),
  async chatter({ times, bytes, kind }, _id, { progressToken }) {
    const text = "x".repeat(bytes);
    const result = await repeat(times, (progress) =>
      kind === "log"
        ? { method: "notifications/message", params: { level: "error", data: text } }
        : { method: "notifications/progress", params: { progressToken, progress, message: text } },
    );
    process.stderr.write("chatter is over\n");
    return result;
  },
  update: ({ times, uri }) => repeat(times, () => ({ method: "notifications/resources/updated", params: { uri } })),
  change() {
    edition += 1;
    return repeat(1, () => ({ method: "notifications/tools/list_changed" }));
  },
};

const definition = (name, text) => ({ name, description: text, inputSchema: { type: "object" } });
const methods = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: { tools: { listChanged: true }, logging: {}, resources: { subscribe: true } },
    serverInfo: { name: "gushing", version: "1" },
  }),
  "tools/list": () => ({
    tools: [
      ...Object.keys(behaviours).map((name) => definition(name, `edition ${edition}`)),
      ...Array.from({ length: tools }, (_, index) => definition(`tool-${index}`, "d".repeat(description))),
    ],
  }),
  "tools/call": ({ name, arguments: args, _meta = {} }, id) => behaviours[name](args, id, _meta),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const result = id === undefined || !method ? undefined : await (methods[method] ?? (() => ({})))(params, id);
  if (result) await send({ id, result });
}
