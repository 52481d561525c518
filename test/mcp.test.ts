import { describe, expect, it, onTestFinished, vi } from "vitest";
import { SESSION_LIMITS } from "../src/gateway/mcp/sessions.ts";
import { ADMIN_KEY, testGateway } from "./support/gateway.ts";
import { modernServer, wireServer } from "./support/http-servers.ts";
import { ANSWERS, ERAS, mcpClient, talkative, wireClient } from "./support/mcp-clients.ts";
import { journal } from "./support/servers.ts";

const BIG = "9007199254740993";

describe.each(ERAS)("for the %s client", (era) => {
  it("keeps a server's own names and instructions at its path, and refuses other servers' paths", async () => {
    const gateway = await testGateway({ servers: { a: talkative("older"), b: { url: (await modernServer()).url } } });
    const key = await gateway.key(["a"]);
    const user = await mcpClient(era, { url: `${gateway.url}/mcp/a/`, key });
    expect(await user.names()).toContain("echo");
    expect(user.client.getInstructions()).toBe("Ask away.");
    expect((await user.call("echo", { text: 1 }))._meta).toMatchObject({
      "toolrack/error": { code: "invalid_arguments" },
    });
    await expect(user.call("missing")).rejects.toMatchObject({ code: -32602, data: { code: "unknown_tool" } });
    for (const path of ["/mcp/b", "/mcp/none"]) expect((await gateway.send(key, path, {})).status).toBe(403);
  });

  it("gives the same answers with the fast lane on and off, and runs each call once", async () => {
    const results = [
      `{"content":[{"type":"text","text":"é","odd":1}],"extra":${BIG}}`,
      `{"structuredContent":{"n":${BIG}}}`,
      '{"content":[],"structuredContent":[1]}',
      '{"content":[],"isError":true,"_meta":{"own":1}}',
      '{"content":7}',
    ];
    const received = [];
    const upstream = await wireServer("JSON", (args) => {
      received.push(args);
      return results[args.n];
    });
    onTestFinished(() => void vi.unstubAllEnvs());
    const answersWith = async (lane) => {
      vi.stubEnv("TOOLRACK_FAST_LANE", lane);
      const gateway = await testGateway({ servers: { w: { url: upstream.url } } });
      const { send } = await wireClient(era, `${gateway.url}/mcp`, ADMIN_KEY);
      const call = (params, options) => send("tools/call", { name: "w__raw", arguments: { n: 0 }, ...params }, options);
      const edit = (text) => text.replace('"id":1', `"id":${BIG}`);
      const [before, after] = era === "newer" ? ['"_meta":{', ","] : ['"params":{', "},"];
      const opening = era === "newer" ? before : `${before}"_meta":{`;
      const withToken = (token) => ({
        edit: (text) => text.replace(before, `${opening}"progressToken":${token}${after}`),
      });
      return Promise.all([
        ...results.map((_, n) => call({ arguments: { n } }, { edit })),
        call({}, withToken('"p"')),
        call({}, withToken("{}")),
        call({ name: "w__none" }),
        call({ arguments: [] }),
        call({ name: undefined }),
        call({}, { more: { "x-toolrack-mode": "plan" } }),
        call({}, { more: { "content-type": "text/plain" } }),
        call({}, { more: { "mcp-protocol-version": "1999-01-01" } }),
        call({ _meta: { "io.modelcontextprotocol/protocolVersion": 5 } }),
      ]);
    };
    const [on, off] = [await answersWith("1"), await answersWith("0")];
    const seen = (answers) => answers.map(({ status, json }) => ({ status, json }));
    expect(seen(on)).toEqual(seen(off));
    expect(received).toHaveLength(2 * (results.length + 1));
    for (const laned of [0, results.length]) expect(on[laned].text).not.toBe(off[laned].text);
    for (const [first, second] of [on, off]) {
      for (const part of [`"id":${BIG}`, `"extra":${BIG}`, '"odd":1']) expect(first.text).toContain(part);
      expect(second.text).toContain(`"structuredContent":{"n":${BIG}}`);
    }
  });

  it("cancels the call upstream when the client disconnects", async () => {
    const upstream = await modernServer();
    const gateway = await testGateway({ servers: { m: { url: upstream.url } } });
    const { send } = await wireClient(era, `${gateway.url}/mcp/m`, ADMIN_KEY);
    const stop = new AbortController();
    send("tools/call", { name: "hold" }, { signal: stop.signal }).catch(() => {});
    await expect.poll(() => upstream.runs).toHaveLength(1);
    stop.abort();
    await expect.poll(() => upstream.runs[0].signal.aborted).toBe(true);
  });

  it("tells a key of changes to its own tools alone", async () => {
    const [one, two] = [await modernServer(), await modernServer()];
    const gateway = await testGateway({ servers: { one: { url: one.url }, two: { url: two.url } } });
    const keys = [await gateway.key(["one"]), await gateway.key(["two"])];
    const [first, second] = await Promise.all(keys.map((key) => mcpClient(era, { url: `${gateway.url}/mcp`, key })));
    await Promise.all([first.listen(), second.listen()]);
    one.tools.push({ name: "new", inputSchema: { type: "object" } });
    one.announce();
    await expect.poll(() => first.heard("tools/list_changed")).toHaveLength(1);
    await second.names();
    expect(second.heard("tools/list_changed")).toEqual([]);
    await gateway.admin("/key/update", { key: keys[1], mode: "plan" });
    await expect.poll(() => second.heard("tools/list_changed")).toHaveLength(1);
    expect(await second.names()).toEqual([]);
  });

  it("ends a key's stream when it is revoked, and every stream on draining", async () => {
    const gateway = await testGateway({ servers: {} });
    const stream = async (key) => {
      const { send, headers } = await wireClient(era, `${gateway.url}/mcp`, key);
      if (era === "older") return (await fetch(`${gateway.url}/mcp`, { headers })).text();
      return (await send("subscriptions/listen", { notifications: { toolsListChanged: true } })).text;
    };
    const key = await gateway.key();
    const [revoked, drained] = [stream(key), stream(ADMIN_KEY)];
    await expect.poll(() => gateway.gateway.runtime.servers.listenerCount("notice")).toBe(2);
    await gateway.admin("/key/delete", { keys: [key] });
    await revoked;
    await expect.poll(() => gateway.gateway.runtime.servers.listenerCount("notice")).toBe(1);
    await gateway.gateway.close();
    expect(await drained).toContain(era === "older" ? ": open" : "complete");
  });
});

describe("sessions", () => {
  it("belong to one key and path, work at another gateway, and are gone once deleted", async () => {
    const config = { servers: { m: { url: (await modernServer()).url } } };
    const [first, second] = [await testGateway(config), await testGateway(config)];
    const { send, headers } = await wireClient("older", `${first.url}/mcp`, ADMIN_KEY);
    const call = (options) => send("tools/call", { name: "m__echo", arguments: { text: "hi" } }, options);
    expect((await call({ to: `${second.url}/mcp` })).json.result.content[0].text).toBe("hi");
    expect((await call({ to: `${first.url}/mcp/m` })).status).toBe(404);
    expect((await call({ more: { authorization: `Bearer ${await first.key(["m"])}` } })).status).toBe(404);
    expect((await fetch(`${first.url}/mcp`, { method: "DELETE", headers })).status).toBe(200);
    expect((await call()).status).toBe(404);
  });

  it("are limited to those in use, so that a client which never closes one is not locked out", async () => {
    const url = `${(await testGateway({ servers: {} })).url}/mcp`;
    const idle = await wireClient("older", url, ADMIN_KEY);
    const streams = [];
    for (let count = 0; count < SESSION_LIMITS.perKey; count += 1) {
      streams.push(await fetch(url, { headers: (await wireClient("older", url, ADMIN_KEY)).headers }));
    }
    expect(streams.every(({ ok }) => ok)).toBe(true);
    expect((await idle.send("ping")).status).toBe(429);
    await streams[0].body.cancel();
    await expect.poll(async () => (await idle.send("ping")).status).toBe(200);
  });
});

describe("questions", () => {
  it.each(ERAS)("bind an input round with the %s server to its key and arguments", async (era) => {
    const seen = journal();
    const gateway = await testGateway({ servers: { a: talkative(era, { journal: seen.path }) } });
    const { send } = await wireClient("newer", `${gateway.url}/mcp/a`, await gateway.key(["a"]), { elicitation: {} });
    const request = { name: "ask", arguments: { kind: "elicit" } };
    const { requestState, inputRequests } = (await send("tools/call", request)).json.result;
    const retry = {
      ...request,
      requestState,
      inputResponses: { [Object.keys(inputRequests)[0]]: ANSWERS["elicitation/create"] },
    };
    const refused = [
      await send("tools/call", retry, { more: { authorization: `Bearer ${await gateway.key(["a"])}` } }),
      await send("tools/call", { ...retry, arguments: { kind: "sample" } }),
      await send("tools/call", { ...retry, requestState: `x${requestState}` }),
    ];
    expect(refused.map(({ json }) => json.error.code)).toEqual([-32602, -32602, -32602]);
    expect((await send("tools/call", retry)).json.result.content[0].text).toContain("answered");
    expect(seen.of("asked")).toHaveLength(1);
  });

  it("and logs of a shared older server reach nobody while two keys could be meant", async () => {
    const seen = journal();
    const gateway = await testGateway({
      servers: { a: { ...talkative("older", { journal: seen.path }), isolation: "shared" } },
    });
    const user = await mcpClient("older", { url: `${gateway.url}/mcp/a`, key: await gateway.key(["a"]) });
    gateway.call(await gateway.key(["a"]), "a:wait").catch(() => {});
    await expect.poll(() => seen.of("waiting")).toHaveLength(1);
    expect((await user.call("ask", { kind: "elicit" })).content[0].text).toContain("cannot tell which caller");
    await user.call("report");
    expect([user.asked, user.heard("message")]).toEqual([[], []]);
    expect(Object.keys(seen.of("initialized")[0].capabilities).sort()).toEqual([
      "elicitation",
      "extensions",
      "sampling",
    ]);
  });
});

it("routes resources by list and template, under a grant for the whole server", async () => {
  const gateway = await testGateway({
    servers: { a: talkative("older"), b: talkative("newer", { label: "b" }) },
    agents: { part: { tools: ["a:echo"] } },
  });
  const key = await gateway.key({ object_permission: { mcp_servers: ["a", "b"] }, mode: "plan" });
  const { client } = await mcpClient("older", { url: `${gateway.url}/mcp`, key });
  const read = async (uri) => (await client.readResource({ uri })).contents[0].text;
  expect([await read("note://a"), await read("note://b"), await read("b://pages/7")]).toEqual(["a", "b", "b"]);
  await expect(read("note://both")).rejects.toThrow("/mcp/a, /mcp/b");
  await expect(read("note://none")).rejects.toMatchObject({ data: { code: "not_found" } });

  const part = await mcpClient("older", { url: `${gateway.url}/mcp/a`, key: await gateway.key({ agent: "part" }) });
  await expect(part.client.readResource({ uri: "note://a" })).rejects.toMatchObject({ data: { code: "not_granted" } });
  await expect
    .poll(async () => (await gateway.admin("/admin/audit")).text)
    .toContain('"server":"b","tool":"resources/read"');
});

it("refuses a call whose mirrored header differs from its argument", async () => {
  const upstream = await modernServer();
  upstream.tools[0].inputSchema.properties = { text: { type: "string", "x-mcp-header": "Text" } };
  const gateway = await testGateway({ servers: { m: { url: upstream.url } } });
  const { send } = await wireClient("newer", `${gateway.url}/mcp/m`, ADMIN_KEY);
  const statusWith = async (more) =>
    (await send("tools/call", { name: "echo", arguments: { text: "hi" } }, { more })).status;
  const headers = [{}, { "mcp-param-text": "ho" }, { "mcp-param-text": "hi" }, { "mcp-param-text": "=?base64?aGk=?=" }];
  expect(await Promise.all(headers.map(statusWith))).toEqual([400, 400, 200, 200]);
});
