/** A bound on what is kept for clients between their requests, when no open request counts it. */

export interface AllowanceLimits {
  readonly bytesPerKey: number;
  /** Past so many in all, only a key that stays within `bytesAssured` gets more. */
  readonly bytes: number;
  readonly bytesAssured: number;
}

export class Allowance {
  readonly #limits: AllowanceLimits;
  readonly #byKey = new Map<string, number>();
  #total = 0;

  constructor(limits: AllowanceLimits) {
    this.#limits = limits;
  }

  /** Returns the function that gives the bytes back, or nothing if they are over a limit. */
  take(keyId: string, bytes: number): (() => void) | undefined {
    const { bytesPerKey, bytes: inAll, bytesAssured } = this.#limits;
    const own = (this.#byKey.get(keyId) ?? 0) + bytes;
    if (own > bytesPerKey || (this.#total + bytes > inAll && own > bytesAssured)) return undefined;
    this.#add(keyId, bytes);
    let taken = bytes;
    return () => {
      this.#add(keyId, -taken);
      taken = 0;
    };
  }

  #add(keyId: string, bytes: number): void {
    this.#total += bytes;
    const own = (this.#byKey.get(keyId) ?? 0) + bytes;
    if (own === 0) this.#byKey.delete(keyId);
    else this.#byKey.set(keyId, own);
  }
}
