/**
 * Slows a server by not reading it. `Pace` counts long steps, and a flood can come in short ones, so whatever is
 * not an answer has a price in time here too.
 */

import { setTimeout as sleep } from "node:timers/promises";
import { Pace } from "./pace.ts";

/** In milliseconds, each several times what it takes to handle. */
export const PRICE = { message: 0.1, line: 0.002, byte: 2 / 2 ** 20 } as const;
/** What a server may run up before it has to wait. */
const CREDIT_MS = 20;
/** A chunk of this size may be part of a large message. */
export const LARGE_CHUNK_BYTES = 16 * 1024;

export class Throttle {
  readonly pace = new Pace();
  #paidUntil = 0;
  #owedMs = 0;

  /** The rest of this step is measured too. */
  charge(ms: number): void {
    if (this.#owedMs === 0) this.pace.watch();
    this.#owedMs += ms;
  }

  /** Ask after each chunk. Undefined means "read on", which a server that sends only small answers always gets. */
  rest(): Promise<void> | undefined {
    if (this.#owedMs === 0) return undefined;
    const now = performance.now();
    this.#paidUntil = Math.max(this.#paidUntil, now) + this.#owedMs;
    this.#owedMs = 0;
    const restMs = this.#paidUntil - now;
    return restMs > CREDIT_MS ? sleep(restMs - CREDIT_MS / 2).then(() => this.pace.turn()) : this.pace.turn();
  }
}
