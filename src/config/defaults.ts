/** Apart from the schema, so that code which needs only a number does not load Zod. */

export const DEFAULT_TIMEOUT_SECONDS = 60;
export const DEFAULT_STARTUP_TIMEOUT_SECONDS = 30;
export const DEFAULT_IDLE_TIMEOUT_SECONDS = 300;
/** A process costs tens of megabytes, and a session next to nothing. */
export const DEFAULT_MAX_INSTANCES = { local: 32, remote: 1024 } as const;
export const DEFAULT_RETENTION_DAYS = 30;
/** Under the 60 s after which MCP clients commonly give up. */
export const DEFAULT_APPROVAL_WAIT_SECONDS = 45;
export const DEFAULT_APPROVAL_EXPIRY_SECONDS = 900;
/** `setTimeout` fires at once for a delay over 2^31 - 1 ms. */
export const LONGEST_TIMEOUT_SECONDS = 2_147_483;
