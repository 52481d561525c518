import { request } from "node:http";
import { text } from "node:stream/consumers";
import { describe, expect, it } from "vitest";
import { testGateway } from "../support/gateway.ts";
import { sessionServer } from "../support/http-servers.ts";
import { ERAS, talkative, wireClient } from "../support/mcp-clients.ts";

const APP = "https://app.test";

async function start(config = {}) {
  const web = await sessionServer();
  web.release();
  const gateway = await testGateway({ servers: { web: { url: web.url } }, ...config });
  return { ...gateway, secret: await gateway.key(["web"]) };
}

describe.each(ERAS)("a client of the %s era", (era) => {
  const call = (name, _meta = {}) => ({
    name,
    arguments: { text: "hi" },
    _meta: {
      ..._meta,
      ...(era === "newer" && {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientCapabilities": {},
      }),
    },
  });

  it.each(["*/*", "application/json", "application/*", "Application/JSON, text/event-stream;q=0"])(
    "that accepts %s gets JSON",
    async (accept) => {
      const { url, secret } = await start();
      const { send } = await wireClient(era, `${url}/mcp/web`, secret);
      const more = { accept };
      const [listed, called] = [
        await send("tools/list", {}, { more }),
        await send("tools/call", call("echo"), { more }),
      ];
      for (const { status, headers } of [listed, called]) {
        expect([status, headers.get("content-type")]).toEqual([200, "application/json"]);
      }
      expect([listed.json.result.tools.length, called.json.result.content[0].text]).toEqual([2, "hi"]);
    },
  );

  it.each([
    ["application/json", "application/json"],
    ["*/*", "text/event-stream"],
    ["text/event-stream", "text/event-stream"],
  ])("that accepts %s and asks for progress gets %s", async (accept, type) => {
    const { url, secret } = await start();
    const { send } = await wireClient(era, `${url}/mcp/web`, secret);
    const { headers, json } = await send("tools/call", call("hold", { progressToken: 1 }), { more: { accept } });
    expect([headers.get("content-type"), json.result.content[0].text]).toEqual([type, "hi"]);
  });

  it("at an allowed origin can read answers, streams and refusals", async () => {
    const { url, secret } = await start({ gateway: { allowed_origins: [APP] } });
    const { send } = await wireClient(era, `${url}/mcp/web`, secret);
    const more = { origin: APP };
    const answers = [
      await send("tools/call", call("echo"), { more }),
      await send("tools/call", call("hold", { progressToken: 1 }), { more }),
      await send("tools/list", {}, { more: { ...more, authorization: "Bearer wrong" } }),
    ];
    expect(answers.map(({ status }) => status)).toEqual([200, 200, 401]);
    for (const { headers } of answers) {
      expect([headers.get("access-control-allow-origin"), headers.get("vary")]).toEqual([APP, "Origin"]);
      expect(headers.get("access-control-expose-headers")).toMatch(/Mcp-Session-Id.*WWW-Authenticate/);
    }
  });
});

describe("an older client", () => {
  it("that sends no Accept opens a session and gets JSON", async () => {
    const { url, secret } = await start();
    const params = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "a", version: "1" } };
    const headers = { authorization: `Bearer ${secret}`, "content-type": "application/json" };
    const answer = await new Promise((resolve) =>
      request(`${url}/mcp`, { method: "POST", headers }, resolve).end(
        JSON.stringify({ jsonrpc: "2.0", id: 1, method: "initialize", params }),
      ),
    );
    expect(answer.headers).toMatchObject({ "content-type": "application/json", "mcp-session-id": expect.any(String) });
    expect(JSON.parse(await text(answer)).result.protocolVersion).toBe("2025-11-25");
  });

  it("that accepts only JSON gets a list of answers to a batch", async () => {
    const { url, secret } = await start();
    const { send } = await wireClient("older", `${url}/mcp`, secret);
    const { json } = await send("ping", {}, { more: { accept: "application/json" }, edit: (one) => `[${one}]` });
    expect(json).toEqual([{ jsonrpc: "2.0", id: 1, result: {} }]);
  });

  it("that accepts only JSON is not waited for when a server asks it something", async () => {
    const gateway = await testGateway({ servers: { t: { ...talkative("older"), timeout_seconds: 3600 } } });
    const { send } = await wireClient("older", `${gateway.url}/mcp/t`, await gateway.key(["t"]), { elicitation: {} });
    const { text } = await send(
      "tools/call",
      { name: "ask", arguments: { kind: "elicit" } },
      { more: { accept: "application/json" } },
    );
    expect(text).toContain("does not accept text/event-stream");
  });

  it.each([
    ["*/*", 200],
    ["application/json", 406],
  ])("that opens its stream with Accept: %s gets %i", async (accept, status) => {
    const { url, secret } = await start();
    const { headers } = await wireClient("older", `${url}/mcp`, secret);
    const response = await fetch(`${url}/mcp`, { headers: { ...headers, accept } });
    await response.body.cancel();
    expect(response.status).toBe(status);
  });
});

describe("a preflight", () => {
  const preflight = async (url, origin) => {
    const asked = {
      "access-control-request-method": "POST",
      "access-control-request-headers": "authorization,mcp-param-a",
    };
    const { status, headers } = await fetch(url, { method: "OPTIONS", headers: { origin, ...asked } });
    return { status, granted: Object.fromEntries([...headers].filter(([name]) => name.startsWith("access-control-"))) };
  };

  it.each(["/mcp", "/mcp/web", "/mcp-rest/tools/call"])("from an allowed origin to %s needs no key", async (path) => {
    const { url } = await start({ gateway: { allowed_origins: [APP] } });
    expect(await preflight(url + path, APP)).toEqual({
      status: 204,
      granted: {
        "access-control-allow-origin": APP,
        "access-control-allow-methods": "GET, POST, DELETE",
        "access-control-allow-headers": "authorization,mcp-param-a",
        "access-control-max-age": "600",
      },
    });
  });

  it("is granted nothing from another origin, at the operator's routes, or once the origin is removed", async () => {
    const { url, reload } = await start({ gateway: { allowed_origins: [APP] } });
    for (const origin of ["https://other.test", "https://app.test.other.test", "null"]) {
      expect(await preflight(`${url}/mcp`, origin)).toEqual({ status: 403, granted: {} });
    }
    for (const path of ["/key/generate", "/admin/servers", "/metrics"]) {
      expect(await preflight(url + path, APP)).toEqual({ status: 401, granted: {} });
    }
    await reload({ servers: {} });
    expect(await preflight(`${url}/mcp`, APP)).toEqual({ status: 403, granted: {} });
  });
});
