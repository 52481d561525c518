import { type Caller, mayReach } from "../../policy/decide.ts";
import type { Fleet } from "../../rack/fleet.ts";
import type { Pool } from "../../rack/pool.ts";
import { visibleEntries } from "../../rack/reach.ts";

/** Starts nothing and waits for nothing: a server whose tools are not known yet counts if it could have one. */
export function hasTools(fleet: Fleet, caller: Caller): boolean {
  const offersAny = ({ config, main }: Pool): boolean => {
    if (!config.enabled || !mayReach(caller, config.name)) return false;
    const isKnown = main.profile !== undefined || (main.state !== "idle" && main.state !== "starting");
    if (isKnown) return visibleEntries(fleet, caller, config.name).length > 0;
    return caller.mode === "act" || config.readOnly || config.planTools.length > 0;
  };
  return [...fleet.pools.values()].some(offersAny);
}
