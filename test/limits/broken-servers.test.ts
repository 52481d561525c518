/** A broken server costs only itself. */

import { fileURLToPath } from "node:url";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { Throttle } from "../../src/upstream/throttle.ts";
import { ADMIN_KEY, serveProcess, testGateway } from "../support/gateway.ts";
import { testRack } from "../support/rack.ts";
import { lavish } from "./capped.ts";

const broken = (options: object = {}) => ({
  command: process.execPath,
  args: [fileURLToPath(new URL("broken.mjs", import.meta.url)), JSON.stringify(options)],
});
const serveCapped = (servers: object) => serveProcess({ servers }, { NODE_OPTIONS: "--max-old-space-size=400" });
const several = (count: number, server: object) =>
  Object.fromEntries(Array.from({ length: count }, (_, index) => [`bad${index}`, server]));
const PATIENT = { timeout: 120_000 };

describe("lists", PATIENT, () => {
  it("fails each server whose tools never end, and serves 10,000 tools beside them", async () => {
    const { admin, call } = await serveCapped({
      good: broken({ tools: 10_000 }),
      ...several(6, broken({ endless: "tools" })),
    });
    const refused = async () =>
      (await admin("/admin/servers")).json.servers.filter(({ error }) => /over the limit of \d+ MiB/.test(error));
    await expect.poll(async () => (await refused()).length, PATIENT).toBeGreaterThanOrEqual(6);
    await expect.poll(async () => (await call(ADMIN_KEY, "good:tool_9999")).status, PATIENT).toBe(200);
  });

  it.each(["resources", "prompts"])("refuses %s that never end, however many ask at once", async (endless) => {
    const { send, call } = await serveCapped({ s: broken({ endless }) });
    const method = `${endless}/list`;
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientInfo": { name: "test", version: "1" },
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const headers = {
      accept: "application/json, text/event-stream",
      "mcp-protocol-version": "2026-07-28",
      "mcp-method": method,
    };
    const ask = () => send(ADMIN_KEY, "/mcp/s", { jsonrpc: "2.0", id: 1, method, params: { _meta } }, headers);
    for (const { text } of await Promise.all(Array.from({ length: 10 }, ask))) expect(text).toContain("over the limit");
    expect((await call(ADMIN_KEY, "s:echo")).status).toBe(200);
  });

  it("bounds the different lists of one server's instances together", async () => {
    const { key, call } = await serveCapped({ s: broken({ weighty: 20 }) });
    expect((await call(await key(["s"]), "s:echo")).status).toBe(200);
    expect((await call(await key(["s"]), "s:echo")).text).toContain("content");
    expect((await call(await key(["s"]), "s:echo")).text).toContain("the server's instances would be over the limit");
  });
});

describe("floods", PATIENT, () => {
  it.each([
    ["stdout", "{'step': 1}"],
    ["stdout", '{"jsonrpc":"2.0","method":"notifications/resources/list_changed"}'],
    ["stdout", '{"jsonrpc":"2.0","id":1,"method":"ping"}'],
    ["stderr", "y"],
  ])("answers others while a server fills %s with %s", async (stream, line) => {
    const { call } = await serveCapped({ good: lavish(), bad: broken({ restless: true }) });
    expect((await call(ADMIN_KEY, "bad:flood", { stream, line, most: 20_000 })).status).toBe(200);
    for (let count = 0; count < 200; count += 1) expect((await call(ADMIN_KEY, "good:measure")).status).toBe(200);
  });

  it.each(["stdout", "stderr"])("reads no more of a flooded %s while its server has to wait", async (stream) => {
    const { view } = await testRack({ servers: { good: broken(), bad: broken() } });
    for (const server of ["good", "bad"]) await view.call(`${server}:echo`);
    const { rest } = Throttle.prototype;
    let waits = 0;
    const forEver = vi.spyOn(Throttle.prototype, "rest").mockImplementation(function () {
      return rest.call(this) && new Promise(() => void waits++);
    });
    onTestFinished(() => forEver.mockRestore());
    view.call("bad:flood", { stream, line: "y", most: 20_000 }).catch(() => {});
    await expect.poll(() => waits).toBeGreaterThan(0);
    for (let count = 0; count < 20; count += 1) await view.call("good:echo");
    expect(waits).toBe(1);
  });
});

describe("a server that hangs at its start", () => {
  const servers = { good: broken(), slow: { ...broken({ hangs: true }), start: "lazy", startup_timeout_seconds: 600 } };

  it("gets a bare name refused, with the name that works, unless the key cannot use that server's tool", async () => {
    const { key, send } = await testGateway({
      servers: { ...servers, other: { ...servers.slow, include_tools: ["unrelated"] } },
    });
    const call = (secret: string, tool: string, timeout_seconds?: number) =>
      send(secret, "/mcp-rest/tools/call", { tool, timeout_seconds });
    for (const seconds of [1, undefined])
      expect((await call(ADMIN_KEY, "echo", seconds)).text).toContain("Name the tool as good:echo");
    expect((await call(ADMIN_KEY, "good:echo")).status).toBe(200);
    expect((await call(await key(["good", "other"]), "echo")).status).toBe(200);
  }, 30_000);

  it("keeps a call for it no longer than the call's deadline", async () => {
    const { view } = await testRack({ servers });
    await expect(view.call("slow:echo", {}, { timeoutSeconds: 0.2 })).rejects.toMatchObject({
      code: "timeout",
      message: "slow:echo: timed out while waiting for server slow. Nothing was called.",
    });
  });
});
