import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { KeyRing } from "../src/gateway/keys/ring.ts";
import { createLogger } from "../src/log/logger.ts";
import { openStore } from "../src/store/store.ts";
import { runCli, startCli } from "./support/cli.ts";
import { ADMIN_KEY, testGateway } from "./support/gateway.ts";
import { scratch } from "./support/scratch.ts";

const CONFIG = { servers: { files: { command: "x" } }, agents: { reviewer: { tools: ["files:*"] } } };

async function home() {
  const cwd = scratch({ "rack.json": CONFIG });
  const store = await openStore({ file: join(cwd, ".toolrack", "store.db") });
  const ring = await KeyRing.open({ store, log: createLogger(() => {}) });
  onTestFinished(() => ring.close().then(store.close));
  return { cwd, store, ring };
}

it("makes, changes and revokes a key, each holding at once in another process", { timeout: 30_000 }, async () => {
  const { cwd, ring } = await home();
  const keys = (...args) => runCli(["--config", "rack.json", "keys", ...args], { cwd });
  const created = await keys("create", "--alias", "ci", "--agent", "reviewer", "--rpm-limit", "5");
  expect(created.stdout).toMatch(/^sk-\S{43}\n$/);
  const key = created.stdout.trim();
  expect(await ring.authenticate(key)).toMatchObject({ name: "ci", rpmLimit: 5 });
  await keys("update", "ci", "--mode", "plan", "--clear", "rpm-limit");
  expect(await ring.authenticate(key)).toMatchObject({
    permissions: { agent: "reviewer", mode: "plan" },
    rpmLimit: undefined,
  });
  expect((await keys("list")).stdout).toMatch(/key_\w+ +ci +reviewer +- +plan +- +never +store/);
  expect(await keys("revoke", "cj")).toMatchObject({ code: 2, stderr: expect.stringContaining("matches no key") });
  writeFileSync(join(cwd, "other.json"), "{}");
  expect((await runCli(["--config", "other.json", "keys", "revoke", "ci"], { cwd })).stderr).toContain("--config");
  writeFileSync(join(cwd, "rack.json"), "{");
  expect((await runCli(["--config", "rack.json", "keys", "revoke", "ci"], { cwd })).code).toBe(0);
  expect(await ring.authenticate(key)).toBeUndefined();
});

it("prints the latest matching rows, then follows new ones as plain text", { timeout: 30_000 }, async () => {
  const { cwd, store } = await home();
  const row = (tool, reason) => ({
    time: Date.now(),
    keyId: "k",
    keyName: "ci",
    door: "rest",
    mode: "plan",
    server: "files",
    tool,
    decision: "deny",
    outcome: "plan_mode",
    reason,
    durationMs: 0,
    argumentBytes: 0,
    resultBytes: 0,
  });
  await store.audit.insert([row("write", "first"), row("write", "second"), row("read", "other")]);
  const { output } = startCli(["audit", "--tool", "files:write", "-n", "1", "--follow"], { cwd });
  const reasons = () => output.stdout.match(/\S+$/gm);
  await expect.poll(reasons, { timeout: 15_000 }).toEqual(["second"]);
  await store.audit.insert([row("read", "other"), row("write", "\x1b[2Jthird")]);
  await expect.poll(reasons, { timeout: 15_000 }).toEqual(["second", "\\x1b[2Jthird"]);
});

it("works on the gateway at TOOLRACK_URL, and only with its admin key", { timeout: 30_000 }, async () => {
  const { url, call } = await testGateway({});
  const cwd = scratch();
  const run = (adminKey, ...args) => runCli(args, { cwd, env: { TOOLRACK_URL: url, TOOLRACK_ADMIN_KEY: adminKey } });
  const key = (await run(ADMIN_KEY, "keys", "create", "--alias", "ci")).stdout.trim();
  expect((await call(key, "files:read")).status).toBe(403);
  const { stdout } = await run(ADMIN_KEY, "audit", "--key", "ci", "--json");
  expect(JSON.parse(stdout)).toMatchObject({ key_name: "ci", decision: "deny" });
  expect(await run(undefined, "keys", "list")).toMatchObject({
    code: 2,
    stderr: expect.stringContaining("TOOLRACK_ADMIN_KEY"),
  });
  expect(await run(key, "keys", "list")).toMatchObject({ code: 2, stdout: "" });
});
