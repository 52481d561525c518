// A stdio MCP server that makes things of any size. Its one argument is JSON:
//   pages       how many pages its list has
//   nameLength  adds a tool with so long a name
//   levels      adds a tool whose definition nests so deep
import { once } from "node:events";
import { createInterface } from "node:readline";

const { pages = 1, nameLength, levels } = JSON.parse(process.argv[2]);
const nested = (depth) => "[".repeat(depth) + "]".repeat(depth);
const opening = (id) => `{"jsonrpc":"2.0","id":${id},"result":`;
const saying = (text) => `{"content":[{"type":"text","text":"${text}"}]}`;
const definition = (name, extra = "") => `{"name":"${name}","inputSchema":{"type":"object"${extra}}}`;
const waiting = [];

async function repeat(stream, unit, times) {
  const perWrite = Math.ceil(2 ** 20 / unit.length);
  const block = Buffer.from(unit.repeat(perWrite));
  for (let left = times; left > 0; left -= perWrite) {
    if (!stream.write(block.subarray(0, left * unit.length))) await once(stream, "drain");
  }
}

const behaviours = {
  measure: (args) => saying(JSON.stringify(args).length),
  /** An answer whose line has so many bytes. */
  async long({ bytes }, id) {
    const [head, tail] = `${opening(id)}${saying("|")}}`.split("|");
    process.stdout.write(head);
    await repeat(process.stdout, "x", bytes - head.length - tail.length);
    process.stdout.write(`${tail}\n`);
  },
  deep: ({ levels }) => `{"content":[],"nested":${nested(levels - 1)}}`,
  /** An answer whose message has so many lists and objects. */
  crowded: ({ count, item = "[]" }) => `{"content":[],"many":[${`${item},`.repeat(count - 4)}0]}`,
  async print({ lines, length }) {
    await repeat(process.stderr, `${"y".repeat(length)}\n`, lines);
    return saying("printed");
  },
  wait: (_args, id) => void waiting.push(id),
  release() {
    for (const id of waiting.splice(0)) process.stdout.write(`${opening(id)}${saying("released")}}\n`);
    return saying("done");
  },
};

const tools = [
  ...Object.keys(behaviours).map((name) => definition(name)),
  ...(nameLength ? [definition("n".repeat(nameLength))] : []),
  ...(levels ? [definition("nested", `,"default":${nested(levels - 2)}`)] : []),
];

const methods = {
  initialize: () =>
    JSON.stringify({
      protocolVersion: "2025-11-25",
      capabilities: { tools: {}, resources: { subscribe: true } },
      serverInfo: { name: "lavish", version: "1" },
    }),
  "tools/list"({ cursor = "1" } = {}) {
    const next = Number(cursor) < pages ? `,"nextCursor":"${Number(cursor) + 1}"` : "";
    return `{"tools":[${cursor === "1" ? tools : definition(`page-${cursor}`)}]${next}}`;
  },
  "tools/call": ({ name, arguments: args }, id) => behaviours[name](args, id),
};

for await (const line of createInterface({ input: process.stdin })) {
  const { id, method, params } = JSON.parse(line);
  const result = id === undefined ? undefined : await (methods[method] ?? (() => "{}"))(params, id);
  if (result) process.stdout.write(`${opening(id)}${result}}\n`);
}
