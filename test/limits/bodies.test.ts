/** What a request may cost before it is known to be allowed, and what its body may cost afterwards. */

import { once } from "node:events";
import { request } from "node:http";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { describe, expect, it, onTestFinished } from "vitest";
import { ADMIN_KEY, serveProcess, testGateway } from "../support/gateway.ts";
import { mcpClient } from "../support/mcp-clients.ts";
import { lavish, MIB, outcomeOf, tryGatewayLimits } from "./capped.ts";

const CALL = "/mcp-rest/tools/call";
const TOO_LARGE = "413 too_large";
const SERVERS = { s: { ...lavish(), isolation: "shared" }, t: { ...lavish(), isolation: "shared" } };
const limitedTo = (rpm_limit: number) => ({ rpm_limit, object_permission: { mcp_servers: ["s"] } });
const callOf = (value: string, tool = "s:measure") => `{"tool":"${tool}","arguments":{"a":${value}}}`;
const listOf = (item: string, count: number) => `[${`${item},`.repeat(count - 1)}${item}]`;
const numbered = (count: number, write: (n: number) => string) => Array.from({ length: count }, (_, n) => write(n));

async function post(url: string, key: string, body: string | Buffer) {
  const response = await fetch(url, { method: "POST", headers: { "x-api-key": key }, body });
  return outcomeOf({ status: response.status, json: await response.json() });
}

/** A request that promises a body, of which the caller sends as much as it likes. */
function promising(url: string, key: string, bytes: number, headers = {}) {
  const client = request(url, { method: "POST", headers: { "x-api-key": key, "content-length": bytes, ...headers } });
  client.on("error", () => {}).flushHeaders();
  onTestFinished(() => void client.destroy());
  const status = new Promise((resolve) => client.on("response", ({ statusCode }) => resolve(statusCode)));
  return { client, status };
}

describe("a large body is refused before any of it has come", () => {
  it.each([CALL, "/mcp", "/v1/chat/completions"])("at %s for a key with no grant", async (path) => {
    const { url, key } = await testGateway({ servers: SERVERS });
    expect(await promising(url + path, await key({}), 30 * MIB).status).toBe(403);
  });

  it.each([
    [CALL, {}],
    ["/mcp", {}],
    ["/mcp", { "mcp-method": "tools/call" }],
  ])("at %s with %j for a key that has used up its minute, until its limit is raised", async (path, headers) => {
    const { url, key, call, admin } = await testGateway({ servers: SERVERS });
    const mine = await key(limitedTo(1));
    expect((await call(mine, "s:measure")).status).toBe(200);
    expect(await promising(url + path, mine, 30 * MIB, headers).status).toBe(429);
    await admin("/key/update", { key: mine, rpm_limit: 5 });
    expect(await post(url + CALL, mine, callOf(`"${"x".repeat(MIB)}"`))).toBe(200);
  });
});

it("gives a large call that lacks its grant a row with the size of its body", async () => {
  const { url, key, admin } = await testGateway({ servers: SERVERS });
  const body = callOf(listOf("1", 50_000), "t:measure");
  expect(await post(url + CALL, await key(["s"]), body)).toMatch(/^403/);
  expect((await admin("/admin/audit")).json.rows).toMatchObject([{ decision: "deny", argument_bytes: body.length }]);
});

describe("requests that are not calls", { timeout: 60_000 }, () => {
  it("are refused past 600 a minute, and leave the key its calls", async () => {
    const { url, key, call } = await testGateway({ servers: SERVERS });
    const mine = await key(limitedTo(2));
    const headers = { "x-api-key": mine };
    const statuses = [];
    for (let n = 0; n < 601; n++) {
      const response = await fetch(`${url}/mcp-rest/outputs/out_0000000000000000?offset=1`, { headers });
      await response.text();
      statuses.push(response.status);
    }
    expect(statuses).toEqual([...Array(600).fill(404), 429]);
    expect((await fetch(`${url}/mcp-rest/outputs/out_0000000000000000?grep=(a%2B)%2B$`, { headers })).status).toBe(429);
    expect(await post(`${url}/mcp`, mine, '{"jsonrpc":"2.0","id":1,"method":"tools/list"}')).toBe("429 rate_limited");
    expect((await call(mine, "s:measure")).status).toBe(200);
  });

  it.each(["older", "newer"])("do not use up rpm_limit for an %s MCP client that lists and pages", async (era) => {
    const { url, key } = await testGateway({ servers: SERVERS, max_output_chars: 100 });
    const { client, call } = await mcpClient(era, { url: `${url}/mcp`, key: await key(limitedTo(1)) });
    await client.listTools();
    await client.listResources();
    const { id } = (await call("s__long", { bytes: 2000 }))._meta["toolrack/output"].text;
    for (const offset of [100, 200, 300]) expect((await call("read_output", { id, offset })).isError).toBeUndefined();
    expect((await call("s__measure", {}))._meta["toolrack/error"].code).toBe("rate_limited");
  });
});

const sending =
  (write: (size: number) => string) =>
  async (size: number, { url, key }) =>
    post(url + CALL, await key(["s"]), callOf(write(size)));

tryGatewayLimits([
  {
    name: "a body may hold 240,000 integers of 19 digits",
    attempt: sending((count) => listOf("1234567890123456789", count)),
    within: [240_000, 200],
    beyond: [1_500_000, TOO_LARGE],
  },
  {
    name: "an answer may hold 240,000 integers of 19 digits",
    attempt: async (count, { call }) =>
      outcomeOf(await call(ADMIN_KEY, "s:crowded", { count, item: "1234567890123456789" })),
    within: [240_000, 200],
    beyond: [1_500_000, TOO_LARGE],
  },
  {
    name: "an object in a body may have 220,000 members",
    attempt: sending((count) => `{${numbered(count, (n) => `"${n.toString(36)}":1`)}}`),
    within: [220_000, 200],
    beyond: [2_500_000, TOO_LARGE],
  },
  {
    name: "a body may hold 4,800,000 short numbers",
    attempt: sending((count) => listOf("1", count)),
    within: [4_800_000, 200],
    beyond: [5_100_000, TOO_LARGE],
  },
  {
    name: "a body in pieces of one byte is refused before the pieces fill the heap",
    async attempt(pieces, { url }) {
      const socket = connect(Number(new URL(url).port), "127.0.0.1").on("error", () => {});
      onTestFinished(() => void socket.destroy());
      const call = callOf("1");
      socket.write(`POST ${CALL} HTTP/1.1\r\nhost: localhost\r\nx-api-key: ${ADMIN_KEY}\r\n`);
      socket.write(`transfer-encoding: chunked\r\n\r\n${"1\r\n \r\n".repeat(pieces)}`);
      socket.write(`${call.length.toString(16)}\r\n${call}\r\n0\r\n\r\n`);
      return String((await once(socket, "data"))[0]).split(" ")[1];
    },
    within: [10_000, "200"],
    beyond: [8_000_000, "429"],
  },
]);

describe("with a heap of 400 MiB", { timeout: 180_000 }, () => {
  const capped = (config = {}) =>
    serveProcess({ servers: SERVERS, ...config }, { NODE_OPTIONS: "--max-old-space-size=400" });

  it.each([
    ["20 MB of text", 8, () => `"${"é€".repeat(4_000_000)}"`],
    ["a million objects", 8, () => listOf("{}", 1_000_000)],
  ])("answers calls of %s from several keys at once, a few at a time", async (_, count, value) => {
    const { url, key } = await capped();
    const keys = [await key(["s"]), await key(["s"]), await key(["s"]), await key(["s"])];
    const body = Buffer.from(callOf(value()));
    const outcomes = Array.from({ length: count }, (_, n) => post(url + CALL, keys[n % keys.length], body));
    expect(await Promise.all(outcomes)).toEqual(Array(count).fill(200));
  });

  it("serves a key while others have stopped in the middle of over 512 MiB of bodies", async () => {
    const { url, key, call } = await capped();
    const most = Buffer.alloc(30 * MIB, " ");
    const statuses = [];
    for (let n = 0; n < 19; n++) {
      const { client, status } = promising(url + CALL, await key(["s"]), 32 * MIB);
      status.then((code) => statuses.push(code));
      await Promise.race([new Promise((done) => client.write(most, done)), status]);
    }
    await expect.poll(() => statuses.slice(0, 2)).toEqual([429, 429]);
    expect((await call(await key(["s"]), "s:measure", { a: "x".repeat(100_000) })).status).toBe(200);
  });

  it.each([
    ["escapes", `"${"\\n".repeat(15_000_000)}"`],
    ["white space", `${" ".repeat(30_000_000)}1`],
    ["300,000 tokens for embeddings", listOf("12345", 300_000)],
    ["objects with the same names", listOf('{"a":1,"b":1,"c":1,"d":1,"e":1,"f":1,"g":1,"h":1}', 41_000)],
  ])("finds the model in a large request of %s", async (_, value) => {
    const provider = await testGateway({ servers: {} });
    const { url, key } = await capped({ llm: { openai: { url: provider.url } } });
    const headers = { "x-api-key": await key({ models: ["small"] }) };
    const client = request(`${url}/v1/chat/completions`, { method: "POST", headers });
    const [answer] = await once(client.end(`{"a":${value},"model":"large"}`), "response");
    expect(await text(answer)).toContain("no grant for the model large");
  });
});
