import { sql as raw, type Transaction } from "kysely";
import type { Mode } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";
import { OwnedTable, ownedBy } from "./configs.ts";
import { advance, type Tables } from "./database.ts";

export interface KeyColumns {
  id: string;
  revision: number;
  /** Null once revoked. The row stays, so that other processes learn of it as of any change. */
  hash: string | null;
  alias: string | null;
  agent: string | null;
  /** A JSON array. */
  servers: string | null;
  /** A JSON array. */
  models: string | null;
  mode: Mode | null;
  rpm_limit: number | null;
  max_budget: number | null;
  role: "metrics" | null;
  created_at: number;
  expires_at: number | null;
  /** The config that it opens. Null until a key from before keys had owners is first used. */
  owner: string | null;
  /** Grows with each change. Unlike a revision, it is not given twice after a restore. */
  changed_at: number | null;
}

/** In a change, `undefined` leaves a setting as it is and `null` clears it. */
export type KeySettings = Pick<KeyRecord, "role"> & {
  readonly [Name in Exclude<keyof KeyRecord, "id" | "role" | "createdAt">]?: KeyRecord[Name] | null;
};

export interface KeyRecord {
  readonly id: string;
  readonly role?: "metrics" | undefined;
  readonly alias?: string | undefined;
  readonly agent?: string | undefined;
  readonly servers?: readonly string[] | undefined;
  readonly models?: readonly string[] | undefined;
  readonly mode?: Mode | undefined;
  readonly rpmLimit?: number | undefined;
  /** In US dollars. */
  readonly maxBudget?: number | undefined;
  /** Milliseconds since 1970, like `expiresAt`. */
  readonly createdAt?: number | undefined;
  readonly expiresAt?: number | undefined;
}

export interface KeyChange {
  readonly revision: number;
  /** Absent for a revoked key. */
  readonly hash: string | undefined;
  readonly owner: string | null;
  readonly changedAt: number;
  readonly record: KeyRecord;
}

/** Each write takes the next revision first, which also keeps other writers out until it ends. */
export class KeyTable extends OwnedTable {
  /** Revocations arrive this way, so it must not wait behind calls. */
  async changesSince(revision: number): Promise<KeyChange[]> {
    const rows = await this.database.readAhead((sql) =>
      sql.selectFrom("keys").selectAll().where("revision", ">", revision).orderBy("revision").execute(),
    );
    return rows.map((row) => ({
      revision: row.revision,
      hash: row.hash ?? undefined,
      owner: row.owner ?? null,
      changedAt: row.changed_at ?? 0,
      record: recordOf(row),
    }));
  }

  insert(id: string, hash: string, settings: KeySettings): Promise<KeyRecord> {
    return this.database.write("durable", async (sql) => {
      const revision = await advance(sql, "keys", 1);
      if (await sql.selectFrom("keys").select("id").where("hash", "=", hash).executeTakeFirst()) throw valueTaken();
      const { owner } = this.scope;
      await checkAlias(sql, id, owner, settings.alias);
      const row = { id, revision, hash, owner, created_at: Date.now(), ...columnsOf(settings) };
      return recordOf(await sql.insertInto("keys").values(row).returningAll().executeTakeFirstOrThrow());
    });
  }

  update(id: string, settings: KeySettings): Promise<KeyRecord> {
    return this.database.write("durable", async (sql) => {
      const revision = await advance(sql, "keys", 1);
      const key = await sql.selectFrom("keys").select("owner").where("id", "=", id).executeTakeFirst();
      await checkAlias(sql, id, key?.owner ?? null, settings.alias);
      return change(sql, id, { revision, ...columnsOf(settings) });
    });
  }

  /** Gives this config the keys that have no owner, or the one of them with `id`. Says how many. */
  claim(id?: string): Promise<number> {
    return this.database.write("durable", async (sql) => {
      await advance(sql, "keys", 0);
      const ownerless = sql.selectFrom("keys").select("id").where("owner", "is", null).where("hash", "is not", null);
      const keys = await (id === undefined ? ownerless : ownerless.where("id", "=", id)).execute();
      for (const key of keys) {
        await change(sql, key.id, { revision: await advance(sql, "keys", 1), owner: this.scope.owner });
      }
      return keys.length;
    });
  }

  /** Revoked ones too. */
  async countOwned(): Promise<number> {
    const keys = await this.database.read((sql) =>
      sql.selectFrom("keys").select("id").where(ownedBy(this.scope)).execute(),
    );
    return keys.length;
  }

  /** Makes again the changes that a restore has undone. Several gateways may do so at once. */
  writeBack(changes: readonly KeyChange[]): Promise<void> {
    return this.database.write("durable", async (sql) => {
      for (const { hash, owner, changedAt, record } of changes) {
        const revision = await advance(sql, "keys", 1);
        const key = sql.updateTable("keys").where("id", "=", record.id).where("hash", "is not", null);
        const settings = Object.fromEntries(Object.entries(columnsOf(record)).map(([name, to]) => [name, to ?? null]));
        const update =
          hash === undefined
            ? key.set({ revision, hash: null, alias: null })
            : key
                .set({ ...settings, revision, owner, changed_at: changedAt })
                .where(raw`coalesce(changed_at, 0)`, "<", changedAt);
        await update.execute();
      }
    });
  }

  /** All of them or none. Their values and aliases become free. */
  revoke(ids: readonly string[]): Promise<void> {
    return this.database.write("durable", async (sql) => {
      for (const id of new Set(ids)) {
        await change(sql, id, { revision: await advance(sql, "keys", 1), hash: null, alias: null });
      }
    });
  }
}

export function valueTaken(): ToolrackError {
  return new ToolrackError("conflict", "A key with that value already exists. Give another, or none to have one made.");
}

type ColumnChanges = { [Name in keyof KeyColumns]?: KeyColumns[Name] | undefined };

async function change(sql: Transaction<Tables>, id: string, columns: ColumnChanges): Promise<KeyRecord> {
  const now = Date.now();
  const row = await sql
    .updateTable("keys")
    .set({ ...columns, changed_at: raw`case when changed_at >= ${now} then changed_at + 1 else ${now} end` })
    .where("id", "=", id)
    .where("hash", "is not", null)
    .returningAll()
    .executeTakeFirst();
  if (!row) throw new ToolrackError("not_found", `The key ${id} does not exist, or has been revoked.`);
  return recordOf(row);
}

/** A key with no owner is listed by every config, so its alias is taken in all. */
async function checkAlias(
  sql: Transaction<Tables>,
  id: string,
  owner: string | null,
  alias: KeySettings["alias"],
): Promise<void> {
  if (typeof alias !== "string") return;
  const namesakes = await sql.selectFrom("keys").select(["id", "owner"]).where("alias", "=", alias).execute();
  const rival = namesakes.find((key) => key.id !== id && (owner === null || key.owner === null || key.owner === owner));
  if (!rival) return;
  throw new ToolrackError("conflict", `The alias ${alias} belongs to ${rival.id}. Revoke that key, or choose another.`);
}

function columnsOf({
  role,
  alias,
  agent,
  servers,
  models,
  mode,
  rpmLimit,
  maxBudget,
  expiresAt,
}: KeySettings): ColumnChanges {
  return {
    role,
    alias,
    agent,
    servers: servers && JSON.stringify(servers),
    models: models && JSON.stringify(models),
    mode,
    rpm_limit: rpmLimit,
    max_budget: maxBudget,
    expires_at: expiresAt,
  };
}

function recordOf(row: KeyColumns): KeyRecord {
  return {
    id: row.id,
    role: row.role ?? undefined,
    alias: row.alias ?? undefined,
    agent: row.agent ?? undefined,
    servers: row.servers === null ? undefined : (JSON.parse(row.servers) as string[]),
    models: row.models ? (JSON.parse(row.models) as string[]) : undefined,
    mode: row.mode ?? undefined,
    rpmLimit: row.rpm_limit ?? undefined,
    maxBudget: row.max_budget ?? undefined,
    createdAt: row.created_at,
    expiresAt: row.expires_at ?? undefined,
  };
}
