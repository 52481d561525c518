import { describe, expect, it } from "vitest";
import { ExactInteger, stringifyJson } from "../src/index.ts";
import { MAX_MESSAGE_BYTES } from "../src/upstream/lines.ts";
import { ids, testRack, textOf } from "./support/rack.ts";
import { fixtureServer, journal, puppet } from "./support/servers.ts";

const unruly = (options = {}) => fixtureServer("unruly.mjs", options);
const tool = (name) => ({ name, inputSchema: { type: "object" } });

/** A rack with one server, named `s`, that keeps a journal. */
async function rackOf(make, options = {}, settings = {}) {
  const seen = journal();
  const opened = await testRack({ servers: { s: { ...make({ ...options, journal: seen.path }), ...settings } } });
  await opened.view.list();
  return { ...opened, seen, warnings: () => opened.logs.filter(({ level }) => level === "warn") };
}

describe("tool lists", () => {
  it.each([
    ["ends", undefined, []],
    ["repeats a cursor", "two", [expect.stringContaining("repeats a cursor")]],
  ])("has every tool once when a paged list %s", async (_, lastCursor, expected) => {
    const pages = {
      first: { tools: [tool("a")], nextCursor: "two" },
      two: { tools: [tool("a"), tool("b")], nextCursor: "" },
      "": { tools: [tool("c")], nextCursor: lastCursor },
    };
    const { view, warnings } = await rackOf(unruly, { pages });
    expect(ids(await view.list())).toEqual(["s:a", "s:b", "s:c"]);
    expect(warnings().map(({ message }) => message)).toEqual(expected);
  });

  it("follows a burst of undeclared list changes, and tells the host once", async () => {
    const { rack, view } = await rackOf(puppet);
    const changes = [];
    rack.on("tools", (change) => changes.push(change));
    await view.call("s:retool", { tools: [tool("fresh")], notices: 50 });
    await expect.poll(async () => ids(await view.list())).toEqual(["s:fresh", "s:retool"]);
    expect(changes).toEqual([{ server: "s" }]);
  });

  it("asks for the list once after a burst", async () => {
    const { view, seen } = await rackOf(unruly);
    const line = '{"jsonrpc":"2.0","method":"notifications/tools/list_changed"}\n';
    await view.call("s:print", { stream: "stdout", line, times: 50 });
    await expect.poll(() => seen.of("tools/list").length).toBeGreaterThan(1);
    await view.call("s:pid");
    expect(seen.of("tools/list")).toHaveLength(2);
  });

  it("keeps the good tools and names the bad ones", async () => {
    const tools = [tool("a"), { name: "bad", inputSchema: { type: "string" } }, null, tool("b")];
    const { view, warnings } = await rackOf(puppet, { tools });
    expect(ids(await view.list())).toEqual(["s:a", "s:b"]);
    expect(warnings().map((warning) => warning.tool)).toEqual(["bad", "number 3"]);
  });
});

describe("payloads", () => {
  it("keeps characters whose bytes arrive one by one", async () => {
    const { view } = await rackOf(unruly);
    expect(textOf(await view.call("s:dribble", { value: "é日本🙂\u2028" }))).toBe("é日本🙂\u2028");
  });

  it("escapes the characters at which some servers would end a line", async () => {
    const { view } = await rackOf(puppet);
    const received = textOf(await view.call("s:raw", { value: "a\u0085b\u2028c\u2029" }));
    expect(received).toContain(String.raw`{"value":"a\u0085b\u2028c\u2029"}`);
  });

  it("keeps the digits of large integers in both directions", async () => {
    const { view } = await rackOf(puppet);
    const args = { a: new ExactInteger("9007199254740993"), b: -9007199254740995n };
    expect(textOf(await view.call("s:raw", args))).toContain('{"a":9007199254740993,"b":-9007199254740995}');
    const json = '{"content":[],"structuredContent":{"id":18446744073709551615}}';
    expect(stringifyJson(await view.call("s:reply", { json }))).toBe(json);
  });

  it("delivers a 20 MB result and 200 KB of arguments", async () => {
    const { view } = await rackOf(puppet);
    expect(textOf(await view.call("s:repeat", { unit: "é", times: 10e6 })) === "é".repeat(10e6)).toBe(true);
    const args = { body: "日".repeat(70_000) };
    expect(JSON.parse(textOf(await view.call("s:echo", args)))).toEqual(args);
  });

  it.each([
    ["before", true],
    ["after", false],
  ])("fails only the call whose result is over the limit, with the id %s it", async (_, idFirst) => {
    const { view } = await rackOf(unruly);
    const bystander = view.call("s:hold", { value: "unharmed" });
    await expect(view.call("s:huge", { bytes: MAX_MESSAGE_BYTES, idFirst })).rejects.toMatchObject({
      code: "too_large",
      message: "s:huge: the answer is over the limit of 64 MiB.",
    });
    await view.call("s:release");
    expect(textOf(await bystander)).toBe("unharmed");
  });

  it("passes on bare structured content, and an error that misses the output schema", async () => {
    const outputSchema = { type: "object", required: ["rows"] };
    const tools = ["reply", "fail"].map((name) => ({ ...tool(name), outputSchema }));
    const { view } = await rackOf(puppet, { tools });
    const result = { structuredContent: { rows: 1 } };
    expect(await view.call("s:reply", { result })).toEqual({ ...result, content: [] });
    expect(await view.call("s:fail")).toEqual({ content: [{ type: "text", text: "it broke" }], isError: true });
  });

  it("fails only the call whose answer is malformed", async () => {
    const { rack, view } = await rackOf(puppet);
    for (const json of ["null", "[]", '{"resultType":"other"}']) {
      await expect(view.call("s:reply", { json })).rejects.toMatchObject({ code: "server_error" });
    }
    expect(rack.status()[0]).toMatchObject({ state: "ready", restarts: 0 });
  });
});

describe("calls", () => {
  it("gives two views their own answers, in any order, over one handshake", async () => {
    const { rack, view, seen } = await rackOf(unruly);
    const calls = ["one", "two"].map((value) => rack.view().call("s:hold", { value }));
    await view.call("s:release");
    expect((await Promise.all(calls)).map(textOf)).toEqual(["one", "two"]);
    expect(seen.of("initialize")).toHaveLength(1);
  });

  it.each(["aborted", "timeout"])("settles as %s, tells the server, and drops the late answer", async (code) => {
    const { view, seen, warnings } = await rackOf(unruly);
    const stop = new AbortController();
    const options = code === "aborted" ? { signal: stop.signal } : { timeoutSeconds: 0.05 };
    const outcome = view.call("s:hold", { value: "late" }, options).catch((error) => error.code);
    await expect.poll(() => seen.of("tools/call")).toHaveLength(1);
    stop.abort();
    expect(await outcome).toBe(code);
    expect(textOf(await view.call("s:release"))).toBe("released");
    expect(seen.of("notifications/cancelled")).toMatchObject([{ params: { requestId: seen.of("tools/call")[0].id } }]);
    expect(warnings()).toEqual([]);
  });

  it("brings each caller its own progress", async () => {
    const { view } = await rackOf(puppet);
    const follow = async (steps) => {
      const heard = [];
      await view.call("s:slow", { steps }, { onProgress: ({ progress, total }) => heard.push(`${progress}/${total}`) });
      return heard.join(" ");
    };
    expect(await Promise.all([follow(2), follow(3)])).toEqual(["1/2 2/2", "1/3 2/3 3/3"]);
  });

  it("keeps timeout_seconds as the deadline in spite of progress", async () => {
    const { view } = await rackOf(puppet, {}, { timeout_seconds: 0.3 });
    const call = view.call("s:slow", { steps: 1000 }, { onProgress: () => {} });
    await expect(call).rejects.toMatchObject({ code: "timeout", message: expect.stringContaining("after 0.3 s") });
  });
});
