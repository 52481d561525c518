import { hostname } from "node:os";
import { CompiledQuery, type Kysely, type Transaction } from "kysely";
import { toolrackHome } from "../config/home.ts";
import { ApprovalTable } from "./approvals.ts";
import { AuditTable } from "./audit.ts";
import { ConfigTable } from "./configs.ts";
import { type Database, type Durability, type Engine, storeFailure, type Tables, type Work } from "./database.ts";
import { KeyTable } from "./keys.ts";
import { nameOf, type StoreLocation } from "./location.ts";
import { migrate } from "./migrations.ts";
import { OutputTable } from "./outputs.ts";
import { RateTable } from "./rates.ts";
import { SecretTable } from "./secrets.ts";

export interface Store {
  /** Whether gateways on other machines may be using it too. */
  readonly isShared: boolean;
  /** Once it has entered a config, the keys, audit rows, outputs and approvals are that config's. */
  readonly configs: ConfigTable;
  readonly keys: KeyTable;
  readonly audit: AuditTable;
  readonly outputs: OutputTable;
  readonly approvals: ApprovalTable;
  readonly rates: RateTable;
  readonly secrets: SecretTable;
  close(): Promise<void>;
}

export async function openStore(location: StoreLocation): Promise<Store> {
  const engine = await openEngine(location);
  try {
    await engine.patientSql.transaction().execute((sql) => migrate(sql, engine));
  } catch (error) {
    await engine.close();
    throw storeFailure(engine.name, "opened", error);
  }
  const database = databaseOn(engine);
  const isShared = "url" in location;
  const configs = new ConfigTable(database, isShared ? `${hostname()}:${toolrackHome()}` : "");
  return {
    isShared,
    configs,
    keys: new KeyTable(database, configs),
    audit: new AuditTable(database, configs),
    outputs: new OutputTable(database, configs),
    approvals: new ApprovalTable(database, configs),
    rates: new RateTable(database),
    secrets: new SecretTable(database),
    close: engine.close,
  };
}

/** Loads the one driver that it needs. */
export async function openEngine(location: StoreLocation): Promise<Engine> {
  try {
    if ("url" in location) return (await import("./postgres.ts")).openPostgres(location);
    return await (await import("./sqlite.ts")).openSqlite(location);
  } catch (error) {
    throw storeFailure(nameOf(location), "opened", error);
  }
}

function databaseOn({ name, sql, reservedSql = sql, holdingSql = sql, durability: settings }: Engine): Database {
  const read = <Result>(on: Kysely<Tables>, work: Work<Kysely<Tables>, Result>): Promise<Result> =>
    work(on).catch((error: unknown) => {
      throw storeFailure(name, "read", error);
    });
  const write = <Result>(
    on: Kysely<Tables>,
    durability: Durability,
    work: Work<Transaction<Tables>, Result>,
  ): Promise<Result> =>
    on
      .connection()
      .execute(async (connection) => {
        if (settings) await connection.executeQuery(CompiledQuery.raw(settings[durability]));
        return connection.transaction().execute(work);
      })
      .catch((error: unknown) => {
        throw storeFailure(name, "written", error);
      });
  return {
    read: (work) => read(sql, work),
    readAhead: (work) => read(reservedSql, work),
    write: (durability, work) => write(sql, durability, work),
    hold: (work) => write(holdingSql, "durable", work),
  };
}
