import type { Runtime } from "../../call/runtime.ts";
import type { Principal } from "../../policy/grant.ts";
import { mayReach } from "../../policy/policy.ts";
import type { Pool } from "../../servers/pool.ts";
import { visibleEntries } from "../../servers/visibility.ts";

/** Starts nothing and waits for nothing: a server whose tools are not known yet counts if it could have one. */
export function hasTools(runtime: Runtime, principal: Principal): boolean {
  const offersAny = ({ config, main }: Pool): boolean => {
    if (!config.enabled || !mayReach(principal, config.name)) return false;
    const isKnown = main.profile !== undefined || (main.state !== "idle" && main.state !== "starting");
    if (isKnown) return visibleEntries(runtime.servers, principal, config.name).length > 0;
    return principal.mode === "act" || config.readOnly || config.planTools.length > 0;
  };
  return [...runtime.servers.pools.values()].some(offersAny);
}
