import { ToolrackError } from "../errors/index.ts";
import type { Count, RateTable } from "../store/rates.ts";
import { Pace } from "../upstream/pace.ts";
import type { Identity } from "./context.ts";
import { StoreBreaker } from "./store-breaker.ts";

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

const MINUTE_MS = 60_000;

/** An amount for each key, and their sum. */
class Tally {
  total = 0;
  readonly #byKey = new Map<string, number>();

  of(key: string): number {
    return this.#byKey.get(key) ?? 0;
  }

  add(key: string, by: number): void {
    this.total += by;
    const next = this.of(key) + by;
    if (next === 0) this.#byKey.delete(key);
    else this.#byKey.set(key, next);
  }
}

export interface RequestShare {
  /** Counts more of the request's body against its key, or throws. */
  hold(bytes: number): void;
  leave(): void;
}

export class RateLimited extends ToolrackError {
  readonly retryAfterSeconds: number;

  constructor(message: string, retryAfterSeconds = 1) {
    super("rate_limited", `${message} Nothing was called.`);
    this.retryAfterSeconds = retryAfterSeconds;
  }
}

/** Bounds what each key has under way, so that none can starve the others. */
export class Admission {
  readonly #requests = new Tally();
  readonly #bytes = new Tally();
  readonly #calls = new Tally();
  readonly #minutes = new Map<string, { endsAt: number; count: number }>();
  readonly #paces = new Map<string, Pace>();
  readonly #rates: RateTable | undefined;
  readonly #breaker = new StoreBreaker();

  /** With `rates`, a key's minute is counted across replicas. */
  constructor(rates?: RateTable) {
    this.#rates = rates;
  }

  get openRequests(): number {
    return this.#requests.total;
  }

  get callsInFlight(): number {
    return this.#calls.total;
  }

  /** The key's use of the event loop. */
  paceOf({ id }: Identity): Pace {
    let pace = this.#paces.get(id);
    if (!pace) {
      pace = new Pace();
      this.#paces.set(id, pace);
    }
    return pace;
  }

  enterRequest({ id, name }: Identity): RequestShare {
    if (this.#requests.of(id) >= LIMITS.requestsPerKey) {
      throw new RateLimited(`Key ${name} has ${LIMITS.requestsPerKey} requests open, which is the limit.`);
    }
    this.#requests.add(id, 1);
    let held = 0;
    return {
      hold: (bytes) => {
        if (this.#bytes.of(id) + bytes > LIMITS.bodyBytesPerKey) {
          throw new RateLimited(`The open requests of key ${name} hold over ${LIMITS.bodyBytesPerKey / 2 ** 20} MiB.`);
        }
        held += bytes;
        this.#bytes.add(id, bytes);
      },
      leave: () => {
        this.#requests.add(id, -1);
        this.#bytes.add(id, -held);
      },
    };
  }

  /** For a tool call or a model request. Returns the function to call when it has settled. */
  enterCall({ id, name, rpmLimit }: Identity): (() => void) | Promise<() => void> {
    const own = this.#calls.of(id);
    if (own >= LIMITS.callsPerKey || (this.#calls.total >= LIMITS.calls && own >= LIMITS.callsAssured)) {
      throw new RateLimited(`Key ${name} has ${own} calls under way, which is the limit. Wait for one to end.`);
    }
    // The place is taken before the store is asked, or calls that wait together would all pass the check above.
    this.#calls.add(id, 1);
    const leave = (): void => this.#calls.add(id, -1);
    if (rpmLimit === undefined) return leave;
    return Promise.resolve(this.#countInMinute(id)).then(({ calls, leftMs }) => {
      if (calls <= rpmLimit) return leave;
      leave();
      const seconds = Math.ceil(leftMs / 1000);
      throw new RateLimited(
        `Key ${name} is over its ${rpmLimit} requests a minute. Try again in ${seconds} s.`,
        seconds,
      );
    });
  }

  /** For a key that is revoked or has expired. */
  forget(id: string): void {
    this.#minutes.delete(id);
    this.#paces.delete(id);
    // A row that stays behind does no harm.
    this.#rates?.forget(id).catch(() => {});
  }

  /** This replica's own count is always kept, to fall back on. */
  #countInMinute(id: string): Count | Promise<Count> {
    const now = performance.now();
    const known = this.#minutes.get(id);
    const minute = known && known.endsAt > now ? known : { endsAt: now + MINUTE_MS, count: 0 };
    this.#minutes.set(id, minute);
    const own = { calls: ++minute.count, leftMs: minute.endsAt - now };
    const rates = this.#rates;
    return rates ? this.#breaker.ask(() => rates.count(id, MINUTE_MS), own) : own;
  }
}
