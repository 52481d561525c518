import { join } from "node:path";
import { DatabaseSync } from "@photostructure/sqlite";
import { expect, it, onTestFinished, vi } from "vitest";
import { scratch } from "../../../test/support/scratch.ts";
import { createLogger } from "../../log/logger.ts";
import { openStore } from "../../store/store.ts";
import { AuditLog, LONGEST_NAME, MOST_QUEUED_ROWS } from "./log.ts";

const CALL = {
  keyId: "k1",
  keyName: "ci",
  door: "rest",
  mode: "act",
  tool: "read",
  decision: "allow",
  outcome: "ok",
  durationMs: 1.5,
  argumentBytes: 2,
  resultBytes: 3,
};

async function open() {
  const file = join(scratch(), "store.db");
  const store = await openStore({ file });
  const audit = new AuditLog({
    store,
    log: createLogger(() => {}),
    settings: () => ({ arguments: [], retentionDays: 1 }),
  });
  onTestFinished(() => audit.close().then(store.close));
  const add = (fields = {}) => audit.add({ ...CALL, time: Date.now(), ...fields });
  const ids = async (query = {}) => (await store.audit.query({ limit: 10, ...query })).rows.map(({ id }) => id);
  return { file, store, audit, add, ids };
}

it("writes rows by itself, cut short and without NUL", async () => {
  const { store, add, ids } = await open();
  add({ tool: "😀".repeat(1000), reason: "a\0b'); drop table audit; --\ud800" });
  await expect.poll(ids).toEqual([1]);
  const [row] = (await store.audit.query({ limit: 1 })).rows;
  expect(row).toMatchObject({
    reason: "a␀b'); drop table audit; --\ufffd",
    duration_ms: 1.5,
    result_bytes: 3,
    server: null,
  });
  expect(row.tool).toHaveLength(LONGEST_NAME);
});

it("filters by each field", async () => {
  const { audit, add, ids } = await open();
  const now = Date.now();
  add({ time: now - 10 });
  add({
    time: now,
    keyId: "k2",
    keyName: "bot",
    agent: "a",
    server: "fs",
    tool: "write",
    decision: "deny",
    outcome: "plan_mode",
  });
  await audit.flush();
  const filters = [
    { key: "k2" },
    { key: "bot" },
    { agent: "a" },
    { server: "fs" },
    { tool: "write" },
    { decision: "deny" },
    { outcome: "plan_mode" },
    { since: now },
  ];
  for (const filter of filters) expect(await ids(filter)).toEqual([2]);
  expect(await ids({ until: now })).toEqual([1]);
});

it("counts what a full queue drops, and pages both ways through the rest", { timeout: 30_000 }, async () => {
  const { audit, add, ids } = await open();
  const rare = [1, 20_000, 20_001, 30_000, 30_001, 50_000];
  for (let id = 1; id <= MOST_QUEUED_ROWS + 7; id += 1) add(rare.includes(id) ? { tool: "rare" } : {});
  await audit.flush();
  expect(audit.dropped).toBe(7);
  expect(await ids({ tool: "rare", after: 0 })).toEqual(rare);
  expect(await ids({ tool: "rare" })).toEqual(rare.toReversed());
  expect(await ids({ tool: "rare", before: 30_000, limit: 2 })).toEqual([20_001, 20_000]);
  expect(await ids({ tool: "rare", after: 20_001, limit: 2 })).toEqual([30_000, 30_001]);
});

it.each([
  [2048, 0],
  [40_000, 40_000 - 2048],
])("queues 32 Mi characters of arguments: of %i full rows it drops %i", async (rows, dropped) => {
  const { audit, add, ids } = await open();
  for (let count = 0; count < rows; count += 1) add({ arguments: "x".repeat(16_384) });
  await audit.flush();
  add();
  await audit.flush();
  expect([audit.dropped, await ids({ limit: 1 })]).toEqual([dropped, [2049]]);
});

it("holds rows while the store refuses them, then writes each once", async () => {
  const { file, audit, add, ids } = await open();
  const database = new DatabaseSync(file);
  database.exec("alter table audit rename to away");
  add();
  await audit.flush();
  database.exec("alter table away rename to audit");
  add();
  await audit.flush();
  expect([await ids(), audit.dropped]).toEqual([[2, 1], 0]);
});

it("deletes only the rows past their retention", async () => {
  const { audit, add, ids } = await open();
  add({ time: Date.now() - 23 * 3_600_000 });
  for (let count = 0; count < 2500; count += 1) add({ time: Date.now() - 25 * 3_600_000 });
  await audit.flush();
  await audit.prune();
  expect(await ids()).toEqual([1]);
});

it("keeps the trail through a start with the clock a year ahead, and logs what it deletes", async () => {
  const { store, audit, add, ids } = await open();
  for (const hours of [30, 2, 1]) add({ time: Date.now() - hours * 3_600_000 });
  await audit.close();
  vi.useFakeTimers({ toFake: ["Date"], now: Date.now() + 365 * 86_400_000 });
  onTestFinished(() => void vi.useRealTimers());
  const logs = [];
  const log = createLogger((_, fields, message) => logs.push({ ...fields, message }));
  const ahead = new AuditLog({ store, log, settings: () => ({ arguments: [], retentionDays: 1 }) });
  ahead.add({ ...CALL, time: Date.now() });
  await ahead.flush();
  await ahead.prune();
  await ahead.close();
  expect(await ids()).toEqual([4, 3, 2]);
  expect(logs).toMatchObject([{ rows: 1, message: "Deleted audit rows past their retention" }]);
});

it("goes on pruning across restarts while no call adds a row", async () => {
  const { store, audit, add, ids } = await open();
  add();
  await audit.close();
  vi.useFakeTimers({ toFake: ["Date", "performance"], now: Date.now() + 1 });
  onTestFinished(() => void vi.useRealTimers());
  const left = [];
  for (let run = 0; run < 5; run += 1) {
    const log = createLogger(() => {});
    const idle = new AuditLog({ store, log, settings: () => ({ arguments: [], retentionDays: 1 }) });
    vi.advanceTimersByTime(5 * 3_600_000);
    await idle.prune();
    await idle.close();
    left.push((await ids()).length);
  }
  expect(left).toEqual([1, 1, 1, 1, 0]);
});
