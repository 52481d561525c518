import { expect, it } from "vitest";
import { ADMIN_KEY, testGateway } from "./support/gateway.ts";
import { journal, puppet } from "./support/servers.ts";

async function setUp() {
  const log = journal();
  const tools = [{ name: "echo", inputSchema: { type: "object" } }];
  const one = () => puppet({ tools, journal: log.path });
  const rack = await testGateway({
    servers: { a: one(), b: one(), c: one(), open: { ...one(), allow_all_keys: true } },
  });
  return { ...rack, ab: await rack.key(["a", "b"]), calls: () => log.of("tools/call") };
}

it("keeps a request to the servers in X-MCP-Servers, and gives it none that its key lacks", async () => {
  const { list, call, ab, calls } = await setUp();
  const only = (servers: string) => ({ "x-mcp-servers": servers });
  expect(await list(ab)).toEqual(["a:echo", "b:echo", "open:echo"]);
  expect(await list(ab, only("a, c"))).toEqual(["a:echo"]);
  expect(await list(ab, only("open"))).toEqual(["open:echo"]);
  expect(await list(ab, only(""))).toEqual([]);
  expect(await list(ADMIN_KEY, only("c"))).toEqual(["c:echo"]);
  for (const tool of ["b:echo", "c:echo", "open:echo"]) {
    expect((await call(ab, tool, {}, only("a,c"))).status, tool).toBe(403);
  }
  expect(calls()).toEqual([]);
  expect((await call(ab, "a:echo", {}, only("a,c"))).status).toBe(200);
});

it("applies X-MCP-Servers at the MCP endpoint", async () => {
  const { send, ab, calls } = await setUp();
  const rpc = (method: string, params: object, headers: object) =>
    send(
      ab,
      "/mcp",
      { jsonrpc: "2.0", id: 1, method, params },
      { accept: "application/json, text/event-stream", ...headers },
    );
  const hello = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "1" } };
  const session = { "mcp-session-id": (await rpc("initialize", hello, {})).headers.get("mcp-session-id") };
  const narrowed = { ...session, "x-mcp-servers": "a" };
  expect((await rpc("tools/list", {}, session)).text).toContain("b__echo");
  expect((await rpc("tools/list", {}, narrowed)).text.match(/\w+__echo/g)).toEqual(["a__echo"]);
  await rpc("tools/call", { name: "b__echo" }, narrowed);
  expect(calls()).toEqual([]);
  await rpc("tools/call", { name: "b__echo" }, session);
  expect(calls()).toHaveLength(1);
});

it("gives a key with no-mcp-servers no server, not even one that allows all keys", async () => {
  const { list, call, key } = await setUp();
  const none = await key(["a", "no-mcp-servers"]);
  expect(await list(none)).toEqual([]);
  expect([(await call(none, "a:echo")).status, (await call(none, "open:echo")).status]).toEqual([403, 403]);
});

it("refuses a narrowing that it would not apply, and names the one that holds", async () => {
  const { send, ab, calls } = await setUp();
  const [CALL, echo] = ["/mcp-rest/tools/call", { tool: "a:echo" }];
  const cases = [
    [CALL, echo, { "x-mcp-access-groups": "dev" }, "X-MCP-Servers"],
    [CALL, echo, { "x-toolrack-mod": "plan" }, "X-Toolrack-Mode"],
    [CALL, { ...echo, mode: "plan" }, {}, "X-Toolrack-Mode: plan"],
    [CALL, { ...echo, agent: "review" }, {}, "a key of that agent"],
    [`${CALL}?mode=plan`, echo, {}, "X-Toolrack-Mode: plan"],
    [`${CALL}?server_id=b`, echo, {}, "X-MCP-Servers"],
    ["/mcp-rest/tools/list?toolset_name=docs", undefined, {}, "in an agent"],
    ["/mcp-rest/tools/list?server=a", undefined, {}, "X-MCP-Servers"],
    ["/mcp?read_only=true", {}, {}, "X-Toolrack-Mode: plan"],
  ] as const;
  for (const [path, body, headers, advice] of cases) {
    expect(await send(ab, path, body, headers), path).toMatchObject({
      status: 400,
      text: expect.stringContaining(advice),
    });
  }
  expect(calls()).toEqual([]);
});
