import { closeSync, existsSync, mkdirSync, openSync } from "node:fs";
import { dirname } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { DatabaseSync, type DatabaseSyncInstance, type StatementSyncInstance } from "@photostructure/sqlite";
import {
  type CompiledQuery,
  type DatabaseConnection,
  type Dialect,
  type Driver,
  Kysely,
  type QueryResult,
  SqliteAdapter,
  SqliteIntrospector,
  SqliteQueryCompiler,
} from "kysely";
import { messageOf, ToolrackError } from "../errors/index.ts";
import { type Engine, storeFailure, type Tables } from "./database.ts";
import { nameOf, type SqliteLocation } from "./location.ts";

const LOCK_WAIT_MS = 10_000;
const MOST_STATEMENTS = 200;

export async function openSqlite(location: SqliteLocation): Promise<Engine> {
  if ("file" in location) createForOwner(location.file);
  const handle = new DatabaseSync("file" in location ? location.file : ":memory:");
  try {
    await whenUnlocked(() => handle.exec("pragma journal_mode = wal"));
  } catch (error) {
    handle.close();
    throw error;
  }
  const dialect: Dialect = {
    createDriver: () => new SqliteDriver(handle),
    createAdapter: () => new SqliteAdapter(),
    createQueryCompiler: () => new SqliteQueryCompiler(),
    createIntrospector: (sql) => new SqliteIntrospector(sql),
  };
  const sql = new Kysely<Tables>({ dialect });
  return {
    name: nameOf(location),
    sql,
    patientSql: sql,
    int64: "integer",
    durability: { durable: "pragma synchronous = full", quick: "pragma synchronous = normal" },
    close: () => sql.destroy(),
  };
}

/** Writes the store as it is at one moment, without holding up its writers. */
export async function snapshotSqlite(file: string, into: string): Promise<void> {
  if (!existsSync(file)) throw new ToolrackError("not_found", `There is no store at ${file}. See --from.`);
  let handle: DatabaseSyncInstance | undefined;
  try {
    const source = new DatabaseSync(file);
    handle = source;
    // Another program's database would otherwise pass for an empty store.
    await whenUnlocked(() => source.exec("select value from counters"));
    await whenUnlocked(() => source.prepare("vacuum into ?").run(into));
  } catch (error) {
    throw storeFailure(file, "read", error);
  } finally {
    handle?.close();
  }
}

/** SQLite gives its side files the mode of the main one. */
function createForOwner(file: string): void {
  mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
  // Closing any descriptor of a file drops the locks that this process holds on it.
  if (!existsSync(file)) closeSync(openSync(file, "a", 0o600));
}

/** SQLite's own wait for a lock would stop the event loop, and every call with it. */
async function whenUnlocked<Result>(attempt: () => Result): Promise<Result> {
  const deadline = performance.now() + LOCK_WAIT_MS;
  for (;;) {
    try {
      return attempt();
    } catch (error) {
      // The driver gives no code with the error of a statement that returns rows.
      const busy = messageOf(error) === "database is locked";
      if (!busy || performance.now() > deadline) throw error;
      await sleep(1 + Math.random() * 10);
    }
  }
}

/** The driver would end a text at its first NUL, and so match another row. */
function bindable(value: unknown): unknown {
  return typeof value === "string" ? value.replaceAll("\0", "␀") : value;
}

interface Prepared {
  readonly statement: StatementSyncInstance;
  readonly returnsRows: boolean;
}

/** One connection, lent to one caller at a time, that prepares each statement once. */
class SqliteDriver implements Driver, DatabaseConnection {
  readonly #handle: DatabaseSyncInstance;
  readonly #statements = new Map<string, Prepared>();
  #lastTurn: Promise<void> = Promise.resolve();
  #endTurn = (): void => {};

  constructor(handle: DatabaseSyncInstance) {
    this.#handle = handle;
  }

  async init(): Promise<void> {}

  async acquireConnection(): Promise<DatabaseConnection> {
    const earlier = this.#lastTurn;
    let endTurn = (): void => {};
    this.#lastTurn = new Promise((resolve) => {
      endTurn = resolve;
    });
    await earlier;
    this.#endTurn = endTurn;
    return this;
  }

  async releaseConnection(): Promise<void> {
    this.#endTurn();
  }

  /** Takes the write lock first, since a reader that asks for it later may be refused for good. */
  async beginTransaction(): Promise<void> {
    await whenUnlocked(() => this.#handle.exec("begin immediate"));
  }

  async commitTransaction(): Promise<void> {
    this.#handle.exec("commit");
  }

  async rollbackTransaction(): Promise<void> {
    // On a full disk SQLite has rolled back already, and a second error would hide the cause.
    if (this.#handle.isTransaction) this.#handle.exec("rollback");
  }

  executeQuery<Row>({ sql, parameters }: CompiledQuery): Promise<QueryResult<Row>> {
    return whenUnlocked(() => {
      // A pragma acts as it is prepared.
      if (sql.startsWith("pragma ")) {
        this.#handle.exec(sql);
        return { rows: [] };
      }
      const { statement, returnsRows } = this.#prepare(sql);
      const values = parameters.map(bindable);
      if (returnsRows) return { rows: statement.all(...values) as Row[] };
      return { rows: [], numAffectedRows: BigInt(statement.run(...values).changes) };
    });
  }

  streamQuery(): never {
    throw new Error("The store reads in pages, not streams.");
  }

  async destroy(): Promise<void> {
    await this.#lastTurn;
    this.#statements.clear();
    this.#handle.close();
  }

  #prepare(sql: string): Prepared {
    const known = this.#statements.get(sql);
    if (known) return known;
    if (this.#statements.size >= MOST_STATEMENTS) this.#statements.clear();
    const statement = this.#handle.prepare(sql);
    const prepared = { statement, returnsRows: statement.columns().length > 0 };
    this.#statements.set(sql, prepared);
    return prepared;
  }
}
