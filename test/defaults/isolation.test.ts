import { describe, expect, it } from "vitest";
import { ADMIN_KEY, testGateway } from "../support/gateway.ts";
import { sessionServer } from "../support/http-servers.ts";
import { ERAS, mcpClient } from "../support/mcp-clients.ts";
import { isRunning, journal, puppet, referenceServer } from "../support/servers.ts";

const pidOf = ({ json }) => Number(json.content[0].text);

describe("with no isolation set", () => {
  it("gives each key its own session at an HTTP server", async () => {
    const server = await sessionServer();
    const { key, call } = await testGateway({ servers: { web: { url: server.url } } });
    const [one, two] = [await key(["web"]), await key(["web"])];
    for (const caller of [one, two, one, two]) expect((await call(caller, "web:echo")).status).toBe(200);
    const calls = server.requests.filter(({ message }) => message?.method === "tools/call");
    const [a, b, c, d] = calls.map(({ headers }) => headers["mcp-session-id"]);
    expect([a === b, c, d]).toEqual([false, a, b]);
  });

  it.each(ERAS)("keeps a resource that one key's call made from another %s client", async (era) => {
    const { key, url } = await testGateway({ servers: { e: referenceServer("everything") } });
    const connect = async () => mcpClient(era, { url: `${url}/mcp`, key: await key(["e"]) });
    const [maker, other] = [await connect(), await connect()];
    const made = await maker.call("e__gzip-file-as-resource", { name: "mine.gz", data: "data:text/plain,private" });
    const { uri } = made.content[0];
    const urisOf = async ({ client }) => (await client.listResources()).resources.map((resource) => resource.uri);
    expect(await urisOf(maker)).toContain(uri);
    expect(await urisOf(other)).not.toContain(uri);
    await expect(other.client.readResource({ uri })).rejects.toThrow(/not found/);
    expect((await maker.client.readResource({ uri })).contents).toHaveLength(1);
  });

  it("runs one process for one key, and none for keys that only list or are refused", async () => {
    const seen = journal();
    const { key, call, list, admin } = await testGateway({
      servers: { p: puppet({ journal: seen.path }) },
      agents: { narrow: { tools: ["p:echo"] } },
    });
    const [worker, idler] = [await key(["p"]), await key({ agent: "narrow" })];
    await call(worker, "p:pid");
    expect(await list(idler)).toEqual(["p:echo"]);
    expect((await call(idler, "p:pid")).status).toBe(403);
    expect((await admin("/admin/servers")).json.servers).toMatchObject([{ state: "ready", instances: 1 }]);
    expect(await list(ADMIN_KEY)).toContain("p:pid");
    expect(seen.of("start")).toHaveLength(1);
  });

  it("gives keys that arrive together an instance each, the admin too", async () => {
    const { key, call } = await testGateway({ servers: { p: puppet({ delayMs: 100 }) } });
    const keys = [ADMIN_KEY, await key(["p"]), await key(["p"]), await key(["p"])];
    const pids = await Promise.all([...keys, ...keys].map(async (one) => pidOf(await call(one, "p:pid"))));
    expect([new Set(pids).size, pids.slice(4)]).toEqual([4, pids.slice(0, 4)]);
  });

  it("shows no key the tools that another's call brought about", async () => {
    const { key, call, list } = await testGateway({ servers: { p: puppet() } });
    const [one, two] = [await key(["p"]), await key(["p"])];
    await call(one, "p:retool", { tools: [{ name: "private", inputSchema: {} }] });
    await expect.poll(() => list(one)).toContain("p:private");
    expect(await list(two)).not.toContain("p:private");
    expect((await call(two, "p:private")).status).toBe(404);
  });

  it("shows a key that has only listed a tool which the server gained for everyone", async () => {
    const server = await sessionServer();
    const { key, call, list, gateway } = await testGateway({ servers: { web: { url: server.url } } });
    const [one, two] = [await key(["web"]), await key(["web"])];
    await call(one, "web:echo");
    expect(await list(two)).toEqual(["web:echo", "web:hold"]);
    server.tools.push({ name: "fresh", inputSchema: { type: "object" } });
    server.sessions.clear();
    await call(one, "web:echo");
    await expect.poll(() => list(two)).toContain("web:fresh");
    expect(gateway.runtime.servers.status()).toMatchObject([{ instances: 1 }]);
  });

  it("refuses a key past max_instances and names the way on, until an instance has ended", async () => {
    const { key, call, admin } = await testGateway({ servers: { p: { ...puppet(), max_instances: 2 } } });
    const [one, two, three] = [await key(["p"]), await key(["p"]), await key(["p"])];
    await call(one, "p:pid");
    const second = pidOf(await call(two, "p:pid"));
    const refused = await call(three, "p:pid");
    expect([refused.status, refused.json.detail.message]).toEqual([503, expect.stringContaining("max_instances")]);
    await admin("/key/delete", { keys: [two] });
    await expect.poll(() => isRunning(second)).toBe(false);
    expect((await call(three, "p:pid")).status).toBe(200);
  });
});

it("shares one instance under isolation: shared", async () => {
  const { key, call } = await testGateway({ servers: { p: { ...puppet(), isolation: "shared" } } });
  const [one, two] = [await key(["p"]), await key(["p"])];
  expect(pidOf(await call(one, "p:pid"))).toBe(pidOf(await call(two, "p:pid")));
});
