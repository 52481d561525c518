import type { ServerConfig } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";
import { areSameTools } from "../upstream/lists.ts";
import type { Supervisor } from "../upstream/supervisor.ts";
import type { Profile } from "../upstream/tool-keeper.ts";

export interface InstanceContext {
  /** `profile` stands in for the new instance until it runs. */
  supervise(config: ServerConfig, profile?: Profile): Supervisor;
  retire(instance: Supervisor): void;
  /** How many instances keys have to themselves: all keys, and the one named. */
  countOwned(owner: string): { readonly all: number; readonly own: number };
}

/** Over all servers. A larger `max_instances` raises the first for its server. */
const MOST_OWNED = 2048;
const MOST_OWNED_BY_KEY = 256;

/**
 * One server's instances, so that no key meets what another has left in one.
 *
 * There is always a spare that no key has called, and keys without an instance see its lists. A key's first call takes
 * the spare, and a stopped one with the same lists takes its place. So a single key needs a single process. Callers
 * with no key, and all callers under `isolation: shared`, use the spare and never take it.
 */
export class Instances {
  #config: ServerConfig;
  readonly #context: InstanceContext;
  readonly #owned = new Map<string, Supervisor>();
  #spare: Supervisor;
  /** The instance whose state is the server's. By default it lasts as long as the key that takes it, as a direct connection would. */
  readonly #first: Supervisor | undefined;
  /** Whether an instance has shown other tools than the spare has, and whether any key has looked at the spare. */
  #isSpareInDoubt = false;
  #isSpareSeen = false;
  #isClosed = false;

  constructor(config: ServerConfig, context: InstanceContext, { standsForServer }: { standsForServer: boolean }) {
    this.#config = config;
    this.#context = context;
    this.#spare = standsForServer ? context.supervise(config) : this.#onDemand(undefined);
    this.#first = standsForServer ? this.#spare : undefined;
  }

  get all(): Supervisor[] {
    return [this.#spare, ...this.#owned.values()];
  }

  get ownedCount(): number {
    return this.#owned.size;
  }

  isOwner(owner: string): boolean {
    return this.#owned.has(owner);
  }

  get main(): Supervisor {
    const first = this.#first;
    if (first && (first.owner === undefined || this.#owned.get(first.owner) === first)) return first;
    return this.all.find(({ connection }) => connection) ?? this.#spare;
  }

  seenBy(owner: string | undefined): Supervisor {
    const own = owner === undefined ? undefined : this.#owned.get(owner);
    if (own) return own;
    this.#isSpareSeen = true;
    if (this.#isSpareInDoubt) this.#refreshSpare();
    return this.#spare;
  }

  claim(owner: string | undefined): Supervisor {
    const spare = this.#spare;
    if (owner === undefined || this.#config.isolation === "shared") return spare;
    const own = this.#owned.get(owner);
    if (own) return own;
    const profile = spare.profile;
    // A server that has never answered has nothing to hand out, and one attempt at a time is enough.
    if (!profile) return spare;
    const { name, maxInstances, idleTimeoutSeconds } = this.#config;
    if (this.#owned.size >= maxInstances) {
      throw new ToolrackError(
        "gateway_unavailable",
        `Server ${name} has an instance for each of ${maxInstances} keys, which is its limit. One ends after ${idleTimeoutSeconds} s without a call. The operator can raise max_instances, or set isolation: shared. Nothing was called.`,
      );
    }
    const owned = this.#context.countOwned(owner);
    const isKeyFull = owned.own >= MOST_OWNED_BY_KEY;
    if (isKeyFull || owned.all >= Math.max(MOST_OWNED, maxInstances)) {
      const count = isKeyFull ? `This key has ${owned.own}` : `The keys together have ${owned.all}`;
      throw new ToolrackError(
        "gateway_unavailable",
        `${count} instances of servers, which is the limit, so ${name} cannot start another. An instance ends after idle_timeout_seconds without a call. The operator can set isolation: shared. Nothing was called.`,
      );
    }
    this.#spare = this.#onDemand(profile);
    this.#isSpareSeen = false;
    spare.owner = owner;
    this.#owned.set(owner, spare);
    if (spare === this.#first && !this.#config.keepsFirstInstance) this.#endWhenIdle(spare);
    return spare;
  }

  /** The change may be the server's, or only that key's. A fresh instance tells which. */
  noteNewTools(instance: Supervisor): void {
    if (instance.owner === undefined || this.#owned.get(instance.owner) !== instance || !instance.connection) return;
    this.#isSpareInDoubt = !areSameTools(instance.tools.definitions, this.#spare.tools.definitions);
    if (this.#isSpareInDoubt && this.#isSpareSeen) this.#refreshSpare();
  }

  release(owner: string): void {
    const instance = this.#owned.get(owner);
    if (instance && this.#owned.delete(owner)) this.#context.retire(instance);
  }

  reconfigure(config: ServerConfig): void {
    this.#config = config;
    for (const instance of this.all) instance.reconfigure(config);
  }

  close(): void {
    this.#isClosed = true;
  }

  #refreshSpare(): void {
    this.#isSpareInDoubt = false;
    void this.#spare.start();
  }

  #onDemand(profile: Profile | undefined): Supervisor {
    const instance = this.#context.supervise(this.#config, profile);
    this.#endWhenIdle(instance);
    return instance;
  }

  #endWhenIdle(instance: Supervisor): void {
    instance.usage.whenIdleFor(this.#config.idleTimeoutSeconds * 1000, () => {
      const { owner, state, subscriptions } = instance;
      if (this.#isClosed || state === "closed") return;
      const isUnused = instance === this.#spare && state === "idle";
      if (isUnused || subscriptions.isInUse) return this.#endWhenIdle(instance);
      if (instance === this.#spare) {
        this.#spare = this.#onDemand(this.#config.isolation === "key" ? instance.profile : undefined);
        this.#context.retire(instance);
      } else if (owner !== undefined && this.#owned.get(owner) === instance) this.release(owner);
    });
  }
}
