import { type Kysely, sql as raw, type Transaction } from "kysely";
import type { Scope } from "./configs.ts";
import type { Database, Tables } from "./database.ts";

export interface SpendingColumns {
  account: string;
  dollars: number;
}

/** Dollars set aside for a request under way. Once it has lapsed, as after a kill, they count as spent. */
export interface ReservationColumns {
  id: string;
  account: string;
  dollars: number;
  lapses_at: number;
}

export interface Budget {
  readonly account: string;
  readonly dollars: number;
}

interface Balance {
  spent: number;
  reserved: number;
}

export const RESERVATION_MS = 30_000;

/** What keys and agents have spent on models, in US dollars. A key's account is its id. */
export class SpendingTable {
  readonly #database: Database;
  readonly #scope: Scope;

  constructor(database: Database, scope: Scope) {
    this.#database = database;
    this.#scope = scope;
  }

  /** Shared by all the agent's keys, so that a new key brings no new budget. */
  accountOfAgent(agent: string): string {
    return `agent:${this.#scope.owner ?? ""}:${agent}`;
  }

  async spentBy(accounts: readonly string[]): Promise<Map<string, number>> {
    const balances = await this.#database.read((sql) => balancesOf(sql, accounts));
    return new Map([...balances].map(([account, { spent }]) => [account, spent]));
  }

  /** Sets `dollars` aside in every budget, unless one is spent, or is taken up by other requests for now. */
  reserve<One extends Budget>(
    id: string,
    budgets: readonly One[],
    dollars: number,
  ): Promise<"reserved" | "taken" | (One & { spent: number })> {
    const accounts = budgets.map(({ account }) => account);
    return this.#database.write("quick", async (sql) => {
      await add(sql, accounts, 0);
      const balances = await balancesOf(sql, accounts);
      const all = budgets.map((budget) => ({ spent: 0, reserved: 0, ...budget, ...balances.get(budget.account) }));
      const empty = all.find((one) => one.spent >= one.dollars);
      if (empty) return empty;
      if (all.some((one) => one.spent + one.reserved >= one.dollars)) return "taken";
      const lapses_at = Date.now() + RESERVATION_MS;
      const rows = accounts.map((account) => ({ id, account, dollars, lapses_at }));
      await sql.insertInto("reservations").values(rows).execute();
      return "reserved";
    });
  }

  async renew(id: string): Promise<void> {
    const lapses_at = Date.now() + RESERVATION_MS;
    await this.#database.write("quick", (sql) =>
      sql.updateTable("reservations").set({ lapses_at }).where("id", "=", id).execute(),
    );
  }

  /** Puts a request's cost in the place of its reservation, if it has one. */
  settle(id: string, accounts: readonly string[], dollars: number): Promise<void> {
    return this.#database.write("quick", async (sql) => {
      await add(sql, accounts, dollars);
      await sql.deleteFrom("reservations").where("id", "=", id).execute();
    });
  }
}

/** Locks the accounts until the transaction ends, always in one order, so that replicas cannot deadlock. */
async function add(sql: Transaction<Tables>, accounts: readonly string[], dollars: number): Promise<void> {
  await sql
    .insertInto("spending")
    .values([...accounts].sort().map((account) => ({ account, dollars })))
    .onConflict((conflict) =>
      conflict.column("account").doUpdateSet({ dollars: raw`spending.dollars + excluded.dollars` }),
    )
    .execute();
}

async function balancesOf(sql: Kysely<Tables>, accounts: readonly string[]): Promise<Map<string, Balance>> {
  const balances = new Map<string, Balance>();
  if (accounts.length === 0) return balances;
  const rows = await sql
    .selectFrom("spending")
    .leftJoin("reservations", "reservations.account", "spending.account")
    .select(["spending.account", "spending.dollars as spent", "reservations.dollars", "lapses_at"])
    .where("spending.account", "in", accounts)
    .execute();
  const now = Date.now();
  for (const { account, spent, dollars, lapses_at } of rows) {
    const balance = balances.get(account) ?? { spent, reserved: 0 };
    balance[(lapses_at ?? 0) > now ? "reserved" : "spent"] += dollars ?? 0;
    balances.set(account, balance);
  }
  return balances;
}
