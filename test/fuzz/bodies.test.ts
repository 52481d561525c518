import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import fc from "fast-check";
import { expect, it, onTestFinished } from "vitest";
import { noteFor } from "../../src/llm/prompts.ts";
import { puppet } from "../support/servers.ts";
import { CODES, fuzzedGateway, INITIALIZE, MODERN_META, modernHeaders, rpc } from "./doors.ts";
import { mutatedJson } from "./mutations.ts";
import { fuzz } from "./runs.ts";

const inputSchema = {
  type: "object",
  properties: { text: { type: "string" }, list: { type: "array" } },
  required: ["text"],
};
const CONFIG = {
  servers: { p: puppet({ tools: [{ name: "echo", inputSchema }] }) },
  agents: { review: { tools: ["p:*"] } },
  rules: [{ tools: ["p:*"], when: "args.text == 'no'", effect: "deny" }],
  audit: { arguments: true },
};
const ARGS = { text: "a", list: [1, { b: null }] };

/** A request for each sample, with its body mutated. */
function requests<Sample extends { body: object }>(samples: Sample[]) {
  const bodies = samples.map(({ body }) => body);
  return fc.noBias(
    fc.oneof(...samples.map((sample) => mutatedJson(sample.body, bodies).map((body) => ({ ...sample, body })))),
  );
}

function parsed(bytes: string) {
  try {
    return JSON.parse(new TextDecoder("utf-8", { fatal: true }).decode(Buffer.from(bytes, "latin1")));
  } catch {
    return undefined;
  }
}

/** The gateway with its fast lanes on, and one with them off that must answer alike. */
async function twins() {
  return Promise.all([fuzzedGateway(CONFIG), fuzzedGateway(CONFIG, { TOOLRACK_FAST_LANE: "0" })]);
}

function expectCodedRefusal({ status, json, text }) {
  expect(status >= 400 && status < 500, text).toBe(true);
  expect(CODES).toContain(json.detail.error);
}

async function expectServing(gateway) {
  const { result, text } = await gateway.call("rest", "p:echo", { text: "next" });
  expect(result?.content, text).toEqual([{ type: "text", text: '{"text":"next"}' }]);
  gateway.expectNoFault();
}

it("REST passes a call's arguments on as they were sent, or refuses it with a code", async () => {
  const gateways = await twins();
  const cases = requests([
    { body: { server_id: "p", name: "echo", arguments: ARGS } },
    { body: { tool: "p:echo", arguments: ARGS, timeout_seconds: 30, max_output_chars: 0 } },
  ]);
  await fuzz(80, cases, async ({ body }) => {
    const [answer, twin] = await Promise.all(gateways.map(({ post }) => post("/mcp-rest/tools/call", body)));
    const sent = parsed(body);
    // A tiny deadline may pass or not, and a cut result has an id of its own.
    const [seconds, chars] = [sent?.timeout_seconds, sent?.max_output_chars].map((n) =>
      typeof n === "number" ? n : NaN,
    );
    if ((seconds > 0 && seconds < 30) || chars > 0) expect(answer.status).not.toBe(500);
    else {
      if (answer.status !== 200) expectCodedRefusal(answer);
      else expect(answer.json.content[0].text).toBe(JSON.stringify(sent.arguments));
      expect([answer.status, answer.json]).toEqual([twin.status, twin.json]);
    }
    await expectServing(gateways[0]);
  });
});

it("MCP answers any message of either era in JSON-RPC, alike with and without the fast lane", async () => {
  const gateways = await twins();
  const call = { name: "p__echo", arguments: ARGS };
  const shared = [
    ...Array(5).fill(["tools/call", call]),
    ["tools/list", { cursor: "a" }],
    ["resources/read", { uri: "file:///a" }],
    ["prompts/get", { name: "p__a", arguments: { a: "b" } }],
    ["completion/complete", { ref: { type: "ref/prompt", name: "p__a" }, argument: { name: "a", value: "b" } }],
  ];
  const modern = [
    ...shared,
    ["server/discover", {}],
    ["tools/call", { ...call, requestState: "a", inputResponses: { input: {} } }],
  ];
  const older = [
    ...shared,
    ["tools/call", { ...call, _meta: { progressToken: 1, traceparent: `00-${"1".repeat(32)}-${"1".repeat(16)}-01` } }],
    ["initialize", INITIALIZE],
    ["logging/setLevel", { level: "info" }],
    ["resources/subscribe", { uri: "file:///a" }],
  ];
  const cases = requests([
    ...modern.map(([method, params]) => ({
      headers: modernHeaders(method, params.name ?? params.uri),
      body: rpc(method, { ...params, _meta: MODERN_META }),
    })),
    ...older.map(([method, params]) => ({ body: rpc(method, params) })),
    { body: { jsonrpc: "2.0", method: "notifications/cancelled", params: { requestId: 1 } } },
    { body: { jsonrpc: "2.0", id: 1, result: { action: "accept" } } },
    { body: [rpc("ping")] },
  ]);
  await fuzz(80, cases, async ({ headers, body }) => {
    const [answer, twin] = await Promise.all(
      gateways.map(({ post, session }) => post("/mcp", body, headers ?? session)),
    );
    const { status, json, text } = answer;
    expect(status, text).toBeLessThan(500);
    if (status === 413) expectCodedRefusal(answer);
    else if (status !== 202) {
      expect(json, text).toMatchObject({ jsonrpc: "2.0" });
      expect("result" in json, text).toBe(!("error" in json));
      expect(json.error?.data?.code, text).not.toBe("internal");
      if (json.result) expect([parsed(body)].flat().map((message) => message.id)).toContainEqual(json.id);
    }
    expect([status, json]).toEqual([twin.status, twin.json]);
    await expectServing(gateways[0]);
  });
});

it("the admin routes do what a body says, or refuse it with a code and change no key", async () => {
  const gateway = await fuzzedGateway(CONFIG);
  const settings = {
    agent: "review",
    mode: "plan",
    duration: "1d",
    rpm_limit: 5,
    object_permission: { mcp_servers: ["p"] },
  };
  const cases = requests([
    {
      path: "/key/generate",
      body: { key: "sk-of-the-fuzzer", key_alias: "new", metadata: { a: 1 }, models: ["a"], ...settings },
    },
    { path: "/key/generate", body: { role: "metrics" } },
    { path: "/key/update", body: { key: "old", key_alias: "new", ...settings } },
    { path: "/key/delete", body: { keys: ["old"], key_aliases: ["old"] } },
    { path: "/admin/approvals/apr_1/deny", body: { reason: "a" } },
  ]);
  const keys = async () => (await gateway.admin("/key/list?return_full_object=true")).json.keys;
  await gateway.key({ key_alias: "old" });
  await fuzz(60, cases, async ({ path, body }) => {
    const before = await keys();
    const answer = await gateway.post(path, body);
    const after = await keys();
    if (answer.status === 200) {
      const { key, warnings, ...changed } = answer.json;
      if (path === "/key/delete") expect(after).toEqual([]);
      else expect(after).toContainEqual(changed);
      if (after.length > 0) await gateway.admin("/key/delete", { keys: after.map(({ token }) => token) });
      await gateway.key({ key_alias: "old" });
    } else {
      expectCodedRefusal(answer);
      expect(after).toEqual(before);
    }
    await expectServing(gateway);
  });
});

it("the model routes pass on any body, and add at most the note", async () => {
  const provider = createServer(async (request, response) => {
    response.end(JSON.stringify({ received: (await buffer(request)).toString("latin1") }));
  });
  await once(provider.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void provider.close().closeAllConnections());
  const url = `http://127.0.0.1:${provider.address().port}`;
  const gateway = await fuzzedGateway({ ...CONFIG, llm: { openai: { url }, anthropic: { url } } });

  const blocks = [{ type: "text", text: "a", cache_control: { type: "ephemeral" } }];
  const user = { role: "user", content: "a" };
  const cases = requests([
    {
      path: "/v1/chat/completions",
      body: { messages: [{ role: "system", content: "a" }, { role: "developer", content: blocks }, user] },
    },
    { path: "/v1/responses", body: { instructions: "a", input: [user] } },
    { path: "/v1/messages", body: { system: blocks, messages: [user] } },
    { path: "/v1/messages", body: { system: "a", messages: [user] } },
  ]);
  const note = JSON.stringify(noteFor("toolrack")).slice(1, -1);
  await fuzz(80, cases, async ({ path, body }) => {
    const { status, json, text } = await gateway.post(path, body);
    expect(status, text).toBe(200);
    if (json.received !== body) {
      const { removed, added } = difference(body, json.received);
      expect(["", "null"]).toContain(removed);
      expect(added.length - note.length).toBeLessThan(50);
      expect([parsed(body), parsed(json.received)]).not.toContain(undefined);
      expect(json.received.split(note)).toHaveLength(2);
    }
    gateway.expectNoFault();
  });
});

/** What is left of each when their common start and end are taken away. */
function difference(before: string, after: string) {
  let [start, end] = [0, 0];
  while (start < before.length && before[start] === after[start]) start += 1;
  while (start + end < before.length && before.at(-1 - end) === after.at(-1 - end)) end += 1;
  return { removed: before.slice(start, before.length - end), added: after.slice(start, after.length - end) };
}
