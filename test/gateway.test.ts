import { request } from "node:http";
import { describe, expect, it } from "vitest";
import { LIMITS } from "../src/gateway/admission.ts";
import { ADMIN_KEY, testGateway } from "./support/gateway.ts";
import { isRunning, journal, puppet } from "./support/servers.ts";

const tool = (name: string, inputSchema: object = { type: "object" }) => ({ name, inputSchema });
const pidOf = (answer) => Number(answer.json.content[0].text);

/** `fetch` will not set Host. */
const statusWith = (url: string, headers: object) =>
  new Promise((resolve, reject) => {
    const options = { headers: { authorization: `Bearer ${ADMIN_KEY}`, ...headers } };
    request(`${url}/mcp-rest/tools/list`, options, (answer) => resolve(answer.resume().statusCode))
      .on("error", reject)
      .end();
  });

describe("the REST door", () => {
  it("speaks LiteLLM's format, and sends a shared tool name to the server that was named", async () => {
    const { send, key } = await testGateway({
      servers: { a: { ...puppet(), env: { WHO: "a" } }, b: { ...puppet(), env: { WHO: "b" } } },
    });
    const mine = await key(["a", "b"]);
    for (const filter of ["server_id", "mcp_server_name"]) {
      const { json } = await send(mine, `/mcp-rest/tools/list/?${filter}=b`);
      expect(json).toMatchObject({ error: null, message: expect.any(String) });
      expect(json.tools[0]).toEqual({
        id: "b:echo",
        name: "echo",
        description: "The echo tool.",
        inputSchema: { type: "object" },
        mcp_info: { server_id: "b", server_name: "b", alias: "b" },
      });
    }
    const { json } = await send(mine, "/mcp-rest/tools/call", { server_id: "b", name: "env" });
    expect(JSON.parse(json.content[0].text).WHO).toBe("b");
  });

  it("answers each outcome with its status and code", async () => {
    const strict = puppet({ tools: [tool("need", { type: "object", required: ["x"] })] });
    const { send, key } = await testGateway({
      servers: {
        p: puppet(),
        quick: { ...puppet(), timeout_seconds: 0.05 },
        strict,
        other: puppet(),
        dead: { command: "no-such-command" },
      },
    });
    const mine = await key(["p", "quick", "strict", "dead"]);
    const cases: [unknown, number, string | undefined][] = [
      [{ server_id: "p", name: "fail", arguments: null }, 200, undefined],
      [{ name: "echo" }, 400, "usage"],
      ["{not json", 400, "usage"],
      [[], 400, "usage"],
      [{ server_id: "p", name: "echo", timeout_seconds: "soon" }, 400, "usage"],
      [{ server_id: "p", name: "echo", arguments: [] }, 400, "invalid_arguments"],
      [{ server_id: "strict", name: "need" }, 400, "invalid_arguments"],
      [{ server_id: "other", name: "echo" }, 403, "not_granted"],
      [{ server_id: "nowhere", name: "echo" }, 403, "not_granted"],
      [{ server_id: "p", name: "ecko" }, 404, "unknown_tool"],
      [{ server_id: "dead", name: "echo" }, 502, "server_unavailable"],
      [{ server_id: "p", name: "reject" }, 502, "server_error"],
      [{ server_id: "quick", name: "hang", timeout_seconds: 500 }, 504, "timeout"],
      [{ server_id: "p", name: "crash" }, 502, "connection_lost"],
    ];
    for (const [body, status, code] of cases) {
      const answer = await send(mine, "/mcp-rest/tools/call", body);
      expect([body, answer.status, answer.json.detail?.error]).toEqual([body, status, code]);
    }
  });

  it("never reports a dead server as an empty list", async () => {
    const { send, key } = await testGateway({ servers: { p: puppet(), dead: { command: "no-such-command" } } });
    expect((await send(await key(["dead"]), "/mcp-rest/tools/list")).status).toBe(502);
    const both = await key(["p", "dead"]);
    expect((await send(both, "/mcp-rest/tools/list?server_id=dead")).status).toBe(502);
    expect((await send(both, "/mcp-rest/tools/list")).json.unavailable).toMatchObject([
      { server: "dead", state: "failed" },
    ]);
    expect((await send(await key(["p"]), "/mcp-rest/tools/list")).text).not.toContain("dead");
  });

  it("keeps the digits of large integers, and carries a 20 MB result", async () => {
    const { send, call } = await testGateway({ servers: { p: puppet() } });
    const raw = await send(ADMIN_KEY, "/mcp-rest/tools/call", '{"tool":"p:raw","arguments":{"id":9007199254740993}}');
    expect(raw.json.content[0].text).toContain('"id":9007199254740993');
    const json = '{"structuredContent":{"id":-9223372036854775807}}';
    expect((await call(ADMIN_KEY, "p:reply", { json })).text).toContain('"id":-9223372036854775807');
    expect((await call(ADMIN_KEY, "p:repeat", { times: 20e6 })).json.content[0].text).toHaveLength(20e6);
  });

  it("cancels upstream when the client goes away", async () => {
    const seen = journal();
    const { url } = await testGateway({ servers: { p: puppet({ journal: seen.path }) } });
    const client = request(`${url}/mcp-rest/tools/call`, { method: "POST", headers: { "x-api-key": ADMIN_KEY } });
    client.on("error", () => {}).end('{"tool":"p:hang"}');
    await expect.poll(() => seen.of("tools/call")).toHaveLength(1);
    client.destroy();
    await expect.poll(() => seen.of("notifications/cancelled")).toHaveLength(1);
  });
});

describe("who gets in", () => {
  it("opens only the two probes, and every documented route exists", async () => {
    const { url, admin, send, key } = await testGateway({});
    const { paths } = (await admin("/openapi.json")).json;
    expect(Object.keys(paths)).toEqual(expect.arrayContaining(["/mcp", "/mcp/{server}", "/v1/messages", "/v1/models"]));
    const agent = await key();
    for (const [path, methods] of Object.entries<object>({
      ...paths,
      "/openapi.json": {},
    })) {
      const body = "post" in methods ? {} : undefined;
      const isProbe = path === "/healthz" || path === "/readyz";
      const bare = await fetch(url + path, { method: body ? "POST" : "GET" });
      expect([path, bare.status, (await send("sk-wrong", path, body)).status]).toEqual([
        path,
        ...(isProbe ? [200, 200] : [401, 401]),
      ]);
      if (path in paths) expect((await admin(path, body)).text, path).not.toContain("No such route");
      // A key may ask about itself, and about no other.
      const asked = path === "/key/info" ? `${path}?key=${await key()}` : path;
      if (/^\/(key|admin)\//.test(path)) expect([path, (await send(agent, asked, body)).status]).toEqual([path, 403]);
    }
  });

  it("keeps a route closed by any method and in any spelling, with one row for each refusal", async () => {
    const { url, admin, key } = await testGateway({});
    const statusOf = (method: string, path: string, headers = {}) =>
      new Promise((resolve, reject) => {
        request(url, { method, path, headers }, (answer) => resolve(answer.resume().statusCode))
          .on("error", reject)
          .end();
      });
    const doors = ["/mcp/", "/%6dcp", "/mcp//", "/mcp/a/b", "/mcp-rest/tools/%63all", "/mcp-rest//tools/list"];
    const admins = ["/admin/servers/", "/%61dmin/servers", "/healthz/../admin/servers", "/console/../key/list"];
    const agent = { authorization: `Bearer ${await key()}` };
    for (const path of doors) expect([path, await statusOf("POST", path)]).toEqual([path, 401]);
    await expect.poll(async () => (await admin("/admin/audit")).json.rows).toHaveLength(doors.length);
    for (const method of ["GET", "HEAD", "OPTIONS", "DELETE"]) {
      for (const path of [...doors, ...admins]) expect([path, await statusOf(method, path)]).toEqual([path, 401]);
      for (const path of admins) expect([path, await statusOf(method, path, agent)]).toEqual([path, 403]);
    }
  });

  it("refuses a foreign Host or Origin, unless the config allows it", async () => {
    const { url } = await testGateway({
      gateway: { allowed_hosts: ["rack.test"], allowed_origins: ["https://app.test"] },
    });
    const cases: [object, number][] = [
      [{ host: "localhost:1" }, 200],
      [{ host: "Rack.test" }, 200],
      [{ host: "other.test" }, 403],
      [{ host: "127.0.0.1.other.test" }, 403],
      [{ origin: url }, 200],
      [{ origin: "https://app.test" }, 200],
      [{ origin: "http://other.test" }, 403],
      [{ origin: "null" }, 403],
    ];
    for (const [headers, status] of cases) expect([headers, await statusWith(url, headers)]).toEqual([headers, status]);
  });

  it("gives a key only its grants and the open servers", async () => {
    const two = () => puppet({ tools: [tool("read"), tool("write")] });
    const config = {
      servers: {
        a: { ...two(), plan_tools: ["read"] },
        b: two(),
        open: { ...puppet({ tools: [tool("x")] }), allow_all_keys: true },
      },
      agents: { review: { tools: ["*:read"], deny: ["open:*"], key: { env: "REVIEW_KEY" } } },
    };
    const { key, list, call } = await testGateway(config, { REVIEW_KEY: "sk-review-0123456789" });
    const only = (mcp_servers: string[]) => ({ object_permission: { mcp_servers } });
    expect(await list(await key())).toEqual(["open:x"]);
    expect(await list(await key([]))).toEqual(["open:x"]);
    expect(await list(await key(["*"]))).toEqual(["open:x"]);
    expect(await list(await key(["b"]))).toEqual(["b:read", "b:write", "open:x"]);
    expect(await list("sk-review-0123456789")).toEqual(["a:read", "b:read"]);
    expect(await list(await key({ agent: "review", ...only(["b"]) }))).toEqual(["b:read"]);
    expect(await list(await key({ agent: "review", ...only([]) }))).toEqual([]);

    const [acting, planning] = [await key(["a"]), await key({ mode: "plan", ...only(["a"]) })];
    expect(await list(acting, { "x-toolrack-mode": "plan" })).toEqual(["a:read"]);
    expect(await list(planning, { "x-toolrack-mode": "act" })).toEqual(["a:read"]);
    expect((await call(acting, "a:write", {}, { "x-toolrack-mode": "plna" })).status).toBe(400);
    expect((await call(acting, "b:read", {}, { "x-toolrack-agent": "review" })).status).toBe(403);
    expect(await list(ADMIN_KEY, { "x-toolrack-agent": "review" })).toEqual(["a:read", "b:read"]);
  });

  it("writes a row for every call and refusal, with arguments only where the config asks", async () => {
    const { key, call, admin, gateway } = await testGateway({
      servers: { p: { ...puppet(), env: { API_TOKEN: "s3cret-value" } }, other: puppet() },
      audit: { arguments: ["p:fail"] },
    });
    const mine = await key({ key_alias: "bot", object_permission: { mcp_servers: ["p"] } });
    const { text } = await call(mine, "p:echo", { a: "é" });
    await call(mine, "p:fail", { note: "s3cret-value" });
    await call(mine, "other:echo");
    await gateway.audit.flush();
    const { rows } = await gateway.store.audit.query({ limit: 10 });
    expect(rows.toSorted((a, b) => a.id - b.id)).toMatchObject([
      {
        key_name: "bot",
        door: "rest",
        server: "p",
        tool: "echo",
        decision: "allow",
        outcome: "ok",
        argument_bytes: 10,
        result_bytes: Buffer.byteLength(text),
      },
      { tool: "fail", outcome: "tool_error", arguments: '{"note":"[redacted]"}' },
      {
        server: "other",
        tool: "echo",
        decision: "deny",
        outcome: "not_granted",
        reason: expect.stringContaining("no grant"),
      },
    ]);
    expect((await admin("/admin/audit")).text).not.toMatch(/é|s3cret/);
  });
});

describe("isolation: key", () => {
  it("gives each key its own instance, and ends it when its key is revoked", async () => {
    const { key, call, admin, gateway } = await testGateway({ servers: { p: { ...puppet(), isolation: "key" } } });
    expect(gateway.runtime.servers.status()).toMatchObject([{ state: "idle", instances: 0 }]);
    const [one, two] = [await key(["p"]), await key(["p"])];
    const [first, second] = [pidOf(await call(one, "p:pid")), pidOf(await call(two, "p:pid"))];
    expect([first === second, pidOf(await call(one, "p:pid"))]).toEqual([false, first]);
    await admin("/key/delete", { keys: [one] });
    await expect.poll(() => isRunning(first)).toBe(false);
    expect(isRunning(second)).toBe(true);
  });

  it("ends an idle instance but never a busy one, and starts another on demand", async () => {
    const { key, call } = await testGateway({
      servers: { p: { ...puppet(), isolation: "key", idle_timeout_seconds: 0.1 } },
    });
    const mine = await key(["p"]);
    expect((await call(mine, "p:slow", { stepMs: 400 })).status).toBe(200);
    const first = pidOf(await call(mine, "p:pid"));
    await expect.poll(() => isRunning(first)).toBe(false);
    expect(pidOf(await call(mine, "p:pid"))).not.toBe(first);
  });
});

describe("reloading", () => {
  it("restarts only what changed, after its calls have finished", async () => {
    const seen = journal();
    const changed = puppet({ journal: seen.path });
    const { call, reload } = await testGateway({ servers: { same: puppet(), changed, removed: puppet() } });
    const pids = async (...names: string[]) =>
      Promise.all(names.map(async (name) => pidOf(await call(ADMIN_KEY, `${name}:pid`))));
    const [same, old, removed] = await pids("same", "changed", "removed");
    const slow = call(ADMIN_KEY, "changed:slow", { stepMs: 1000 });
    await expect.poll(() => seen.of("tools/call")).toHaveLength(2);

    await reload({
      servers: { same: { ...puppet(), exclude_tools: ["echo"] }, changed: { ...changed, env: { A: "1" } } },
    });
    expect((await slow).json.content[0].text).toBe("done");
    const after = await pids("same", "changed");
    expect([after[0], after[1] === old]).toEqual([same, false]);
    expect((await call(ADMIN_KEY, "same:echo")).status).toBe(404);
    await expect.poll(() => [isRunning(old), isRunning(removed)]).toEqual([false, false]);
  });

  it("drops no call while the config changes again and again", async () => {
    const config = (round: number) => ({ servers: { p: { ...puppet({ delayMs: 30 }), env: { ROUND: round } } } });
    const { call, reload } = await testGateway(config(0));
    let isReloading = true;
    const statuses = new Set<number>();
    const callers = Array.from({ length: 4 }, async () => {
      while (isReloading) statuses.add((await call(ADMIN_KEY, "p:slow")).status);
    });
    for (let round = 1; round < 8; round += 2) await Promise.all([reload(config(round)), reload(config(round + 1))]);
    isReloading = false;
    await Promise.all(callers);
    expect([...statuses]).toEqual([200]);
  });

  it("takes everything from a key whose agent is removed", async () => {
    const servers = { p: { ...puppet(), allow_all_keys: true } };
    const { key, list, reload } = await testGateway({ servers, agents: { review: { tools: ["p:*"] } } });
    const mine = await key({ agent: "review" });
    await reload({ servers });
    expect(await list(mine)).toEqual([]);
  });
});

describe("limits", () => {
  it("refuses a body that is too large or too deep, with or without a length", async () => {
    const { url, send, call } = await testGateway({ servers: { p: puppet() } });
    const nested = (depth: number) => `{"tool":"p:pid","arguments":{"a":${"[".repeat(depth)}${"]".repeat(depth)}}}`;
    const statuses = [];
    for (const depth of [99, 100, 1e6])
      statuses.push((await send(ADMIN_KEY, "/mcp-rest/tools/call", nested(depth))).status);
    expect(statuses).toEqual([200, 413, 413]);
    expect((await call(ADMIN_KEY, "p:pid", { a: "x".repeat(LIMITS.bodyBytes - 100) })).status).toBe(200);

    for (const length of [{ "content-length": 2 ** 40 }, {}]) {
      const client = request(`${url}/mcp-rest/tools/call`, {
        method: "POST",
        headers: { "x-api-key": ADMIN_KEY, ...length },
      });
      const answered = new Promise((resolve) => client.on("response", ({ statusCode }) => resolve(statusCode)));
      client.on("error", () => {}).write(Buffer.alloc("content-length" in length ? 1 : LIMITS.bodyBytes + 1, " "));
      expect(await answered).toBe(413);
      client.destroy();
    }
  });

  it("refuses a key with too many calls under way, and serves the others", async () => {
    const { key, call, gateway } = await testGateway({ servers: { p: { ...puppet(), isolation: "shared" } } });
    const [greedy, modest] = [await key(["p"]), await key(["p"])];
    const hanging = Array.from({ length: LIMITS.callsPerKey }, () => call(greedy, "p:hang"));
    await expect.poll(() => gateway.admission.callsInFlight).toBe(LIMITS.callsPerKey);
    expect((await call(greedy, "p:echo")).status).toBe(429);
    expect((await call(modest, "p:crash")).json.detail.error).toBe("connection_lost");
    await Promise.all(hanging);
    expect((await call(greedy, "p:echo")).status).toBe(200);
  });

  it("holds a key to its requests a minute", async () => {
    const { key, call } = await testGateway({ servers: { p: puppet() } });
    const mine = await key({ rpm_limit: 2, object_permission: { mcp_servers: ["p"] } });
    const answers = [await call(mine, "p:echo"), await call(mine, "p:echo"), await call(mine, "p:echo")];
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 429]);
    expect(Number(answers[2].headers.get("retry-after"))).toBeGreaterThan(0);
  });
});
