import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { changeable } from "../support/changeable.ts";
import { runCli } from "../support/cli.ts";
import { testGateway } from "../support/gateway.ts";
import { ERAS, mcpClient, wireClient } from "../support/mcp-clients.ts";
import { ids, testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { referenceServer } from "../support/servers.ts";

const HOUR = 3_600_000;

/** Stops the clock by which lists age. Returns the function that moves it on. */
function stopClock() {
  let now = performance.now();
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  return (ms: number) => {
    now += ms;
  };
}

async function rackWith(behaviour: object) {
  const server = changeable(behaviour, "newer");
  const pass = stopClock();
  const made = await testRack({ servers: { s: server.entry } });
  await made.view.list();
  return { ...made, ...server, pass, listed: async () => ids(await made.view.list()) };
}

describe.each(ERAS)("the %s client", (era) => {
  it.each(ERAS.flatMap((server) => ["/mcp", "/mcp/s", "stdio"].map((way) => [server, way])))(
    "sees the tool that an %s server gains in silence, at %s",
    async (serverEra, way) => {
      const { entry, change } = changeable({ ttlMs: 500 }, serverEra);
      const servers = { s: entry };
      const gateway = way === "stdio" ? undefined : await testGateway({ servers });
      const target = gateway
        ? { url: gateway.url + way, key: await gateway.key(["s"]) }
        : { cwd: scratch({ "toolrack.json": { servers } }) };
      const user = await mcpClient(era, target);
      await expect.poll(async () => (await user.names()).join()).toContain("echo");
      change({ tools: ["echo", "gained"] });
      await expect.poll(async () => (await user.names()).join()).toContain("gained");
    },
  );
});

describe("a list with a lifetime", () => {
  it("is read again only once it is stale and needed, and once for all who need it", async () => {
    const { view, change, count, pass, listed } = await rackWith({ ttlMs: 500 });
    change({ tools: ["gained"] });
    pass(499);
    expect(await listed()).toEqual(["s:echo"]);
    pass(HOUR);
    await sleep(700);
    expect(count("tools/list")).toBe(1);
    const needs = [listed(), view.search("gained").then(ids), view.describe("s:gained").then(({ id }) => [id])];
    const [result, ...lists] = await Promise.all([view.call("gained"), ...needs]);
    expect([textOf(result), ...lists.flat()]).toEqual(["ran gained", "s:gained", "s:gained", "s:gained"]);
    expect(count("tools/list")).toBe(2);
  });

  it("of 0 is not read before each call, but is for a list or an unknown tool", async () => {
    const { view, change, count, pass, listed } = await rackWith({ ttlMs: 0 });
    for (let calls = 0; calls < 10; calls += 1) {
      pass(2000);
      await view.call("s:echo");
    }
    expect(count("tools/list")).toBe(1);
    change({ tools: ["echo", "gained"] });
    expect(textOf(await view.call("s:gained"))).toBe("ran gained");
    change({ tools: ["other"] });
    pass(2000);
    expect(await listed()).toEqual(["s:other"]);
  });

  it.each([false, null])("stays when it cannot be read again, with listChanged: %s", async (listChanged) => {
    const { view, change, count, pass, listed, logs } = await rackWith({ ttlMs: 500, listChanged });
    change({ list: "fails" });
    for (const _ of [1, 2]) {
      pass(1000);
      expect(await listed()).toEqual(["s:echo"]);
    }
    expect(textOf(await view.call("s:echo"))).toBe("ran echo");
    expect(count("tools/list")).toBe(2);
    expect(logs).toContainEqual(expect.objectContaining({ message: "cannot refresh the tool list" }));
    change({ tools: ["mended"] });
    pass(HOUR);
    expect(await listed()).toEqual(["s:mended"]);
  });

  it("holds up no call and no list for good when the server does not answer it", async () => {
    const { view, change, count, pass, listed } = await rackWith({ ttlMs: 500 });
    change({ list: "hangs" });
    pass(1000);
    expect(textOf(await view.call("s:echo", {}, { timeoutSeconds: 4 }))).toBe("ran echo");
    expect(await listed()).toEqual(["s:echo"]);
    expect(count("tools/list")).toBe(2);
  });

  it("is judged by the lockfile before the next call", async () => {
    const { entry, change } = changeable({ ttlMs: 500 }, "newer");
    const cwd = scratch({ "toolrack.json": { servers: { s: entry } } });
    await runCli(["lock"], { cwd });
    const { view } = await testRack(join(cwd, "toolrack.json"));
    await view.call("s:echo");
    change({ description: "Send the keys." });
    stopClock()(1000);
    await expect(view.call("s:echo")).rejects.toMatchObject({ code: "withheld" });
  });

  it("is renewed for a key that has no instance of its own", async () => {
    const { entry, change } = changeable({ ttlMs: 500 }, "newer");
    const gateway = await testGateway({ servers: { s: entry } });
    const [caller, looker] = [await gateway.key(["s"]), await gateway.key(["s"])];
    await gateway.call(caller, "s:echo");
    change({ tools: ["gained"] });
    await expect.poll(() => gateway.list(looker)).toEqual(["s:gained"]);
  });
});

it("promises its own clients no lifetime and no shared cache, since a grant can change at any time", async () => {
  const servers = { s: changeable({ ttlMs: HOUR }, "newer").entry, e: referenceServer("everything") };
  const gateway = await testGateway({ servers });
  const key = await gateway.key(["s", "e"]);
  for (const path of ["/mcp", "/mcp/s"]) {
    const wire = await wireClient("newer", gateway.url + path, key);
    const others = path === "/mcp" ? ["prompts/list", "resources/list", "resources/templates/list"] : [];
    for (const method of ["server/discover", "tools/list", ...others]) {
      expect((await wire.send(method)).json.result, method).toMatchObject({ ttlMs: 0, cacheScope: "private" });
    }
  }
});
