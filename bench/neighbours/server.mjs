// A stdio server that is healthy or misbehaves: server.mjs ROLE TALLY [SIZE]. Each role is a row of ROLES.
// It adds a byte to the file TALLY for each misdeed, as evidence that does not pass through the gateway.
// Its large messages are built once, since it shares the cores with the gateway that is measured.
import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { setTimeout as sleep, setImmediate as turn } from "node:timers/promises";
import { greeting, repeated, wideSchema } from "./shapes.mjs";

const [roleName, tallyFile, size] = process.argv.slice(2);
const BACKTRACKS = "^(a+)+$";
const PROGRESS_BYTES = 600e6;
const FLOOD_MS = 500;
const QUIET_MS = 300;

const tally = () => appendFileSync(tallyFile, ".");
const send = (message) => process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);
const announceChange = () => send({ method: "notifications/tools/list_changed" });
const said = (text) => ({ content: [{ type: "text", text }] });
const tool = (name, properties, rest) => ({ name, inputSchema: { type: "object", properties, ...rest } });
const takes = (properties, rest) => ({
  list: () => ({ tools: [tool("run", properties, rest)] }),
  run: () => said("ran"),
});
const gives = (result) => ({ ...takes({}), run: () => result });

async function pour(stream, bytes) {
  await (stream.write(bytes) ? turn() : once(stream, "drain"));
  tally();
}

function floods(stream) {
  const lines = Buffer.from("{'step': 1}\n".repeat(5000));
  return {
    ...takes({}),
    async run() {
      for (const end = Date.now() + FLOOD_MS; Date.now() < end; ) await pour(stream, lines);
      return said("ran");
    },
  };
}

/** A role's `list` and `run` return a result, or the bytes of one. */
const ROLES = {
  echo: () => ({
    list: () => ({ tools: [tool("echo", { text: { type: "string" } }, { required: ["text"] })] }),
    run: (params) => said(params.arguments.text),
  }),
  paths: () => takes({ paths: { type: "array", items: { type: "string" } } }),
  pattern: () => takes({ text: { type: "string", pattern: BACKTRACKS } }),
  filter() {
    const filter = { $ref: "#/$defs/filter" };
    const branch = (op) => ({
      type: "object",
      properties: { of: { type: "array", items: filter }, op: { const: op } },
      required: ["op"],
    });
    return takes({ filter }, { $defs: { filter: { anyOf: ["and", "or", "equals"].map(branch) } } });
  },
  integers: () =>
    gives(Buffer.from(`{"content":[],"structuredContent":{"ids":[${repeated("1234567890123456789", 1_500_000)}]}}`)),
  text() {
    const result = Buffer.from(JSON.stringify(said("a".repeat(Number(size)))));
    return {
      ...takes({}),
      run(params) {
        if (params.arguments?.calm) return said("calm");
        tally();
        return result;
      },
    };
  },
  stdout: () => floods(process.stdout),
  stderr: () => floods(process.stderr),
  progress() {
    const message = "p".repeat(60_000);
    let latest;
    return {
      ...takes({}),
      async run(params) {
        latest = params;
        if (params.arguments?.calm) return said("calm");
        const token = JSON.stringify(params._meta.progressToken);
        const head = `{"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":${token}`;
        for (let step = 1; latest === params && step * message.length <= PROGRESS_BYTES; step += 1)
          await pour(process.stdout, `${head},"progress":${step},"message":"${message}"}}\n`);
        return said("ran");
      },
    };
  },
  /** During a call its list has no last page. The call ends when the gateway has stopped asking for more. */
  endless() {
    const { list } = takes({});
    const rest = `"description":"${"d".repeat(10_000)}","inputSchema":{"type":"object"}`;
    let pages;
    return {
      list({ cursor } = {}) {
        if (pages === undefined) return cursor ? { tools: [] } : list();
        pages += 1;
        if (!cursor) return { ...list(), nextCursor: "first" };
        tally();
        const tools = Array.from({ length: 100 }, (_, index) => `{"name":"t${pages}_${index}",${rest}}`);
        return Buffer.from(`{"tools":[${tools}],"nextCursor":"${pages}"}`);
      },
      async run() {
        pages = 0;
        announceChange();
        for (let seen = 0; pages < 2 || pages !== seen; await sleep(QUIET_MS)) seen = pages;
        pages = undefined;
        announceChange();
        return said("ran");
      },
    };
  },
  /** Each call of its one wide tool replaces that tool, so that every call is a first call. */
  wide() {
    const schema = wideSchema(20_000);
    let version = 0;
    return {
      list: () => Buffer.from(`{"tools":[{"name":"run${version}","inputSchema":${schema(version)}}]}`),
      run() {
        version += 1;
        announceChange();
        return said("ran");
      },
    };
  },
  hanging: tally,
};

const role = ROLES[roleName]();

async function answer({ id, method, params }) {
  const handler = { initialize: greeting, "tools/list": role.list, "tools/call": role.run }[method];
  if (!handler) return send({ id, error: { code: -32601, message: "No such method" } });
  const result = await handler(params);
  if (!Buffer.isBuffer(result)) return send({ id, result });
  for (const part of [`{"jsonrpc":"2.0","id":${JSON.stringify(id)},"result":`, result, "}\n"])
    process.stdout.write(part);
}

createInterface({ input: process.stdin })
  .on("close", () => process.exit())
  .on("line", (line) => {
    const message = JSON.parse(line);
    if (role && message.id !== undefined) answer(message);
  });
