import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { gzipSync } from "node:zlib";
import Anthropic from "@anthropic-ai/sdk";
import OpenAI from "openai";
import { describe, expect, it, onTestFinished } from "vitest";
import { runCli } from "./support/cli.ts";
import { ADMIN_KEY, testGateway } from "./support/gateway.ts";
import { scratch } from "./support/scratch.ts";

const CHAT = "/v1/chat/completions";
const MODELS = ["big-1", "small-1", "big-2", "small-2"];
const AGENTS = { cheap: { tools: ["*"], models: ["small-*"] }, toolsOnly: { tools: ["*"] } };

type Answer = (response: ServerResponse, request: IncomingMessage) => unknown;

/** Pages its list as Anthropic's API does. */
const plainly: Answer = (response, { url = "" }) => {
  const { pathname, searchParams } = new URL(url, "http://provider");
  const data = MODELS.slice(0, Number(searchParams.get("limit") ?? 20)).map((id) => ({ id }));
  const page = { data, has_more: data.length < MODELS.length, first_id: data[0].id, last_id: data.at(-1).id };
  const list = pathname.startsWith("/anthropic") ? page : { object: "list", data, models: MODELS };
  response.writeHead(200, { "content-type": "application/json" });
  response.end(JSON.stringify(pathname.endsWith("/models") ? list : { id: "a private answer" }));
};

async function startProvider(answer = plainly) {
  const seen: { url?: string; type?: string; body: string }[] = [];
  const provider = createServer(async (request, response) => {
    seen.push({ url: request.url, type: request.headers["content-type"], body: await text(request) });
    answer(response, request);
  });
  await once(provider.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => provider.close().closeAllConnections());
  const root = `http://127.0.0.1:${(provider.address() as AddressInfo).port}`;
  return { seen, llm: { openai: { url: `${root}/openai` }, anthropic: { url: `${root}/anthropic` } } };
}

async function setUp(answer?: Answer) {
  const { seen, llm } = await startProvider(answer);
  const rack = await testGateway({ llm, agents: AGENTS, audit: { arguments: true } });
  return {
    ...rack,
    seen,
    llm,
    cheap: await rack.key({ agent: "cheap", key_alias: "ci" }),
    async usable(key: string, headers?: Record<string, string>): Promise<string[]> {
      const answers = await Promise.all(MODELS.map((model) => rack.send(key, CHAT, { model }, headers)));
      return MODELS.filter((_, at) => answers[at].status === 200);
    },
    rows: async () => (await rack.admin("/admin/audit?after=0")).json.rows,
  };
}

describe("a grant of models", () => {
  it.each([
    [{}, []],
    [{ object_permission: { mcp_servers: ["a"] } }, []],
    [{ models: [] }, []],
    [{ agent: "toolsOnly" }, []],
    [{ agent: "toolsOnly", models: ["*"] }, []],
    [{ agent: "cheap" }, ["small-1", "small-2"]],
    [{ agent: "cheap", models: [] }, []],
    [{ agent: "cheap", models: ["*-1"] }, ["small-1"]],
    [{ models: ["big-?", "SMALL-1"] }, ["big-1", "big-2"]],
    [{ models: ["*"] }, MODELS],
  ])("lets a key made with %j spend on %j alone", async (settings, models) => {
    const { key, usable, seen } = await setUp();
    expect(await usable(await key(settings))).toEqual(models);
    expect(seen).toHaveLength(models.length);
  });

  it("keeps a key with none from every model route, and names the way on", async () => {
    const { key, send, seen } = await setUp();
    const [bare, ofAgent] = [await key(), await key({ agent: "toolsOnly" })];
    for (const path of [CHAT, "/responses", "/v1/responses/input_tokens", "/messages", "/v1/messages/count_tokens"]) {
      expect((await send(bare, path, { model: "small-1" })).text).toContain("toolrack keys update KEY --model");
    }
    for (const path of ["/v1/models", "/models/small-1"]) {
      expect(await send(ofAgent, path)).toMatchObject({
        status: 403,
        text: expect.stringContaining("agents.toolsOnly.models"),
      });
    }
    expect(seen).toEqual([]);
  });

  it("is every model for the admin, or the agent's that it names", async () => {
    const { usable } = await setUp();
    expect(await usable(ADMIN_KEY)).toEqual(MODELS);
    expect(await usable(ADMIN_KEY, { "x-toolrack-agent": "cheap" })).toEqual(["small-1", "small-2"]);
  });

  it("follows an update of the key and an edit of the config", async () => {
    const { usable, cheap, admin, reload, llm } = await setUp();
    await admin("/key/update", { key: cheap, models: ["*-2"] });
    expect(await usable(cheap)).toEqual(["small-2"]);
    await reload({ llm, agents: { cheap: { models: ["big-*"] } } });
    expect(await usable(cheap)).toEqual(["big-2"]);
    await reload({ llm });
    expect(await usable(cheap)).toEqual([]);
  });

  it("is set, shown and cleared by the keys command", async () => {
    const { url, usable } = await setUp();
    const options = { cwd: scratch(), env: { TOOLRACK_URL: url, TOOLRACK_ADMIN_KEY: ADMIN_KEY } };
    const keys = async (...args: string[]) => (await runCli(["keys", ...args], options)).stdout.trim();
    const key = await keys("create", "--model", "big-1", "--model", "small-*");
    expect(await usable(key)).toEqual(["big-1", "small-1", "small-2"]);
    expect(await keys("list")).toMatch(/MODELS[\s\S]*big-1,small-\*/);
    await keys("update", key, "--clear", "model");
    expect(await usable(key)).toEqual([]);
  });

  it.each([
    [[], "200 200"],
    [["--agent", "toolsOnly"], "200 200"],
    [["--agent", "cheap"], "200 403"],
  ])("under toolrack run %j is narrowed only by a list that the agent has", async (flags, statuses) => {
    const { llm } = await startProvider();
    const script = `
      const { OPENAI_BASE_URL: url, OPENAI_API_KEY: key } = process.env;
      const ask = (model) => fetch(url + "/responses", {
        method: "POST", headers: { authorization: "Bearer " + key }, body: JSON.stringify({ model }) });
      console.log((await ask("small-1")).status + " " + (await ask("big-1")).status);`;
    const cwd = scratch({ "toolrack.json": { llm, agents: AGENTS }, "agent.mjs": script });
    expect((await runCli(["run", ...flags, "--", process.execPath, "agent.mjs"], { cwd })).stdout).toBe(
      `${statuses}\n`,
    );
  });
});

describe("a key with some models", () => {
  it("is refused wherever a provider could read another model", async () => {
    const { send, cheap, seen, url } = await setUp();
    const model = "small-1";
    const bodies = [
      '{"model":"big-1","model":"small-1"}',
      '{"model":"small-1","mod\\u0065l":"big-1"}',
      '{"model":"small-1"} {"model":"big-1"}',
      '{"model":"small-1",}',
      { model, Model: "big-1" },
      { model, fallbackſ: ["big-1"] },
      { MODEL: model },
      {},
      [{ model }],
      { model: null },
      { model: [model] },
      { model: "small-1,big-1" },
      { model: "small-1/../big-1" },
      { model, models: ["big-1"] },
      { model, fallbacks: [{ model: "big-1" }] },
      { model, fallbacks: [{ [model]: ["big-1"] }] },
      { model, fallbacks: "default" },
      { model, context_window_fallbacks: [{ [model]: ["big-1"] }] },
      { model, user_config: { model_list: [] } },
      { model, extra_body: { model: "big-1" } },
      { model, tools: [{ type: "advisor_20260301", model: "big-1" }] },
      { model, tools: [{ type: "image_generation" }] },
      { model, input: [{ tools: [{ type: "image_generation", model: "big-1" }] }] },
    ];
    for (const body of bodies) expect((await send(cheap, CHAT, body)).status, JSON.stringify(body)).toBe(403);
    expect((await send(cheap, `${CHAT}?model=big-1`, { model })).status).toBe(403);
    expect((await send(cheap, CHAT, { model }, { "x-model": "big-1" })).status).toBe(403);
    for (const id of ["big-1", "small-1,big-1", "/"])
      expect((await send(cheap, `/v1/models/${id}`)).status, id).toBe(403);
    const headers = { authorization: `Bearer ${cheap}`, "content-encoding": "gzip" };
    const compressed = await fetch(url + CHAT, { method: "POST", headers, body: gzipSync(JSON.stringify({ model })) });
    expect([compressed.status, await compressed.text()]).toEqual([403, expect.stringContaining("send it plain")]);
    expect(seen).toEqual([]);
  });

  it("sends what names only its own, byte for byte and as JSON", async () => {
    const { send, cheap, seen } = await setUp();
    const body = JSON.stringify({
      model: "small-1",
      fallbacks: ["small-2", { model: "small-2", max_tokens: 1 }],
      metadata: { model: "a label" },
      messages: [{ role: "assistant", content: [{ type: "tool_use", input: { model: "a car" } }] }],
      tools: [{ name: "buy", input_schema: { properties: { model: { type: "string" } } } }],
    });
    await send(cheap, "/v1/messages?beta=true", body, { "content-type": "application/x-www-form-urlencoded" });
    await send(cheap, "/v1/models/small%2D1");
    expect(seen).toMatchObject([
      { url: "/anthropic/v1/messages?beta=true", type: "application/json", body },
      { url: "/openai/v1/models/small-1" },
    ]);
  });

  it("lists only those, to both families' clients", async () => {
    const { url, cheap: apiKey, send } = await setUp();
    const openai = new OpenAI({ baseURL: `${url}/v1`, apiKey });
    const anthropic = new Anthropic({ baseURL: url, apiKey, authToken: null });
    for (const list of [() => openai.models.list(), () => anthropic.models.list({ limit: 1 })]) {
      const ids = [];
      for await (const { id } of list()) ids.push(id);
      expect(ids).toEqual(["small-1", "small-2"]);
    }
    for (const headers of [{}, { "anthropic-version": "2023-06-01" }]) {
      expect((await send(apiKey, "/v1/models", undefined, headers)).text).not.toContain("big");
    }
  });

  it.each(['{"models":["big-1"]}', "big-1"])("gets nothing of the list %s, which cannot be filtered", async (list) => {
    const { send, cheap } = await setUp((response) => response.end(list));
    expect(await send(cheap, "/v1/models")).toMatchObject({ status: 502, text: expect.not.stringContaining("big") });
  });
});

describe("the audit trail", () => {
  it("has one row for each model request and refusal, and nothing that was said", async () => {
    const { send, cheap, key, rows } = await setUp((response, request) =>
      request.url === "/anthropic/v1/messages"
        ? response.writeHead(400).end("a private error")
        : plainly(response, request),
    );
    const asking = (model: string) => ({ model, messages: [{ role: "user", content: "a private question" }] });
    const limited = await key({ models: ["*"], rpm_limit: 1, key_alias: "slow" });
    const { text: answer } = await send(cheap, CHAT, asking("small-1"));
    await send(cheap, "/v1/messages", asking("small-2"));
    await send(cheap, CHAT, asking("big-1"));
    await send(cheap, CHAT, "a private mistake");
    await send(cheap, CHAT, asking("small-1"), { "x-toolrack-mode": "pln" });
    await send(limited, "/v1/models");
    await send(limited, "/v1/models");
    await send("sk-unknown", CHAT, asking("small-1"));

    const all = await rows();
    expect(all.map((row) => [row.door, row.key_name, row.tool, row.decision, row.outcome].join(" "))).toEqual([
      "llm ci small-1 allow ok",
      "llm ci small-2 allow tool_error",
      "llm ci big-1 deny not_granted",
      "llm ci  deny not_granted",
      "llm ci  deny usage",
      "llm slow  allow ok",
      "llm slow  deny rate_limited",
      "llm -  deny unauthorized",
    ]);
    expect(all[0]).toMatchObject({
      agent: "cheap",
      reason: "POST /v1/chat/completions: The provider answered 200.",
      argument_bytes: JSON.stringify(asking("small-1")).length,
      result_bytes: answer.length,
    });
    expect(JSON.stringify(all)).not.toContain("private");
  });

  it("has a row for a stream that the agent leaves", async () => {
    const { url, cheap, rows } = await setUp((response) => response.write("data: {}\n\n"));
    const leave = new AbortController();
    const headers = { authorization: `Bearer ${cheap}` };
    await fetch(url + CHAT, { method: "POST", headers, body: '{"model":"small-1"}', signal: leave.signal });
    leave.abort();
    await expect.poll(rows).toMatchObject([{ tool: "small-1", decision: "allow", outcome: "aborted" }]);
  });
});
