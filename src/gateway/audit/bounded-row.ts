import type { AuditRow } from "../../store/audit.ts";

export const LONGEST_NAME = 256;
const LONGEST_REASON = 1024;
const LONGEST_ARGUMENTS = 16_384;

/** A caller chooses some of this text, so no row may be large, or of a kind that a database refuses. */
export function boundedRow(row: AuditRow): AuditRow {
  return {
    time: row.time,
    keyId: row.keyId,
    keyName: bounded(row.keyName, LONGEST_NAME),
    agent: row.agent && bounded(row.agent, LONGEST_NAME),
    door: row.door,
    mode: row.mode,
    server: row.server && bounded(row.server, LONGEST_NAME),
    tool: bounded(row.tool, LONGEST_NAME),
    decision: row.decision,
    outcome: row.outcome,
    reason: row.reason && bounded(row.reason, LONGEST_REASON),
    durationMs: row.durationMs,
    argumentBytes: row.argumentBytes,
    resultBytes: row.resultBytes,
    arguments: row.arguments && bounded(row.arguments, LONGEST_ARGUMENTS),
    replaces: row.replaces,
  };
}

function bounded(text: string, longest: number): string {
  // A copy, since a slice would keep the whole of a huge text alive while it is queued.
  const short = text.length > longest ? Buffer.from(`${text.slice(0, longest - 1)}…`).toString() : text;
  // PostgreSQL refuses NUL in text.
  return short.includes("\0") ? short.replaceAll("\0", "␀") : short;
}
