import { afterEach, describe, expect, it, vi } from "vitest";
import { modernServer, sessionServer } from "./support/http-servers.ts";
import { testRack } from "./support/rack.ts";

const JSON_TYPE = { "content-type": "application/json; charset=utf-8" };
const STREAM_TYPE = { "content-type": "text/event-stream" };
const RESULT = '"result":{"content":[],"structuredContent":{"n":9007199254740993}}';
const message = (members) => `{"jsonrpc":"2.0",${members}}`;
const event = (members) => `data: ${message(members)}\n\n`;
const progress = (id) => event(`"method":"notifications/progress","params":{"progressToken":${id},"progress":1}`);
const json = (status, body) => (response, id) => response.writeHead(status, JSON_TYPE).end(body(id));
const stream = (body) => (response, id) => response.writeHead(200, STREAM_TYPE).end(body(id));
const failure = (id) => `"id":${id},"error":{"code":-32000,"message":"no"}`;

/** How the server answers a call, and the code that its caller gets. */
const ANSWERS = [
  ["a result", json(200, (id) => message(`"id":${id},${RESULT}`)), "ok"],
  ["a result with status 201", json(201, (id) => message(`"id":${id},${RESULT}`)), "ok"],
  ["a result after a byte order mark", json(200, (id) => `\uFEFF${message(`"id":${id},${RESULT}`)}`), "ok"],
  ["a batch", json(200, (id) => `[${message(`"id":${id},${RESULT}`)}]`), "ok"],
  ["an error", json(200, (id) => message(failure(id))), "server_error"],
  ["an error with a status", json(400, (id) => message(failure(id))), "server_error"],
  ["broken JSON", json(200, () => "{"), "connection_lost"],
  ["a crash", json(500, () => "oops"), "connection_lost"],
  ["a web page", (response) => response.writeHead(200, { "content-type": "text/html" }).end("<p>"), "connection_lost"],
  ["a dropped socket", (response) => response.destroy(), "connection_lost"],
  ["a redirect", (response) => response.writeHead(307, { location: "/moved" }).end(), "ok"],
  ["progress and a result", stream((id) => `: hi\n\n${progress(id)}data: {\n\n${event(`"id":${id},${RESULT}`)}`), "ok"],
  ["an event after a byte order mark", stream((id) => `\uFEFF${event(`"id":${id},${RESULT}`)}`), "ok"],
  ["an event of many lines", stream((id) => event(`\ndata\ndata:"id":\nid: 1\n: hi\ndata: ${id},${RESULT}`)), "ok"],
  ["a string across two lines", stream((id) => event(`"id":${id},"result":{"a":"\ndata: "}`)), "connection_lost"],
  ["an answer to another request", stream((id) => event(`"id":${id + 1},${RESULT}`)), "connection_lost"],
  ["a streamed error with no id", stream(() => event('"error":{"code":-32000,"message":"no"}')), "server_error"],
  ["a streamed error", stream((id) => event(failure(id))), "server_error"],
  ["an event of another type", stream((id) => `event: other\n${event(`"id":${id},${RESULT}`)}`), "connection_lost"],
  ["a stream that ends early", stream(progress), "connection_lost"],
  ["a stream to be resumed", stream((id) => `retry: 1\nid: ${id}\ndata:\n\n`), "ok"],
  [
    "a long number in the id to resume from",
    stream((id) => `retry: 1\nid: ${id}: 17000000000000000000,1\ndata:\n\n`),
    "ok",
  ],
];

afterEach(() => vi.unstubAllEnvs());

describe.each([
  ["2026-07-28", modernServer],
  ["2025-11-25", sessionServer],
])("the lane to a server of %s", (_revision, start) => {
  it.each(ANSWERS)("sends what the SDK does, once, and makes the same of %s", async (_name, answer, code) => {
    const callWith = async (lane) => {
      vi.stubEnv("TOOLRACK_FAST_LANE", lane);
      const web = await start({
        intercept({ message, path, headers }, response) {
          const resumed = headers["last-event-id"];
          if (resumed) return stream((id) => event(`"id":${id},${RESULT}`))(response, Number.parseInt(resumed, 10));
          return message?.method === "tools/call" && path === "/mcp" && answer(response, message.id);
        },
      });
      const headers = { Accept: "Text/Plain", "X-Team": "a" };
      const { view } = await testRack({ servers: { web: { url: web.url, headers } } });
      const heard = [];
      const outcome = await view.call("web:echo", { text: "é" }, { onProgress: (one) => heard.push(one) }).then(
        (result) => ({ code: "ok", result }),
        ({ code, message }) => ({ code, message }),
      );
      const sent = web.of("tools/call").map(({ path, text, headers: { host, "mcp-session-id": session, ...rest } }) => {
        return { path, text, headers: rest, isInSession: web.sessions?.has(session) };
      });
      const resumedFrom = web.requests.flatMap(({ headers }) => headers["last-event-id"] ?? []);
      return { outcome, heard, sent, resumedFrom };
    };
    const on = await callWith("1");
    expect(on).toEqual(await callWith("0"));
    expect(on.outcome.code).toBe(code);
    expect(on.sent.filter(({ path }) => path === "/mcp")).toHaveLength(1);
    expect(JSON.stringify(on.outcome)).not.toContain("9007199254740992");
  });
});

it("closes a stream that its server leaves open after the answer", async () => {
  const streams = [];
  const web = await sessionServer({
    intercept({ message }, response) {
      if (message?.method !== "tools/call") return false;
      response.writeHead(200, STREAM_TYPE).write(event(`"id":${message.id},${RESULT}`));
      return streams.push(response);
    },
  });
  const { view } = await testRack({ servers: { web: { url: web.url } } });
  await view.call("web:echo");
  await expect.poll(() => streams.map(({ closed }) => closed), { timeout: 5000 }).toEqual([true]);
});
