import { spawn } from "node:child_process";
import { once } from "node:events";
import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { DatabaseSync } from "@photostructure/sqlite";
import fc from "fast-check";
import { sql } from "kysely";
import { expect, it, onTestFinished } from "vitest";
import { scratch } from "../../test/support/scratch.ts";
import { copyOfFixture, expectFixtureWhole, FIXTURE_SCHEMAS } from "../../test/support/store-fixtures.ts";
import { storeSuite } from "../../test/support/store-suite.ts";
import { openEngine, openStore } from "./store.ts";

const BUILT = new URL("../../dist/store/store.js", import.meta.url).href;

/** Stores keys until it is killed, printing each id once it is acknowledged. */
function startWriter(file, name) {
  const code = `
    const store = await (await import(${JSON.stringify(BUILT)})).openStore({ file: process.argv[1] });
    for (let count = 0; ; count += 1) {
      console.log((await store.keys.insert("${name}-" + count, "${name}-" + count, {})).id);
      await new Promise((resolve) => setTimeout(resolve, count % 10 ? 0 : 10));
    }`;
  const child = spawn(process.execPath, ["--input-type=module", "-e", code, file], {
    stdio: ["ignore", "pipe", "inherit"],
  });
  onTestFinished(() => void child.kill("SIGKILL"));
  const acknowledged = [];
  const lines = createInterface(child.stdout).on("line", (id) => acknowledged.push(id));
  return { child, acknowledged, started: once(lines, "line"), ended: once(child, "close") };
}

storeSuite(() => ({ file: join(scratch(), "store.db") }));

it("keeps every acknowledged key when processes that started together are killed", { timeout: 60_000 }, async () => {
  const file = join(scratch(), "store.db");
  const acknowledged = await Promise.all(
    fc.sample(fc.integer({ min: 0, max: 150 }), 4).map(async (moment, index) => {
      const writer = startWriter(file, `writer${index}`);
      await Promise.race([writer.started, writer.ended]);
      await sleep(moment);
      writer.child.kill("SIGKILL");
      expect(await writer.ended).toEqual([null, "SIGKILL"]);
      return writer.acknowledged;
    }),
  );
  const store = await openStore({ file });
  const changes = await store.keys.changesSince(0);
  await store.close();
  expect(changes.map(({ record }) => record.id)).toEqual(expect.arrayContaining(acknowledged.flat()));
  expect(changes.map(({ revision }) => revision)).toEqual(changes.map((_, index) => index + 1));
  expect(new DatabaseSync(file).prepare("pragma integrity_check").all()).toEqual([{ integrity_check: "ok" }]);
});

it.skipIf(process.platform === "win32")("makes files that only their owner can read", async () => {
  const home = join(scratch(), "my home");
  const store = await openStore({ file: join(home, "store.db") });
  const modes = readdirSync(home).map((name) => [name, statSync(join(home, name)).mode & 0o777]);
  await store.close();
  expect(Object.fromEntries(modes)).toEqual({ "store.db": 0o600, "store.db-shm": 0o600, "store.db-wal": 0o600 });
});

it.each(FIXTURE_SCHEMAS)("opens a store of schema %i whole", (schema) =>
  expectFixtureWhole(schema, { file: copyOfFixture(schema) }),
);

it("refuses a file that is no database, and leaves it alone", async () => {
  const text = "my notes\n".repeat(100);
  const file = join(scratch({ "store.db": text }), "store.db");
  await expect(openStore({ file })).rejects.toMatchObject({
    code: "store_unavailable",
    message: expect.stringContaining(file),
  });
  expect(readFileSync(file, "utf8")).toBe(text);
});

it("waits for another writer without stopping the event loop", async () => {
  const file = join(scratch(), "store.db");
  const store = await openStore({ file });
  const other = new DatabaseSync(file);
  other.exec("begin immediate");
  setTimeout(() => other.exec("commit"), 50);
  expect(await store.keys.insert("id", "hash", {})).toMatchObject({ id: "id" });
  await store.close();
});

it("embeds a SQLite in which a checkpoint cannot race with another process's write", async () => {
  const engine = await openEngine({ memory: true });
  const { rows } = await sql`select sqlite_version() as version`.execute(engine.sql);
  await engine.close();
  expect(rows[0].version.localeCompare("3.51.3", "en", { numeric: true })).toBeGreaterThanOrEqual(0);
});
