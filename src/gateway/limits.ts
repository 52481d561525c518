/** Each is set well above real use, and refused quickly. docs/reference/gateway.md states them. */
export const LIMITS = {
  bodyBytes: 32 * 1024 * 1024,
  /** Above the limit on arguments, so that a call is refused by the pipeline, which records it. */
  bodyDepth: 200,
  /** Of all the bodies that one key's open requests have sent. */
  bodyBytesPerKey: 256 * 1024 * 1024,
  /** Open HTTP requests, streams included. */
  requestsPerKey: 1024,
  callsPerKey: 256,
  /** Past this many calls in all, only a key with fewer than `callsAssured` under way is let in. */
  calls: 4096,
  callsAssured: 8,
  /** Audit rows for all the requests with no valid key together. */
  keylessRowsPerMinute: 10,
  drainSeconds: 25,
} as const;
