import type { UnusableTool } from "../catalog/definition.ts";

/**
 * - `idle`: not started, since nothing has needed it; or a lazy server that has stopped.
 * - `restarting`: its connection was lost. Its tools stay listed, and a call waits for the new one.
 * - `failed`: the last attempt failed. Its tools are gone until a later one succeeds, unless it is lazy.
 */
export type ServerState = (typeof SERVER_STATES)[number];

export const SERVER_STATES = ["disabled", "idle", "starting", "ready", "restarting", "failed", "closed"] as const;

export interface ServerStatus {
  readonly name: string;
  readonly transport: "stdio" | "http" | "sse";
  readonly state: ServerState;
  readonly toolCount: number;
  /** The tools that the lockfile withholds, if any. `toolCount` leaves them out. */
  readonly withheld?: readonly string[];
  /** Present while the lockfile withholds its instructions. */
  readonly instructionsWithheld?: true;
  /** The tools that are withheld because their definitions cannot be mended, if any. At most 100 are named. */
  readonly unusable?: readonly UnusableTool[];
  /** How often it has connected again after losing its connection. */
  readonly restarts: number;
  /** When it last became ready, in ISO 8601. */
  readonly startedAt?: string;
  /** How long that took. */
  readonly startupMs?: number;
  readonly protocolVersion?: string;
  readonly pid?: number;
  /** How many keys have an instance of their own, if any has. */
  readonly instances?: number;
  /** Why it is failed or restarting, with its last output. */
  readonly error?: string;
}
