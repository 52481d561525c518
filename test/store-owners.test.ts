import { once } from "node:events";
import { cpSync, mkdirSync, renameSync, rmSync, symlinkSync, utimesSync, writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import { describe, expect, it, onTestFinished } from "vitest";
import { hashOf } from "../src/config/key-form.ts";
import { loadConfig } from "../src/config/load.ts";
import { runCli } from "./support/cli.ts";
import { ADMIN_KEY, serveProcess } from "./support/gateway.ts";
import { scratch } from "./support/scratch.ts";
import { puppet } from "./support/servers.ts";
import { auditRow, storeAt } from "./support/store-suite.ts";

const DAY_MS = 86_400_000;
const CONFIG = { servers: { s: puppet() }, agents: { review: { tools: ["s:*"] } } };
const SLOW = { timeout: 90_000 };

/** A user's home, and projects that share it. */
function user() {
  const env = { TOOLRACK_HOME: scratch() };
  const file = join(env.TOOLRACK_HOME, "store.db");
  return {
    file,
    serve: (config: object = CONFIG, cwd?: string) => serveProcess(config, env, cwd),
    run: (cwd: string, ...args: string[]) => runCli(args, { cwd, env }),
    /** The id that the store gives the config at this path. */
    async idOf(path: string) {
      const { configs } = await storeAt({ file });
      await configs.enter(await loadConfig({ config: path }));
      return configs.owner;
    },
  };
}
const statusAt = async (gateway, key: string) => (await gateway.send(key, "/mcp-rest/tools/list")).status;
const rowsOf = async (gateway) => (await gateway.admin("/admin/audit?decision=allow")).json.rows;

describe("two projects that share a home", SLOW, () => {
  it("have their own keys, aliases, approvals and audit rows", async () => {
    const { serve, run } = user();
    const config = { ...CONFIG, rules: [{ tools: ["s:pid"], effect: "ask" }] };
    const [a, b] = await Promise.all([serve(config), serve(config)]);
    const key = (await run(a.cwd, "keys", "create", "--agent", "review", "--alias", "ci")).stdout.trim();
    expect((await a.call(key, "s:echo")).status).toBe(200);
    expect(await b.call(key, "s:echo")).toMatchObject({ status: 401, text: expect.stringContaining("gateway.name") });
    expect((await b.admin("/key/list")).json.keys).toEqual([]);
    expect((await b.admin("/key/delete", { keys: [key] })).status).toBe(404);
    await b.key({ key_alias: "ci" });
    expect(JSON.parse((await run(b.cwd, "keys", "list", "--json")).stdout)).toMatchObject([{ agent: null }]);
    expect((await run(scratch(), "keys", "revoke", "ci")).stderr).toContain("have that alias");
    expect((await run(b.cwd, "--config", "typo.json", "keys", "revoke", key)).stderr).toContain("no such config");
    expect([await rowsOf(a), await rowsOf(b)]).toMatchObject([[{ tool: "echo" }], []]);

    // The admin has one id in every config.
    const waiting = a.call(ADMIN_KEY, "s:pid");
    await expect.poll(async () => (await a.admin("/admin/approvals")).json.approvals).toHaveLength(1);
    const [{ id }] = (await a.admin("/admin/approvals")).json.approvals;
    expect((await b.admin("/admin/approvals")).json.approvals).toEqual([]);
    expect((await b.admin(`/admin/approvals/${id}/approve`, {})).status).toBe(404);
    expect(await run(a.cwd, "approvals", "approve", id)).toMatchObject({ code: 0 });
    expect((await waiting).status).toBe(200);
  });

  it("share keys while both have one gateway.name, from the edit on", async () => {
    const { serve } = user();
    const named = { ...CONFIG, gateway: { name: "team" } };
    const [a, b] = await Promise.all([serve(named), serve()]);
    const key = await a.key({ agent: "review" });
    writeFileSync(b.configPath, JSON.stringify(named));
    await expect.poll(() => statusAt(b, key)).toBe(200);
    writeFileSync(b.configPath, JSON.stringify(CONFIG));
    await expect.poll(() => statusAt(b, key)).toBe(401);
  });

  it("each prune their own rows, and keep those with no owner until they are claimed", async () => {
    const { serve, run, file } = user();
    const long = scratch({ "toolrack.json": { ...CONFIG, audit: { retention_days: 365 } } });
    const short = scratch({ "toolrack.json": CONFIG });
    for (const [tool, folder] of Object.entries({ ownerless: undefined, long, short })) {
      const store = await storeAt({ file });
      if (folder) await store.configs.enter(await loadConfig({ config: join(folder, "toolrack.json") }));
      await store.audit.insert([auditRow({ tool, time: Date.now() - 100 * DAY_MS })]);
    }
    const { audit } = await storeAt({ file });
    // With only old rows, a start could not tell a long stop from a wrong clock.
    await audit.insert([auditRow({ tool: "recent", time: Date.now() })]);
    const tools = async () => (await audit.query({ after: 0, limit: 9 })).rows.map(({ tool }) => tool);
    const first = await serve(CONFIG, short);
    await expect.poll(tools).toEqual(["ownerless", "long", "recent"]);
    await expect.poll(() => first.output.stderr).toContain("toolrack store claim");

    expect((await run(short, "store", "claim")).stdout).toContain("0 keys and 2 audit rows");
    await serve(CONFIG, short);
    await expect.poll(tools).toEqual(["long", "recent"]);
  });

  it("both list a key with no owner, until its first use gives it and its rows to one", async () => {
    const { serve, file } = user();
    const old = await storeAt({ file });
    await old.keys.insert("key_old", hashOf("sk-from-before"), { agent: "review" });
    await old.audit.insert([auditRow({ keyId: "key_old", time: Date.now() })]);
    const [a, b, unrelated] = await Promise.all([serve(), serve(), serve({})]);
    expect([(await b.admin("/key/list")).json.keys, await rowsOf(b)]).toMatchObject([["key_old"], [{ id: 1 }]]);
    expect(await unrelated.list("sk-from-before")).toEqual([]);
    expect(await statusAt(a, "sk-from-before")).toBe(200);
    expect(await statusAt(b, "sk-from-before")).toBe(401);
    expect([await rowsOf(a), await rowsOf(b)]).toMatchObject([[{ id: 1 }], []]);
  });

  it("get a key that is made outside both only where there is no doubt", async () => {
    const { serve, run } = user();
    const create = () => run(scratch(), "keys", "create", "--server", "s");
    const early = (await create()).stdout.trim();
    const a = await serve();
    expect(await statusAt(a, early)).toBe(200);
    const made = await create();
    expect(made.stderr).toContain(a.configPath);
    const b = await serve();
    expect([await statusAt(b, made.stdout.trim()), await statusAt(a, made.stdout.trim())]).toEqual([401, 200]);
    const refused = await create();
    expect(refused.code).not.toBe(0);
    for (const word of ["--config", a.configPath, b.configPath]) expect(refused.stderr).toContain(word);
    expect((await run(scratch(), "store", "configs")).stdout).toContain(b.configPath);

    await run(scratch(), "keys", "revoke", early);
    writeFileSync(a.configPath, "{");
    await run(a.cwd, "keys", "revoke", made.stdout.trim());
    expect((await a.admin("/key/list")).json.keys).toEqual([]);
  });
});

describe.skipIf(process.platform === "win32")("a config", () => {
  function project() {
    const root = scratch();
    const { idOf } = user();
    const write = (folder: string, config: object = {}, name = "toolrack.json") => {
      mkdirSync(join(root, folder), { recursive: true });
      writeFileSync(join(root, folder, name), JSON.stringify(config));
    };
    const at = (folder: string) => join(root, folder);
    write("app");
    return { at, write, id: (folder: string, name = "toolrack.json") => idOf(join(root, folder, name)) };
  }

  it("is the same after an edit and a move, and leaves nothing at its old path", async () => {
    const { at, write, id } = project();
    const first = await id("app");
    write("app", CONFIG);
    renameSync(at("app"), at("moved"));
    expect(await id("moved")).toBe(first);
    write("app");
    expect(await id("app")).not.toBe(first);
  });

  it("is the same after a move that copies and deletes, as between disks", async () => {
    const { at, id } = project();
    utimesSync(join(at("app"), "toolrack.json"), 1000, 1000);
    const first = await id("app");
    cpSync(at("app"), at("moved"), { recursive: true, preserveTimestamps: true });
    rmSync(at("app"), { recursive: true });
    expect(await id("moved")).toBe(first);
  });

  it("is the same after a deploy that replaces its folder", async () => {
    const { at, write, id } = project();
    const first = await id("app");
    renameSync(at("app"), at("old"));
    write("app", CONFIG);
    expect(await id("app")).toBe(first);
  });

  it.each([
    ["live", "live"],
    ["current", "releases/N"],
  ])("is the same after the link %s is swapped, when it is named as %s", async (link, named) => {
    const { at, write, id } = project();
    const ids = [];
    for (const release of ["1", "2", "1"]) {
      write(`releases/${release}`, { max_output_chars: 1000 * Number(release) });
      rmSync(at(link), { force: true });
      symlinkSync(at(`releases/${release}`), at(link));
      ids.push(await id(named.replace("N", release)));
    }
    expect(new Set(ids).size).toBe(1);
  });

  it("differs from a copy, from a second config beside it, and from a new project with the text of a deleted one", async () => {
    const { at, write, id } = project();
    utimesSync(join(at("app"), "toolrack.json"), 1000, 1000);
    const ids = [await id("app")];
    cpSync(at("app"), at("copy"), { recursive: true, preserveTimestamps: true });
    write("app", {}, "dev.json");
    ids.push(await id("copy"), await id("app", "dev.json"));
    rmSync(at("copy"), { recursive: true });
    write("new");
    ids.push(await id("new"));
    expect(new Set(ids).size).toBe(4);
  });

  it("keeps what it has when it gets a name, and can be named by its id", async () => {
    const { write, id } = project();
    const first = await id("app");
    for (const [folder, name] of Object.entries({ app: "prod", other: "prod", third: first })) {
      write(folder, { gateway: { name } });
      expect(await id(folder)).toBe(first);
    }
    write("app", { gateway: { name: "renamed" } });
    expect(await id("app")).not.toBe(first);
  });
});

describe("a call that lasts", SLOW, () => {
  const outcomes = async (gateway) => (await rowsOf(gateway)).map(({ outcome }) => outcome);

  it("leaves a row with an unknown outcome when its gateway is killed", async () => {
    const { serve, run } = user();
    const gateway = await serve();
    const call = gateway.call(ADMIN_KEY, "s:hang").catch(() => {});
    const stored = async () => (await run(gateway.cwd, "audit", "--json")).stdout;
    await expect.poll(stored, { timeout: 30_000 }).toContain("unknown");
    gateway.child.kill("SIGKILL");
    await call;
    expect(JSON.parse(await stored())).toMatchObject({ tool: "hang", decision: "allow", outcome: "unknown" });
  });

  it("may be a model request", async () => {
    const provider = createServer().listen(0, "127.0.0.1");
    onTestFinished(() => void provider.close().closeAllConnections());
    await once(provider, "listening");
    const gateway = await user().serve({ llm: { openai: { url: `http://127.0.0.1:${provider.address().port}` } } });
    const asked = once(provider, "request");
    const request = gateway.admin("/v1/chat/completions", { model: "m", messages: [] });
    await expect.poll(() => outcomes(gateway)).toEqual(["unknown"]);
    (await asked)[1].end("{}");
    await request;
    await expect.poll(() => outcomes(gateway)).toEqual(["ok"]);
  });

  it("has one row when it ends, which a follower sees, and counts once", async () => {
    const gateway = await user().serve();
    const call = gateway.call(ADMIN_KEY, "s:slow", { stepMs: 3000 });
    await expect.poll(() => outcomes(gateway)).toEqual(["unknown"]);
    const { head } = (await gateway.admin("/admin/audit")).json;
    await call;
    expect(await outcomes(gateway)).toEqual(["ok"]);
    expect((await gateway.admin(`/admin/audit?after=${head}`)).json.rows).toMatchObject([{ outcome: "ok" }]);
    const { buckets } = (await gateway.admin("/admin/stats?window=1h")).json;
    expect(buckets.filter(({ calls }) => calls > 0)).toMatchObject([{ calls: 1, errors: 0 }]);
  });
});

it("keeps a revocation and a narrowing through a restore from a backup, and a restart after it", SLOW, async () => {
  const { serve, file } = user();
  const gateway = await serve();
  const [revoked, narrowed] = [await gateway.key(["s"]), await gateway.key(["s"])];
  const database = new DatabaseSync(file);
  database.exec("pragma busy_timeout = 10000");
  database.exec("create table old_keys as select * from keys; create table old_counters as select * from counters");
  await gateway.admin("/key/delete", { keys: [revoked] });
  await gateway.admin("/key/update", { key: narrowed, mode: "plan" });
  database.exec(`begin immediate; delete from keys; insert into keys select * from old_keys;
    delete from counters; insert into counters select * from old_counters; commit`);
  const check = async (on) => {
    expect((await on.admin("/key/list?return_full_object=true")).json.keys).toMatchObject([{ mode: "plan" }]);
    expect(await statusAt(on, revoked)).toBe(401);
  };
  await check(gateway);
  await expect.poll(() => gateway.output.stderr).toContain("written back");
  gateway.child.kill("SIGKILL");
  await check(await serve(CONFIG, gateway.cwd));
});
