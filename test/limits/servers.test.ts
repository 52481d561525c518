/** The limits in docs/reference/limits.md that concern servers. */

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect } from "vitest";
import { ADMIN_KEY } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import { scratch } from "../support/scratch.ts";
import { lavish, MIB, nested, outcomeOf, runCapped, tryGatewayLimits, tryLimits } from "./capped.ts";

const TOO_LARGE = "413 too_large";
const USUAL_TOOLS = 7;

tryGatewayLimits([
  {
    name: "a message may have 64 MiB",
    attempt: async (bytes, { call }) => outcomeOf(await call(ADMIN_KEY, "s:long", { bytes })),
    within: [64 * MIB, 200],
    beyond: [600 * MIB, TOO_LARGE],
  },
  {
    name: "an answer may nest 500 levels",
    attempt: async (levels, { call }) => outcomeOf(await call(ADMIN_KEY, "s:deep", { levels })),
    within: [500, 200],
    beyond: [30 * MIB, TOO_LARGE],
  },
  {
    name: "an answer may hold 1,200,000 lists and objects",
    attempt: async (count, { call }) => outcomeOf(await call(ADMIN_KEY, "s:crowded", { count })),
    within: [1_200_000, 200],
    beyond: [20_000_000, TOO_LARGE],
  },
  {
    name: "arguments may nest 100 levels",
    attempt: async (levels, { admin }) =>
      outcomeOf(await admin("/mcp-rest/tools/call", `{"tool":"s:measure","arguments":{"a":${nested(levels - 1)}}}`)),
    within: [100, 200],
    beyond: [199, TOO_LARGE],
  },
  {
    name: "a line of a server's output may have 1,000 characters in the log",
    async attempt(length, { call, cwd }) {
      const lines = () => readFileSync(join(cwd, ".toolrack/log"), "utf8").match(/(?<="line":")[^"]*/g) ?? [];
      await call(ADMIN_KEY, "s:measure");
      const before = lines().length;
      await call(ADMIN_KEY, "s:print", { lines: 1, length });
      await expect.poll(() => lines().length).toBe(before + 1);
      return lines().at(-1);
    },
    within: [1000, "y".repeat(1000)],
    beyond: [100 * MIB, `(a line of ${100 * MIB} bytes)`],
  },
  {
    name: "a server's output may have 1,000 lines a second in the log",
    async attempt(lines, { call, cwd }) {
      const log = () => readFileSync(join(cwd, ".toolrack/log"), "utf8");
      await call(ADMIN_KEY, "s:print", { lines, length: 1 });
      await expect.poll(() => log().split('"line":"y"').length).toBeGreaterThan(1000);
      return log().includes("too much output") ? "drained" : "logged";
    },
    within: [1000, "logged"],
    beyond: [1_000_000, "drained"],
  },
]);

/** How many tools a server lists beyond its usual ones, and what the log warns of. */
async function listed(options: object) {
  const cwd = scratch({ "toolrack.json": { servers: { s: lavish(options) } } });
  const { stdout, stderr, code } = await runCapped(["list", "--json"], cwd);
  expect(code, stderr).toBe(0);
  const log = readFileSync(join(cwd, ".toolrack/log"), "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  const warnings = log.filter(({ level }) => level === "warn").map(({ message }) => message);
  return [JSON.parse(stdout).length - USUAL_TOOLS, ...warnings];
}

/** A call to an HTTP server whose answer, in a body of that type, has so many bytes and repeats of `item`. */
async function answeredOverHttp(type: string, [before, after]: string[], { bytes = 0, items = 0, item = "[]," }) {
  const web = await serve(async (_, response, { message }) => {
    const { id, method } = message ?? {};
    if (id === undefined) return response.writeHead(message ? 202 : 405).end();
    if (method !== "tools/call") {
      const tools = [{ name: "long", inputSchema: { type: "object" } }];
      const result = {
        protocolVersion: "2025-11-25",
        capabilities: {},
        serverInfo: { name: "a", version: "1" },
        tools,
      };
      const outcome = method === "server/discover" ? { error: { code: -32601, message: "no" } } : { result };
      return response
        .writeHead(200, { "content-type": "application/json" })
        .end(JSON.stringify({ jsonrpc: "2.0", id, ...outcome }));
    }
    const [head, tail] = [
      `${before}{"jsonrpc":"2.0","id":${id},"result":{"content":[{"type":"text","text":"`,
      `"}],"many":[${item.repeat(items)}0]}}${after}`,
    ];
    response.writeHead(200, { "content-type": type }).write(head);
    const filler = Buffer.alloc(MIB, "x");
    for (let left = bytes - head.length - tail.length; left > 0 && !response.destroyed; left -= MIB) {
      await new Promise((done) => response.write(filler.subarray(0, left), done));
    }
    response.end(tail);
  });
  const cwd = scratch({ "toolrack.json": { servers: { web: { url: web.url } } } });
  const { code, stderr } = await runCapped(["call", "web:long"], cwd);
  return [code, stderr];
}

const EVENTS = "text/event-stream";
const EVENT_FRAME = ["data: ", "\n\n"];
const inEvent = (size: object) => answeredOverHttp(EVENTS, EVENT_FRAME, size);

tryLimits(
  [
    ...Object.entries({ "application/json": ["", ""], [EVENTS]: EVENT_FRAME }).flatMap(([type, frame]) => [
      {
        name: `a message in ${type} may have 64 MiB`,
        attempt: (bytes) => answeredOverHttp(type, frame, { bytes }),
        within: [64 * MIB, [0, ""]],
        beyond: [600 * MIB, [2, expect.stringContaining("over the limit of 64 MiB")]],
      },
      {
        name: `a message in ${type} may hold 1,200,000 lists and objects`,
        attempt: (count) => answeredOverHttp(type, frame, { items: count - 5 }),
        within: [1_200_000, [0, ""]],
        beyond: [20_000_000, [2, expect.stringContaining("over 2,500,000 values")]],
      },
    ]),
    {
      name: "an event of many lines may have 64 MiB",
      attempt: (mib) => inEvent({ items: mib * 1024, item: `\ndata: "${"x".repeat(1019)}",` }),
      within: [63, [0, ""]],
      beyond: [400, [2, expect.stringContaining("over the limit of 64 MiB")]],
    },
    {
      name: "an event of many lines may have 64 MiB in one of them",
      attempt: (bytes) => answeredOverHttp(EVENTS, ["data:\ndata: ", "\ndata:\n\n"], { bytes }),
      within: [64 * MIB, [0, ""]],
      beyond: [600 * MIB, [2, expect.stringContaining("over the limit of 64 MiB")]],
    },
    {
      name: "an event of many lines may hold 1,200,000 lists and objects",
      attempt: (count) => inEvent({ items: count - 5, item: "\ndata:[]," }),
      within: [1_200_000, [0, ""]],
      beyond: [12_000_000, [2, expect.stringContaining("over 2,500,000 values")]],
    },
    {
      name: "a list may have 1,000 pages",
      attempt: (pages) => listed({ pages }),
      within: [1000, [999]],
      beyond: [1e9, [999, expect.stringContaining("never ends")]],
    },
    {
      name: "a tool's name may have 256 characters",
      attempt: (nameLength) => listed({ nameLength }),
      within: [256, [1]],
      beyond: [30 * MIB, [0, expect.stringContaining("skipping a tool")]],
    },
    {
      name: "a tool's definition may nest 200 levels",
      attempt: (levels) => listed({ levels }),
      within: [200, [1]],
      beyond: [100_000, [0, expect.stringContaining("skipping a tool")]],
    },
    {
      name: "the tool cache may have 500 files",
      async attempt(files) {
        const others = Array.from({ length: files - 1 }, (_, n) => [
          `.toolrack/tool-cache/${String(n).padStart(64, "0")}.json`,
          "{}",
        ]);
        const cwd = scratch({
          "toolrack.json": { servers: { s: { ...lavish(), start: "lazy" } } },
          ...Object.fromEntries(others),
        });
        await runCapped(["list"], cwd);
        return readdirSync(join(cwd, ".toolrack/tool-cache")).length;
      },
      within: [500, 500],
      beyond: [3000, 500],
    },
  ],
  scratch,
);
