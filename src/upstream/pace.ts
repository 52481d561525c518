/**
 * Shares the event loop. Whoever has used it for long steps waits before the next one. While others make small calls,
 * all heavy users together take about a fifth of it: the margin to a half is for what cannot be measured, such as
 * collecting garbage and the system's own work. Otherwise they only leave gaps, in which a newcomer is served.
 */

/** How much of the loop a millisecond of work books, and how far the booking may run ahead without a pause. */
const SHARED = { bookedPerMs: 5, aheadMs: 300 };
const ALONE = { bookedPerMs: 1.1, aheadMs: 50 };
/** The loop counts as shared for this long after a small call. */
const SHARED_FOR_MS = 1000;
/** A user is light until its long steps come to this much, of which a tenth of the passing time is forgiven. */
const LIGHT_MS = 30;
const FORGIVEN_PER_MS = 0.1;

/** What all the users of one event loop have booked, and who waits for it. */
export class Loop {
  bookedUntil = 0;
  /** Measurements may overlap, and no moment is counted twice. */
  countedUntil = 0;
  /** Set by each small call. It is cheaper than reading the clock. */
  hasServedSmallCall = false;
  #sharedUntil = 0;
  /** Users take turns in this order, however many steps each has waiting. */
  readonly #waiting = new Map<Pace, (() => void)[]>();

  /** One step starts in each turn of the loop at most, so that its cost is known before the next. */
  enqueue(user: Pace, start: () => void): void {
    if (this.#waiting.size === 0) setImmediate(this.#startNext);
    const steps = this.#waiting.get(user);
    if (steps) steps.push(start);
    else this.#waiting.set(user, [start]);
  }

  book(from: number, ms: number): void {
    this.bookedUntil = Math.max(this.bookedUntil, from) + ms * this.#terms.bookedPerMs;
  }

  has(user: Pace): boolean {
    return this.#waiting.has(user);
  }

  get restMs(): number {
    return this.bookedUntil - this.#terms.aheadMs - performance.now();
  }

  get #terms(): typeof SHARED {
    const now = performance.now();
    if (this.hasServedSmallCall) [this.#sharedUntil, this.hasServedSmallCall] = [now + SHARED_FOR_MS, false];
    return now < this.#sharedUntil ? SHARED : ALONE;
  }

  readonly #startNext = (): void => {
    const { restMs } = this;
    if (restMs > 0) return void setTimeout(this.#startNext, restMs);
    const [user, steps] = this.#waiting.entries().next().value as [Pace, (() => void)[]];
    this.#waiting.delete(user);
    steps.shift()?.();
    if (steps.length > 0) this.#waiting.set(user, steps);
    if (this.#waiting.size > 0) setImmediate(this.#startNext);
  };
}

export const THIS_LOOP = new Loop();

/** One user of the event loop: a key or a server. */
export class Pace {
  readonly #loop: Loop;
  #usedMs = 0;
  #usedAt = 0;
  /** Zero for a light user, whose `turn` then reads no clock. */
  #heavyUntil = 0;

  constructor(loop = THIS_LOOP) {
    this.#loop = loop;
  }

  /** Ask before a step of unknown cost. Undefined means "go on", which a light user always gets. */
  turn(): Promise<void> | undefined {
    if (this.#heavyUntil === 0) return undefined;
    if (this.#loop.has(this)) return this.longTurn();
    if (performance.now() < this.#heavyUntil) return this.#loop.restMs > 0 ? this.longTurn() : undefined;
    this.#heavyUntil = 0;
    return undefined;
  }

  /** Wait before a step that is known to be long. What follows the `await` is measured, as by `watch`. */
  longTurn(): Promise<void> {
    return new Promise((resolve) => {
      this.#loop.enqueue(this, () => {
        this.watch();
        resolve();
      });
    });
  }

  /** Runs `step` now, and counts its time. */
  run<T>(step: () => T): T {
    const start = performance.now();
    try {
      return step();
    } finally {
      this.#countSince(start);
    }
  }

  /** Counts the time from now until the loop is given back, with all the promise callbacks that run before that. */
  watch(): void {
    const start = performance.now();
    // A tick that a microtask asks for runs when no microtask is left.
    queueMicrotask(() => process.nextTick(() => this.#countSince(start)));
  }

  /** Counts work that is too scattered to measure, such as the system's reading of a socket. */
  charge(ms: number): void {
    const now = performance.now();
    this.#loop.book(now, ms);
    this.#owe(now, ms, now);
  }

  #countSince(start: number): void {
    const loop = this.#loop;
    const now = performance.now();
    const from = Math.max(start, loop.countedUntil);
    loop.book(from, now - from);
    loop.countedUntil = now;
    this.#owe(start, now - Math.max(start, this.#usedAt), now);
  }

  #owe(start: number, ms: number, now: number): void {
    const owed = Math.max(0, this.#usedMs - Math.max(0, start - this.#usedAt) * FORGIVEN_PER_MS);
    this.#usedMs = Math.min(owed + ms, 2 * LIGHT_MS);
    this.#usedAt = now;
    if (this.#usedMs > LIGHT_MS) this.#heavyUntil = this.#loop.bookedUntil;
  }
}
