import type { Fleet } from "../../rack/fleet.ts";
import { unmatchedGrants, unmatchedRestrictions } from "../../rack/unmatched.ts";

/** What an operator should know of the config. A broken edit comes first, since the rest is of the config before it. */
export function configWarnings(fleet: Fleet): string[] {
  const { config, reloadError, redact } = fleet;
  const broken = reloadError ? [`The edited config is broken, so the last good one still serves.\n${reloadError}`] : [];
  const unmatched = [...unmatchedRestrictions(fleet), ...unmatchedGrants(fleet)];
  return [...broken, ...config.warnings, ...config.unresolved, ...unmatched].map(redact);
}
