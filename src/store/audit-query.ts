import { setImmediate as nextTurn } from "node:timers/promises";
import { type Expression, type ExpressionBuilder, type Kysely, sql as raw, type SqlBool } from "kysely";
import type { AuditColumns } from "./audit.ts";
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

// An SQL index for each filter would slow every insert. This coarse one says which values a block of ids holds, and is
// written once, when the block is full. A block that it does not know is simply read.
export interface TermColumns {
  /** `filter=value`, `filter:any`, or the mark of a block that has been indexed. */
  term: string;
  block: number;
}

/** Part of the stored format. */
export const BLOCK_ROWS = 8192;
const EXACT_FILTERS = ["agent", "server", "tool", "decision", "outcome"] as const;
/** For one column of a block. Past it the block may hold any value, or ten thousand keys would tax every call. */
const MOST_TERMS = 512;
const INDEXED = "indexed";
const FILTER_OF_COLUMN = [
  ["key_id", "key"],
  ["key_name", "key"],
  ...EXACT_FILTERS.map((name) => [name, name] as const),
] as const;

const anyValue = (filter: string): string => `${filter}:any`;

export const blockOf = (id: number): number => Math.floor(id / BLOCK_ROWS);

/** The block must be full, since a row added later would never be found. */
export async function indexBlock(sql: Kysely<Tables>, block: number): Promise<void> {
  const mark = sql.insertInto("audit_terms").values({ term: INDEXED, block });
  const marked = await mark.onConflict((conflict) => conflict.doNothing()).executeTakeFirst();
  if (!marked.numInsertedOrUpdatedRows) return;
  for (const [column, filter] of FILTER_OF_COLUMN) {
    const found = await sql
      .selectFrom("audit")
      .select(`${column} as held`)
      .distinct()
      .where((row) => row.between("id", block * BLOCK_ROWS, (block + 1) * BLOCK_ROWS - 1))
      .where(column, "is not", null)
      .limit(MOST_TERMS + 1)
      .execute();
    const terms = found.length > MOST_TERMS ? [anyValue(filter)] : found.map(({ held }) => `${filter}=${held}`);
    if (terms.length === 0) continue;
    const insert = sql.insertInto("audit_terms").values(terms.map((term) => ({ term, block })));
    await insert.onConflict((conflict) => conflict.doNothing()).execute();
  }
}

/** The blocks that are known to lack a value of the query. */
async function blocksWithout(sql: Kysely<Tables>, query: AuditQuery): Promise<Set<number>> {
  const asked = (["key", ...EXACT_FILTERS] as const).filter((name) => query[name] !== undefined);
  if (asked.length === 0) return new Set();
  const found = await sql
    .selectFrom("audit_terms")
    .select("block")
    .where("term", "in", [INDEXED, ...asked.flatMap((name) => [`${name}=${query[name]}`, anyValue(name)])])
    .groupBy("block")
    .having(({ fn }) => fn.countAll(), "<=", asked.length)
    .execute();
  return new Set(found.map(({ block }) => block));
}

export async function pruneTerms(sql: Kysely<Tables>, oldestId: number): Promise<void> {
  await sql.deleteFrom("audit_terms").where("block", "<", blockOf(oldestId)).execute();
}
