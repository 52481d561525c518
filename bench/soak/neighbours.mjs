// The bad neighbours of the benchmark, who come to the soak one after another.
import { setTimeout as sleep } from "node:timers/promises";
import { doubtAbout, Visit } from "../neighbours/visit.mjs";
import { turns } from "./turns.mjs";

const STAY_MS = 1000;
const PAUSE_MS = [4000, 8000];

export class Neighbours {
  /** How many visits each has ended. */
  visits;
  /** Whether one is here now. Its servers and what it keeps open would pass for growth. */
  isVisiting = false;
  /** Runs work while none is here. */
  between = turns();
  #scene;

  /** `scene` has the soak's `gateway`, `upstreams`, `folder` and `breaches`. */
  constructor(names, scene) {
    this.visits = new Map(names.map((name) => [name, 0]));
    this.#scene = scene;
  }

  /** The first tour has no pauses, so that the warm-up has met every neighbour. */
  async tour(random, signal) {
    for (let round = 1; ; round += 1) {
      for (const name of this.visits.keys()) {
        if (signal.aborted) return;
        await this.between(() => this.#visit(name));
        this.visits.set(name, round);
        if ([...this.visits.values()].includes(0)) continue;
        await sleep(random.between(...PAUSE_MS), undefined, { signal }).catch(() => {});
      }
    }
  }

  async #visit(name) {
    const { gateway, upstreams, folder, breaches } = this.#scene;
    const configure = (visitors) =>
      gateway.inTurn(() => {
        upstreams.visitors = visitors;
        return gateway.apply(upstreams.config());
      });
    this.isVisiting = true;
    const visit = new Visit(name, { gateway, folder, configure });
    try {
      await visit.arrived();
      visit.start();
      await sleep(STAY_MS);
      const doubt = doubtAbout(name, await visit.stop());
      if (doubt) breaches.add("a neighbour's deed is in doubt", `${name}: ${doubt}`);
      await gateway.admin("/key/delete", { key_aliases: visit.keys });
      await configure({});
    } finally {
      await visit.end();
      this.isVisiting = false;
    }
  }
}
