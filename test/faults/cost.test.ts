import { execFile } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { stat } from "node:fs/promises";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { parseTree } from "jsonc-parser";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { parseDocument } from "yaml";
import { addServers } from "../../src/config/edit/index.ts";
import { onServer } from "../../src/config/glob.ts";
import { readForImport } from "../../src/config/import.ts";
import { loadConfig } from "../../src/config/load.ts";
import { testRack } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";

// These do their real work, and are counted.
vi.mock("node:fs/promises", async (original) => counting(await original(), "stat"));
vi.mock("yaml", async (original) => counting(await original(), "parseDocument"));
vi.mock("jsonc-parser", async (original) => counting(await original(), "parseTree"));
vi.mock("../../src/config/glob.ts", async (original) => counting(await original(), "onServer"));

function counting(module, name: string) {
  return { ...module, [name]: vi.fn(module[name]) };
}

async function callsOf(counted, work: () => Promise<unknown>) {
  counted.mockClear();
  await work();
  return counted.mock.calls.length;
}

const fromRoot = (path: string) => fileURLToPath(new URL(`../../${path}`, import.meta.url));
const names = (count: number) => Array.from({ length: count }, (_, index) => `s${index}`);
const each = (count: number, entry: (name: string) => object) =>
  Object.fromEntries(names(count).map((name) => [name, entry(name)]));

/** As many agents and rules as servers. */
const crowded = (count: number, command = "new") => ({
  servers: each(count, (name) => ({ command, args: [name] })),
  agents: each(count, (name) => ({ tools: [`${name}:*`], deny: [`${name}:drop`] })),
  rules: names(count).map((name) => ({ tools: [`${name}:write`], effect: "deny" })),
});

describe.skipIf(process.platform === "win32")("the first list of lazy servers", () => {
  async function list(count: number, cached: Record<string, string> = {}) {
    const home = scratch(cached);
    vi.stubEnv("TOOLRACK_HOME", home);
    onTestFinished(() => void vi.unstubAllEnvs());
    const light = (name: string) => ({ command: "sh", args: [fromRoot("bench/light-server.sh"), name], start: "lazy" });
    const { view } = await testRack({ servers: each(count, light) });
    const looks = await callsOf(stat, async () => expect(await view.list()).toHaveLength(count));
    return { looks, files: readdirSync(join(home, "tool-cache")) };
  }

  it("looks at each file of the cache once at most", async () => {
    const { looks, files } = await list(30);
    expect(files).toHaveLength(30);
    expect(looks).toBeGreaterThan(0);
    // A file may be seen under its temporary name too.
    expect(looks).toBeLessThanOrEqual(2 * 30);
  });

  it("drops as many older files from a full cache as it adds, with one look at each", async () => {
    const { looks, files } = await list(
      30,
      Object.fromEntries(names(500).map((name) => [`tool-cache/${name}.json`, "{}"])),
    );
    expect(files).toHaveLength(500);
    expect(files.filter((name) => !name.startsWith("s"))).toHaveLength(30);
    expect(looks).toBeLessThanOrEqual(500 + 2 * 30);
  });
});

describe.each([
  ["block YAML", "to.yaml", parseDocument, () => "servers:\n  own:\n    command: c\n"],
  ["a new YAML file", "to.yaml", parseDocument, () => ""],
  ["a new JSON file", "to.json", parseTree, () => ""],
  ["YAML that has half of the servers", "to.yaml", parseDocument, (count) => JSON.stringify(crowded(count / 2, "old"))],
  ["JSON that has half of the servers", "to.json", parseTree, (count) => JSON.stringify(crowded(count / 2, "old"))],
])("an import into %s", (_, file, parse, before) => {
  async function callsInImport(counted, count: number) {
    const folder = scratch({ "from.json": crowded(count), [file]: before(count) });
    const path = join(folder, file);
    const calls = await callsOf(counted, async () => {
      const source = await readForImport(join(folder, "from.json"));
      await addServers(path, source.servers, { policy: source, force: true });
    });
    const { servers, agents, rules } = await loadConfig({ config: path });
    expect(names(count).map((name) => servers.get(name)?.command)).toEqual(Array(count).fill("new"));
    expect([agents.size, rules.length], readFileSync(path, "utf8")).toEqual([count, count]);
    return calls;
  }

  it("parses as often for ten times the servers, agents and rules", async () => {
    const few = await callsInImport(parse, 4);
    expect(few).toBeGreaterThan(0);
    expect(await callsInImport(parse, 40)).toBe(few);
  });

  it("tries ten times as many globs on a server for ten times the servers, agents and rules", async () => {
    const few = await callsInImport(onServer, 4);
    expect(few).toBeGreaterThan(0);
    expect(await callsInImport(onServer, 40)).toBeLessThanOrEqual(10 * few);
  });
});

it("checks a glob that names its server against that server alone", async () => {
  const tests = vi.spyOn(RegExp.prototype, "test");
  onTestFinished(() => tests.mockRestore());
  const testsIn = (count: number) => callsOf(tests, () => loadConfig({ config: crowded(count) }));
  await testsIn(1);
  const few = await testsIn(20);
  expect(await testsIn(200)).toBeLessThanOrEqual(10 * few);
});

describe("a closed rack is collected", () => {
  it.each([
    ["an eager server", { servers: { s: puppet() } }],
    ["a lazy server", { servers: { s: { ...puppet(), start: "lazy" } } }],
    ["an approval", { servers: { s: puppet() }, rules: [{ tools: ["s:echo"], effect: "ask" }] }],
  ])("after it has used %s", async (_, config) => {
    // The logger stands for the rack, since each of its parts has it.
    const program = `
      import { setTimeout as sleep } from "node:timers/promises";
      import { openRack } from ${JSON.stringify(new URL("../../dist/index.js", import.meta.url).href)};
      async function useAndClose() {
        const logger = { debug() {}, info() {}, warn() {}, error() {} };
        const rack = await openRack({ config: "toolrack.json", logger, onApproval: () => true });
        await rack.view().call("s:echo", {});
        await rack.close();
        return new WeakRef(logger);
      }
      const closed = await useAndClose();
      for (let tries = 0; tries < 100 && closed.deref(); tries += 1) {
        await sleep(50);
        gc();
      }
      console.log(closed.deref() ? "kept" : "collected");`;
    const cwd = scratch({ "toolrack.json": config });
    const args = ["--expose-gc", "--input-type=module", "--eval", program];
    const { stdout } = await promisify(execFile)(process.execPath, args, { cwd });
    expect(stdout.trim()).toBe("collected");
  });
});
