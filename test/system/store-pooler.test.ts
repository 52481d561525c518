import pg from "pg";
import { afterAll, beforeAll, describe, expect, it, onTestFinished } from "vitest";
import { serveProcess } from "../support/gateway.ts";
import { modernServer } from "../support/http-servers.ts";
import { auditRow, storeAt, storeSuite } from "../support/store-suite.ts";
import { query, startPgBouncer, startPostgres } from "./postgres.ts";

let postgres: Awaited<ReturnType<typeof startPostgres>>;
/** The pool of `narrow` has one session, so all of its clients are sure to share that. */
let [wide, narrow]: Awaited<ReturnType<typeof startPgBouncer>>[] = [];
beforeAll(async () => {
  postgres = await startPostgres();
  [wide, narrow] = [await startPgBouncer(postgres.url, 4), await startPgBouncer(postgres.url, 1)];
});
afterAll(async () => {
  await Promise.all([wide?.remove(), narrow?.remove()]);
  await postgres?.remove();
});

describe("through PgBouncer in transaction mode", () => {
  storeSuite(async () => ({ url: wide.before(await postgres.newDatabase()) }));

  it("leaves no setting, lock, listener or prepared statement in a session that others get", async () => {
    const url = narrow.before(await postgres.newDatabase());
    const session = () =>
      query(
        url,
        `select pg_backend_pid() as pid,
          (select json_object_agg(name, setting order by name) from pg_settings where name <> 'application_name') as settings,
          (select count(*) from pg_locks where locktype = 'advisory') as locks,
          (select count(*) from pg_listening_channels()) as channels,
          (select count(*) from pg_prepared_statements) as statements`,
      );
    const before = await session();
    const store = await storeAt({ url });
    await store.audit.insert([auditRow()]);
    await store.keys.changesSince(0);
    await store.secrets.update("login", async () => "kept");
    expect(await store.secrets.read("login")).toBe("kept");
    expect(await session()).toEqual(before);
  });

  it("has the server end a read that waits too long", async () => {
    const direct = await postgres.newDatabase();
    const store = await storeAt({ url: wide.before(direct) });
    const holder = new pg.Client(direct);
    await holder.connect();
    onTestFinished(() => holder.end());
    await holder.query("begin; lock table keys");
    await expect(store.keys.changesSince(0)).rejects.toThrow("timeout");
    await expect.poll(() => query(direct, "select from pg_stat_activity where wait_event_type = 'Lock'")).toEqual([]);
  });

  it("lets two gateways set up one database at once, and share a key", async () => {
    const env = { TOOLRACK_DATABASE_URL: wide.before(await postgres.newDatabase()) };
    const config = { servers: { docs: { url: (await modernServer()).url } } };
    const [one, other] = await Promise.all([serveProcess(config, env), serveProcess(config, env)]);
    const key = await one.key(["docs"]);
    await expect.poll(() => other.list(key)).toContain("docs:echo");
  });
});
