/** How long a server's list of tools may be used, by the `ttlMs` that came with it. */

/** A list is what a caller looks at. A call only checks a known tool against it. */
export type Need = "list" | "call";

/** By `performance.now()`. */
export type Expiry = Readonly<Record<Need, number>>;

const SHORTEST_MS = 250;
/** SDKs send 0 unless told otherwise, so it seldom means that the list changes from one request to the next. */
const FOR_ZERO_MS = { list: 1000, call: 30_000 };
const AFTER_FAILURE_MS = 5000;

/** A list with no `ttlMs` is of an older revision, and lasts until its server announces a change. */
export function expiryOf(ttlMs: number | undefined, announcesChanges: boolean): Expiry | undefined {
  if (ttlMs === undefined) return undefined;
  if (ttlMs > 0) return after(Math.max(ttlMs, SHORTEST_MS));
  return announcesChanges ? after(FOR_ZERO_MS.call) : after(FOR_ZERO_MS.list, FOR_ZERO_MS.call);
}

/** For a list that could not be read again. */
export function postponed({ call }: Expiry): Expiry {
  return after(AFTER_FAILURE_MS, Math.max(AFTER_FAILURE_MS, call - performance.now()));
}

function after(listMs: number, callMs = listMs): Expiry {
  const now = performance.now();
  return { list: now + listMs, call: now + callMs };
}
