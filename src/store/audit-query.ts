import { setImmediate as nextTurn } from "node:timers/promises";
import { type Expression, type ExpressionBuilder, type Kysely, sql as raw, type SqlBool } from "kysely";
import type { AuditColumns } from "./audit.ts";
import { BLOCK_ROWS, blockOf, blocksWithout, EXACT_FILTERS } from "./audit-terms.ts";
import { type Scope, visibleTo } from "./configs.ts";
import type { Tables } from "./database.ts";

export interface AuditQuery {
  /** An id or a name. */
  readonly key?: string | undefined;
  readonly agent?: string | undefined;
  readonly server?: string | undefined;
  readonly tool?: string | undefined;
  readonly decision?: "allow" | "deny" | undefined;
  readonly outcome?: string | undefined;
  readonly since?: number | undefined;
  /** Exclusive. */
  readonly until?: number | undefined;
  readonly before?: number | undefined;
  /** With it, rows come oldest first; without it, newest first. */
  readonly after?: number | undefined;
  readonly limit: number;
}

export interface AuditPage {
  readonly rows: AuditColumns[];
  /** Whether more rows match beyond the last one. */
  readonly more: boolean;
  /** The newest id in the store when the query began, matching or not. */
  readonly head: number;
}

const SHOWN = [
  ...(["id", "time", "key_id", "key_name", "agent", "door", "mode", "server", "tool", "decision", "outcome"] as const),
  ...(["reason", "duration_ms", "argument_bytes", "result_bytes", "arguments"] as const),
];

/** Walks the blocks of ids that may match, letting calls run between them. */
export async function findRows(sql: Kysely<Tables>, scope: Scope, query: AuditQuery): Promise<AuditPage> {
  const head = (await idAtEnd(sql, "newest")) ?? 0;
  const forwards = query.after !== undefined;
  let low = Math.max((await idAtEnd(sql, "oldest")) ?? 1, (query.after ?? 0) + 1);
  let high = Math.min(head, (query.before ?? Number.POSITIVE_INFINITY) - 1);
  const rows: AuditColumns[] = [];
  const skipped = await blocksWithout(sql, query);
  while (low <= high && rows.length <= query.limit) {
    const block = blockOf(forwards ? low : high);
    const from = Math.max(low, block * BLOCK_ROWS);
    const to = Math.min(high, (block + 1) * BLOCK_ROWS - 1);
    if (forwards) low = to + 1;
    else high = from - 1;
    if (skipped.has(block)) continue;
    const found = await sql
      .selectFrom("audit")
      .select(SHOWN)
      .where((row) => row.and([row.between("id", from, to), ...conditions(row, query)]))
      // Inside a function, so that no planner prefers the index of owners to the range of ids.
      .where(raw<SqlBool>`coalesce(${visibleTo(scope)}, false)`)
      .orderBy("id", forwards ? "asc" : "desc")
      .limit(query.limit + 1 - rows.length)
      .execute();
    rows.push(...found);
    await nextTurn();
  }
  return { rows: rows.slice(0, query.limit), more: rows.length > query.limit, head };
}

export async function idAtEnd(sql: Kysely<Tables>, end: "oldest" | "newest"): Promise<number | undefined> {
  const order = end === "oldest" ? "asc" : "desc";
  return (await sql.selectFrom("audit").select("id").orderBy("id", order).limit(1).executeTakeFirst())?.id;
}

function conditions(row: ExpressionBuilder<Tables, "audit">, query: AuditQuery): Expression<SqlBool>[] {
  const { key, since, until } = query;
  return [
    ...EXACT_FILTERS.map((name) => query[name] !== undefined && row(name, "=", query[name])),
    key !== undefined && row.or([row("key_id", "=", key), row("key_name", "=", key)]),
    since !== undefined && row("time", ">=", since),
    until !== undefined && row("time", "<", until),
  ].filter((condition) => condition !== false);
}
