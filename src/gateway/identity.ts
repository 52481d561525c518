import type { KeyPermissions } from "../policy/grant.ts";

/** Who a key stands for. It never changes: an update of the key makes a new one. */
export interface Identity {
  /** Safe to show and to store. */
  readonly id: string;
  /** The alias, or else the agent, or else the id. */
  readonly name: string;
  /** A `metrics` key reads `/metrics` and nothing else. */
  readonly role: "admin" | "agent" | "metrics";
  readonly permissions: KeyPermissions;
  readonly rpmLimit?: number | undefined;
}
