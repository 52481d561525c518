import { execFile } from "node:child_process";
import { readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, it, onTestFinished } from "vitest";
import { CLI } from "../support/cli.ts";
import { serveProcess } from "../support/gateway.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";
import { query, startPostgres } from "./postgres.ts";

const GUIDE = readFileSync(new URL("../../docs/guides/backup.md", import.meta.url), "utf8");
const CONFIG = { servers: { s: puppet() } };
const statusAt = async (gateway, key: string) => (await gateway.send(key, "/mcp-rest/tools/list")).status;
const calls = async (gateway) => (await gateway.admin("/admin/audit?decision=allow")).json.rows?.length;

/** Runs the first commands under a heading of the guide, as they stand. */
function follow(heading: string, cwd: string, env: object) {
  const [, script] = /```sh\n(.*?)```/s.exec(GUIDE.slice(GUIDE.indexOf(`## ${heading}\n`)));
  return promisify(execFile)("sh", ["-ec", script], { cwd, env: { PATH: process.env.PATH, ...env } });
}

it("backs up and restores PostgreSQL by the guide, under a running gateway and into an empty database", async () => {
  const postgres = await startPostgres();
  onTestFinished(postgres.remove);
  const env = { TOOLRACK_DATABASE_URL: await postgres.newDatabase() };
  const gateway = await serveProcess(CONFIG, env);
  const [kept, revoked] = [await gateway.key(["s"]), await gateway.key(["s"])];
  await gateway.call(kept, "s:echo");
  await expect.poll(() => calls(gateway)).toBe(1);
  const folder = scratch();
  await follow("Back up PostgreSQL", folder, env);
  expect(statSync(join(folder, "toolrack.dump")).mode & 0o777).toBe(0o600);
  const later = await gateway.key(["s"]);
  await gateway.admin("/key/delete", { keys: [revoked] });

  await follow("Restore PostgreSQL", folder, env);
  await expect.poll(() => statusAt(gateway, later)).toBe(401);
  expect([await statusAt(gateway, kept), await statusAt(gateway, revoked), await calls(gateway)]).toEqual([
    200, 401, 1,
  ]);
  await expect.poll(() => query(env.TOOLRACK_DATABASE_URL, "select from keys where hash is null")).toHaveLength(1);

  const empty = { TOOLRACK_DATABASE_URL: await postgres.newDatabase() };
  await follow("Restore PostgreSQL", folder, empty);
  const fresh = await serveProcess(CONFIG, empty, gateway.cwd);
  expect([await statusAt(fresh, kept), await statusAt(fresh, revoked), await calls(fresh)]).toEqual([200, 200, 1]);
});

it("names a full disk and a read-only one, and leaves no part of a backup", async () => {
  const script = `
    toolrack() { "$NODE" "$CLI" "$@" 2>&1; }
    mkdir small home && mount -t tmpfs -o size=32k none small && mount -t tmpfs -o size=2m none home
    toolrack keys create >/dev/null
    echo "backup: $(toolrack store backup small/a.db) left: [$(ls -A small)]"
    mount -o remount,ro small
    echo "read-only: $(toolrack store backup small/a.db)"
    cat /dev/zero >home/filler 2>/dev/null
    echo "key: $(toolrack keys create)"`;
  const cwd = scratch({ "toolrack.json": { servers: {} } });
  const env = { PATH: process.env.PATH, NODE: process.execPath, CLI, TOOLRACK_HOME: join(cwd, "home") };
  const { stdout } = await promisify(execFile)("unshare", ["--mount", "sh", "-c", script], { cwd, env });
  expect(stdout).toMatch(/^backup: .*disk is full.*left: \[\]$/m);
  expect(stdout).toMatch(/^read-only: .*is read-only/m);
  expect(stdout).toMatch(/^key: .*disk (is|may be) full/m);
});
