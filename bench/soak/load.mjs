// Clients that call without a pause. Each keeps to one server, so that a server that hangs holds up only its own.
import { setTimeout as sleep } from "node:timers/promises";
import { Client } from "undici";
import { outcomeOf } from "./checks.mjs";
import { DOORS } from "./doors.mjs";
import { until } from "./faults.mjs";
import { seeded } from "./random.mjs";
import { SERVERS } from "./upstreams.mjs";

const TEXTS = ["plain", 'a "quote" and a \\', "two\nlines\r\n", "größe 大小 🧰", '{"jsonrpc":"2.0","id":1000}'];
const PAUSE_AFTER_FAILURE_MS = 25;

/** How many of a thousand calls are of each kind, and what that kind asks for. */
const KINDS = [
  [880, () => ({})],
  [40, () => ({ tool: "erase" })],
  [20, () => ({ tool: "fail" })],
  [10, () => ({ args: { text: 7 }, isInvalid: true })],
  [20, (random) => ({ args: { ms: random.between(1, 30) } })],
  [15, (random) => ({ args: { ms: random.between(1, 10) }, wantsProgress: true })],
  [3, (random) => ({ args: { times: random.between(1000, 20_000) } })],
  [
    10,
    (random) => ({
      args: { ms: 100 },
      leavesAfterMs: random.between(1, 40),
      wantsProgress: random.pick([true, false]),
    }),
  ],
  [2, () => ({ tool: "hang", timeoutSeconds: 0.05 })],
].flatMap(([share, kind]) => Array(share).fill(kind));

export class Load {
  /** Every call by its number: who made it, where to, and how it ended. */
  calls = [];
  #latestSuccess = new Map();
  #isStopped = false;
  #pause;
  #underWay = 0;
  #keys;
  #breaches;

  constructor(keys, breaches) {
    this.#keys = keys;
    this.#breaches = breaches;
  }

  /** Resolves after `stop`, when the calls under way have ended. */
  async run(url, seed) {
    const clients = SERVERS.flatMap((server) =>
      Array.from({ length: server.clients }, (_, index) =>
        this.#client(url, server, seeded(seed, `${server.name} ${index}`)),
      ),
    );
    await Promise.all(clients);
  }

  stop() {
    this.#isStopped = true;
  }

  /** Lets the calls under way end, and makes no new one until `work` has ended. */
  async pausedFor(work) {
    this.#pause = until(() => this.#underWay === 0).then(work);
    await this.#pause;
    this.#pause = undefined;
  }

  /** Whether the server has rightly answered a call that was made after call `n`. */
  hasAnsweredSince(name, n) {
    return this.#latestSuccess.get(name) > n;
  }

  async #client(url, server, random) {
    const http = new Client(url);
    while (!this.#isStopped) {
      if (this.#pause) await this.#pause.catch(() => {});
      const n = this.calls.length;
      const kind = random.pick(KINDS)(random);
      const order = { tool: "echo", ...kind, args: { n, text: random.pick(TEXTS), ...kind.args } };
      // Only REST lets a call shorten its deadline.
      const door = order.timeoutSeconds ? DOORS[0] : random.pick(DOORS);
      const call = { server, door, key: this.#keys.pick(server, random), tool: order.tool, outcome: "unanswered" };
      this.calls.push(call);
      await this.#make(http, call, order);
      if (call.outcome === "ok") this.#latestSuccess.set(server.name, n);
      if (call.outcome === "server_unavailable") await sleep(PAUSE_AFTER_FAILURE_MS);
    }
    await http.destroy();
  }

  async #make(http, call, order) {
    const signal = order.leavesAfterMs && AbortSignal.timeout(order.leavesAfterMs);
    call.key.underWay += 1;
    this.#underWay += 1;
    try {
      call.outcome = outcomeOf(call, order, await call.door.send(http, call, order, signal), this.#breaches);
    } catch (error) {
      if (signal && error === signal.reason) call.outcome = "disconnected";
      else this.#breaches.add("no answer that can be read", `call ${order.args.n} by ${call.door.name}: ${error}`);
    }
    call.key.underWay -= 1;
    this.#underWay -= 1;
  }
}
