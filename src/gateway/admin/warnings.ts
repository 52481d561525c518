import type { Runtime } from "../../call/runtime.ts";
import { unmatchedGrants, unmatchedRestrictions } from "../../servers/reports.ts";

/** What an operator should know of the config. A broken edit comes first, since the rest is of the config before it. */
export function configWarnings(runtime: Runtime): string[] {
  const { config, reloadError, redact } = runtime;
  const broken = reloadError ? [`The edited config is broken, so the last good one still serves.\n${reloadError}`] : [];
  const unmatched = [...unmatchedRestrictions(runtime.servers), ...unmatchedGrants(runtime.servers)];
  return [...broken, ...config.warnings, ...config.unresolved, ...unmatched].map(redact);
}
