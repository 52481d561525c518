import type { KeyRecord } from "../../store/keys.ts";
import type { Identity } from "../identity.ts";

export interface KeyInfo extends KeyRecord {
  readonly source: "store" | "config";
}

interface HeldKey {
  readonly hash: string;
  readonly info: KeyInfo;
  readonly identity: Identity;
}

/** Keys in memory, found by hash or by id in a time that does not grow with their number. */
export class KeySet {
  readonly byHash = new Map<string, HeldKey>();
  readonly byId = new Map<string, HeldKey>();
  /** The expiries that have not been announced, and a time before which there is none. */
  readonly #expiries = new Map<string, number>();
  #nextExpiry = Number.POSITIVE_INFINITY;

  put(hash: string, info: KeyInfo): void {
    const { id, alias, agent, servers, models, mode, rpmLimit, expiresAt, role = "agent" } = info;
    const name = alias ?? agent ?? id;
    const held: HeldKey = {
      hash,
      info,
      identity: { id, name, role, permissions: { agent, servers, models, mode }, rpmLimit },
    };
    this.remove(id);
    this.byHash.set(hash, held);
    this.byId.set(id, held);
    if (expiresAt === undefined) return;
    this.#expiries.set(id, expiresAt);
    this.#nextExpiry = Math.min(this.#nextExpiry, expiresAt);
  }

  remove(id: string): void {
    const held = this.byId.get(id);
    if (held) this.byHash.delete(held.hash);
    this.byId.delete(id);
    this.#expiries.delete(id);
  }

  /** The ids of the keys that have expired since it was last asked. */
  takeExpired(now: number): string[] {
    if (now < this.#nextExpiry) return [];
    const expired: string[] = [];
    this.#nextExpiry = Number.POSITIVE_INFINITY;
    for (const [id, time] of this.#expiries) {
      if (time <= now) expired.push(id);
      else this.#nextExpiry = Math.min(this.#nextExpiry, time);
    }
    for (const id of expired) this.#expiries.delete(id);
    return expired;
  }
}

export function identityIfLive(held: HeldKey | undefined): Identity | undefined {
  const expiresAt = held?.info.expiresAt;
  return expiresAt === undefined || Date.now() < expiresAt ? held?.identity : undefined;
}
