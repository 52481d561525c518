import type { ServerResponse } from "node:http";
import { afterEach, describe, expect, it, vi } from "vitest";
import { testGateway } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import { modernServer, sessionServer, sseServer } from "../support/http-servers.ts";
import { testRack, textOf } from "../support/rack.ts";

const JSON_TYPE = { "content-type": "application/json" };
const STREAM_TYPE = { "content-type": "text/event-stream" };
const headers = { Authorization: "Bearer tok-4f9a1c77e2b05d38" };
const rackAt = (url, more = {}) => testRack({ servers: { web: { url, ...more } } });
const echo = async (view) => textOf(await view.call("web:echo", { text: "hi" }));
const on = (method, answer) => (received, response) =>
  received.message?.method === method && answer(response, received.message, received.headers);
const rpc = (members) => JSON.stringify({ jsonrpc: "2.0", ...members });
const said = (id, more = {}) => rpc({ id, result: { content: [{ type: "text", text: "raw" }] }, ...more });
const failed = (id, message) => rpc({ id, error: { code: -32000, message } });
const event = (data) => `event: message\ndata: ${data}\n\n`;
const gets = (web) => web.requests.filter(({ verb }) => verb === "GET");

/** The clock runs as usual, and can be put forward. */
const fakeClock = () =>
  vi.useFakeTimers({ toFake: ["setTimeout", "clearTimeout", "performance"], shouldAdvanceTime: true });

afterEach(() => {
  vi.useRealTimers();
  vi.unstubAllEnvs();
});

describe("an older server that refuses server/discover", () => {
  it.each([400, 401, 403, 404, 405, 410, 422, 501, 200])("with status %i is connected", async (status) => {
    const refuse = (response) => response.writeHead(status, JSON_TYPE).end(failed(null, "Method not found"));
    const web = await sessionServer({ intercept: on("server/discover", refuse) });
    expect(await echo((await rackAt(web.url, { headers })).view)).toBe("hi");
    expect(web.of("initialize")).toHaveLength(1);
  });

  it("with an OAuth challenge is connected, if it takes initialize", async () => {
    const refuse = (response) => response.writeHead(401, { "www-authenticate": "Bearer" }).end();
    const web = await sessionServer({ intercept: on("server/discover", refuse) });
    expect(await echo((await rackAt(web.url)).view)).toBe("hi");
  });

  it("is told from a newer one that refuses the credential", async () => {
    const intercept = on("server/discover", (response) => response.writeHead(401).end());
    const { rack } = await rackAt((await modernServer({ legacy: "reject", intercept })).url, { headers });
    expect(rack.status()[0].error).toContain("check the credentials");
  });
});

describe.each(["1", "0"])("with TOOLRACK_FAST_LANE=%s", (lane) => {
  const open = async (options, more = {}) => {
    vi.stubEnv("TOOLRACK_FAST_LANE", lane);
    const web = await sessionServer(options);
    return { web, ...(await rackAt(web.url, { timeout_seconds: 3600, ...more })) };
  };
  const answering = (type, body) => ({
    intercept: on("tools/call", (response, { id }) => response.writeHead(200, type).end(body(id))),
  });

  it.each([
    ["JSON labelled as a stream", STREAM_TYPE, said],
    [
      "indented JSON labelled as a stream",
      STREAM_TYPE,
      (id) => `\uFEFF\n${JSON.stringify(JSON.parse(said(id)), null, 2)}`,
    ],
    ["a stream labelled as JSON", JSON_TYPE, (id) => event(said(id))],
    ["JSON labelled as text", { "content-type": "text/plain" }, said],
    ["JSON with no label", {}, said],
    ["a stream with no label", {}, (id) => `\uFEFF: hello\n\n${event(said(id))}`],
    ["an id echoed as a string", JSON_TYPE, (id) => said(String(id))],
    ["a null error beside the result", JSON_TYPE, (id) => said(id, { error: null })],
    [
      "a null error beside a long result",
      JSON_TYPE,
      (id) => said(id, { error: null }).replace('"result":{', `$&"rows":"${"x".repeat(100_000)}",`),
    ],
    ["a streamed null error beside the result", STREAM_TYPE, (id) => event(said(id, { error: null }))],
  ])("a call is answered by %s", async (_name, type, body) => {
    const { web, view } = await open(answering(type, body));
    expect(await echo(view)).toBe("raw");
    expect(web.of("tools/call")).toHaveLength(1);
  });

  it.each([
    ["an error with a null id", JSON_TYPE, () => failed(null, "disk full"), "error -32000: disk full"],
    ["a streamed error with a null id", STREAM_TYPE, () => event(failed(null, "disk full")), "-32000: disk full"],
    ["an error with no id", JSON_TYPE, () => failed(undefined, "disk full"), "error -32000: disk full"],
    ["a bare error", JSON_TYPE, () => '{"error":"disk full"}', "disk full"],
    ["JSON that is no message", JSON_TYPE, () => '{"ok":true}', "its answer is JSON, but no JSON-RPC message"],
    ["broken JSON", STREAM_TYPE, () => '{"jsonrpc":', "its answer is not valid JSON"],
  ])("a call fails with the cause at %s", async (_name, type, body, cause) => {
    const { web, view } = await open(answering(type, body));
    await expect(echo(view)).rejects.toThrow(cause);
    expect(web.of("tools/call")).toHaveLength(1);
  });

  it("a stream with the wrong label is read as it comes, in pieces of any size", async () => {
    let finish = () => {};
    const intercept = on("tools/call", async (response, { id }) => {
      finish = () => response.end(event(said(id)));
      response.writeHead(200, JSON_TYPE);
      const progress = rpc({ method: "notifications/progress", params: { progressToken: id, progress: 1 } });
      for (const piece of event(progress)) await new Promise((done) => response.write(piece, () => setImmediate(done)));
    });
    const { view } = await open({ intercept });
    expect(textOf(await view.call("web:echo", {}, { onProgress: () => finish() }))).toBe("raw");
  });

  it.each([
    [401, "Unauthorized: Session not found"],
    [403, "Invalid session ID"],
    [400, failed(null, "Bad Request: Server not initialized")],
    [400, failed(1001, "No valid session ID provided")],
    [410, ""],
  ])("a session that is refused with %i %s is renewed, and the call runs once", async (...expired) => {
    const { web, view } = await open({ expired });
    web.sessions.clear();
    expect(await echo(view)).toBe("hi");
    expect([web.runs.length, web.of("initialize").length]).toEqual([1, 2]);
  });

  it.each([200, 500, 503])("a session whose loss is told with %i is renewed for the next call", async (status) => {
    const { web, view } = await open({ expired: [status, failed(null, "Session not found")] });
    web.sessions.clear();
    await expect(echo(view)).rejects.toThrow("Session not found");
    expect(web.of("tools/call")).toHaveLength(1);
    expect(await echo(view)).toBe("hi");
  });

  it.each([200, 400, 403])("a tool's own lost session, told with %i, ends no session", async (status) => {
    const refuse = (response, { id }) =>
      response.writeHead(status, JSON_TYPE).end(failed(id, "Browser session not found"));
    const { web, view } = await open({ intercept: on("tools/call", refuse) });
    for (const _ of [1, 2]) await expect(echo(view)).rejects.toThrow("Browser session not found");
    expect([web.of("tools/call").length, web.of("initialize").length]).toEqual([2, 1]);
  });

  it.each([400, 401, 403, 410])(
    "a tool that tells of its own lost session in plain text with %i runs once",
    async (status) => {
      const refuse = (response) => response.writeHead(status).end("The shop's session has expired");
      const { web, view } = await open({ intercept: on("tools/call", refuse) }, { headers });
      await expect(echo(view)).rejects.toThrow(`HTTP ${status}`);
      expect([web.of("tools/call").length, web.of("initialize").length]).toEqual([1, 1]);
    },
  );

  it("a session is renewed at a restarted server that still answers ping", async () => {
    const intercept = on("ping", (response, { id }) => response.writeHead(200, JSON_TYPE).end(rpc({ id, result: {} })));
    const { web, view } = await open({ intercept, expired: [400, failed(1001, "Server not initialized")] });
    web.sessions.clear();
    expect(await echo(view)).toBe("hi");
  });

  it("a 401 that names no session blames the credentials", async () => {
    const { web, view } = await open({ expired: [401, "Bad token"] }, { headers });
    web.sessions.clear();
    await expect(echo(view)).rejects.toThrow("check the credentials");
    expect(web.of("tools/call")).toHaveLength(1);
  });

  it("a balancer's cookies go back beside the config's, until it removes them", async () => {
    const intercept = ({ message, headers }, response) => {
      if (message?.method === "initialize")
        response.setHeader("set-cookie", ["node=b; HttpOnly", "once=1", "far=1; Path=/other", "x=1; Domain=a.test"]);
      else if (!headers.cookie.includes("node=b")) return response.writeHead(404).end();
      if (message?.method === "tools/call") response.setHeader("set-cookie", "once=; Max-Age=0");
    };
    const { web, view } = await open({ intercept }, { headers: { Cookie: "team=red; node=a" } });
    expect([await echo(view), await echo(view)]).toEqual(["hi", "hi"]);
    const sent = web.of("tools/call").map(({ headers }) => headers.cookie);
    expect(sent).toEqual(["team=red; node=b; once=1", "team=red; node=b"]);
  });

  it.each([200, 500])("a cookie that an error with status %i quotes is hidden", async (status) => {
    const intercept = ({ message, headers }, response) => {
      if (message?.method === "initialize") response.setHeader("set-cookie", "sid=c00kie-5ecret");
      return message?.method === "tools/call" && response.writeHead(status).end(failed(message.id, headers.cookie));
    };
    const { view, logs } = await open({ intercept });
    await expect(echo(view)).rejects.toThrow("sid=[redacted]");
    expect(JSON.stringify(logs)).not.toContain("c00kie");
  });

  it.each([
    [429, "Nothing was called."],
    [503, "The tool may have run"],
  ])("Retry-After with %i pauses that tool alone, and the call is not sent again", async (status, afterword) => {
    fakeClock();
    let calls = 0;
    const limit = (response) => ++calls === 1 && response.writeHead(status, { "retry-after": "120" }).end();
    const { web, view } = await open({ intercept: on("tools/call", limit) });
    await expect(echo(view)).rejects.toThrow(new RegExp(`HTTP ${status} .* try again in 1\\d\\d s\\. ${afterword}`));
    await expect(echo(view)).rejects.toThrow(/try again in 1\d\d s\. Nothing was called/);
    expect(calls).toBe(1);
    web.release();
    expect(textOf(await view.call("web:hold"))).toBe("hold");
    vi.advanceTimersByTime(120_000);
    expect(await echo(view)).toBe("hi");
  });
});

it("keeps each key's cookies to its own instance", async () => {
  let opened = 0;
  const intercept = on("initialize", (response) => void response.setHeader("set-cookie", `node=${++opened}`));
  const web = await sessionServer({ intercept });
  const { key, call } = await testGateway({ servers: { web: { url: web.url } } });
  const [first, second] = [await key(["web"]), await key(["web"])];
  for (const one of [first, second, first]) expect((await call(one, "web:echo")).headers.has("set-cookie")).toBe(false);
  expect(web.of("tools/call").map(({ headers }) => headers.cookie)).toEqual(["node=1", "node=2", "node=1"]);
  expect(web.of("initialize").map(({ headers }) => headers.cookie)).toEqual([undefined, undefined]);
});

it.each(["key", "shared"])("lets no key's Retry-After stop another key, with isolation: %s", async (isolation) => {
  let calls = 0;
  const limit = (response) => ++calls === 1 && response.writeHead(429, { "retry-after": "3600" }).end();
  const web = await sessionServer({ intercept: on("tools/call", limit) });
  const { key, call } = await testGateway({ servers: { web: { url: web.url, isolation } } });
  const [first, second] = [await key(["web"]), await key(["web"])];
  expect((await call(first, "web:echo")).status).toBe(502);
  expect((await call(second, "web:echo")).status).toBe(200);
});

it("keeps no more than 50 cookies", async () => {
  const cookies = Array.from({ length: 60 }, (_, index) => `c${index}=1`);
  const web = await sessionServer({
    intercept: on("initialize", (response) => void response.setHeader("set-cookie", cookies)),
  });
  await echo((await rackAt(web.url)).view);
  expect(web.of("tools/call")[0].headers.cookie).toBe(cookies.slice(10).join("; "));
});

describe("a handshake", () => {
  const patient = { startup_timeout_seconds: 3600 };

  it("is completed by JSON that is labelled as a stream", async () => {
    const result = { protocolVersion: "2025-06-18", capabilities: {}, serverInfo: { name: "a", version: "1" } };
    const web = await serve((_request, response, { message }) =>
      response.writeHead(200, STREAM_TYPE).end(rpc({ id: message?.id, result: { ...result, tools: [] } })),
    );
    expect((await rackAt(web.url, patient)).rack.status()[0].state).toBe("ready");
  });

  it.each([
    ["a stream of plain text", "Welcome!", "the stream ended with no answer"],
    ["an error with a null id", event(failed(null, "no licence")), "no licence"],
  ])("fails with the cause at %s", async (_name, body, cause) => {
    const web = await serve((_request, response) => response.writeHead(200, STREAM_TYPE).end(body));
    expect((await rackAt(web.url, patient)).rack.status()[0].error).toContain(cause);
  });

  it.each([{ type: "sse" }, {}])("names the message address that answers 404, given %j", async (type) => {
    const intercept = ({ path }, response) => path.startsWith("/messages") && response.writeHead(404).end();
    const web = await sseServer({ intercept });
    const { error } = (await rackAt(web.url, type)).rack.status()[0];
    expect(error).toContain(`its message address ${web.origin}/messages answered HTTP 404 Not Found`);
  });

  it("names replicas as the cause where a new session is unknown at once", async () => {
    const intercept = ({ headers }, response) => headers["mcp-session-id"] && response.writeHead(404).end();
    const { rack } = await rackAt((await sessionServer({ intercept })).url);
    expect(rack.status()[0].error).toContain("does not know the session that it has just opened");
  });
});

describe("Retry-After while connecting", () => {
  const BY_ITS_CLOCK = { date: "Mon, 01 Jan 2001 00:00:00 GMT", "retry-after": "Mon, 01 Jan 2001 00:02:00 GMT" };

  it.each([
    ["429 and seconds", 429, { "retry-after": "120" }, {}],
    ["503 and a date", 503, BY_ITS_CLOCK, {}],
    ["a lazy server", 429, { "retry-after": "120" }, { start: "lazy" }],
    ["HTTP+SSE", 429, { "retry-after": "120" }, { type: "sse" }],
  ])("is waited out, and callers are told how long: %s", async (_name, status, pause, more) => {
    fakeClock();
    let requests = 0;
    const intercept = (_received, response) => ++requests === 1 && response.writeHead(status, pause).end();
    const web = await ("type" in more ? sseServer : sessionServer)({ intercept });
    const { view } = await rackAt(web.url, more);
    await expect(echo(view)).rejects.toThrow(new RegExp(`HTTP ${status} .* try again in 1\\d\\d s`));
    await vi.advanceTimersByTimeAsync(60_000);
    await expect(echo(view)).rejects.toThrow(/try again in [1-6]\d s/);
    expect(requests).toBe(1);
    await vi.advanceTimersByTimeAsync(60_000);
    await expect.poll(() => echo(view)).toBe("hi");
  });
});

describe("the stream of notifications", () => {
  /** Each call gives the sockets time to carry what the step before it began. */
  const getsWithin = async (seconds, type, body) => {
    fakeClock();
    const intercept = ({ verb }, response) => verb === "GET" && response.writeHead(200, type).end(body);
    const web = await sessionServer({ intercept });
    const { view } = await rackAt(web.url);
    for (let step = 0; step < seconds * 2; step += 1) {
      await vi.advanceTimersByTimeAsync(500);
      await echo(view);
    }
    expect(web.of("initialize")).toHaveLength(1);
    return gets(web).length;
  };

  it.each([
    ["text/plain", "POST here"],
    ["application/json", '{"status":"ok"}'],
  ])("is asked for once where the answer is %s", async (type, body) => {
    expect(await getsWithin(5, { "content-type": type }, body)).toBe(1);
  });

  it.each(["", "retry: 0\nid: 1\ndata:\n\n"])(
    "is asked for ever more rarely where it ends at once after %j",
    async (body) => {
      const count = await getsWithin(40, STREAM_TYPE, body);
      expect(count).toBeGreaterThan(4);
      expect(count).toBeLessThan(15);
    },
  );
});

it("fails the only call under way when an HTTP+SSE server sends an error with a null id", async () => {
  let stream: ServerResponse;
  const intercept = ({ verb, message }, response) => {
    if (verb === "GET") stream = response;
    if (message?.method !== "tools/call") return false;
    stream.write(event(failed(null, "disk full")));
    return response.writeHead(202).end();
  };
  const { view } = await rackAt((await sseServer({ intercept })).url, { timeout_seconds: 3600 });
  await expect(echo(view)).rejects.toThrow("error -32000: disk full");
});

describe("an error with a null id from a process", () => {
  const SCRIPT = `
    const say = (members) => console.log(JSON.stringify({ jsonrpc: "2.0", ...members }));
    const stray = (message) => say({ id: null, error: { code: -32600, message } });
    const waiting = [];
    require("node:readline").createInterface({ input: process.stdin }).on("line", (line) => {
      const { id, method, params } = JSON.parse(line);
      if (id === undefined) return stray("unknown notification");
      if (method === "initialize") return say({ id, result: { ...params, capabilities: { tools: {} } } });
      if (method === "tools/list") return say({ id, result: { tools: [{ name: "run", inputSchema: { type: "object" } }] } });
      if (params.arguments.fails) stray("cannot read that");
      else waiting.push(id);
      if (params.arguments.ends) for (const id of waiting.splice(0)) say({ id, result: { content: [] } });
    });`;
  const start = () =>
    testRack({ servers: { p: { command: process.execPath, args: ["-e", SCRIPT], timeout_seconds: 3600 } } });

  it("fails the only call under way, and no request where it answers a notification", async () => {
    const { view } = await start();
    await expect(view.call("p:run", { fails: true })).rejects.toThrow("error -32600: cannot read that");
  });

  it("fails neither of two calls, and is named when one times out", async () => {
    fakeClock();
    const { view } = await start();
    await view.call("p:run", { ends: true });
    const good = view.call("p:run");
    const bad = view.call("p:run", { fails: true, ends: true }).catch((error) => error);
    expect(await good).toMatchObject({ content: [] });
    vi.advanceTimersByTime(3600_000);
    expect(await bad).toMatchObject({ code: "timeout", message: expect.stringContaining("cannot read that") });
  });
});
