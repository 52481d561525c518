/** Globs that match no tool. Reading the config cannot find them: only a running server says which tools it has. */

import { serverOf, toolId } from "../catalog/id.ts";
import type { Path } from "../config/document.ts";
import { Globs } from "../config/glob.ts";
import type { Config } from "../config/model.ts";
import { didYouMean } from "../errors/suggest.ts";
import type { Logger } from "../log/logger.ts";
import type { Builtins } from "./builtins.ts";
import type { Pool } from "./pool.ts";

/** Finding a glob's line takes a pass over the file. */
const MOST_REPORTED = 100;
const NAMES_AN_OFFER = /:(resources|prompts)\//;

interface Watched {
  readonly config: Config;
  readonly log: Logger;
  readonly pools: ReadonlyMap<string, Pool>;
  readonly builtins: Builtins;
}

interface Written {
  readonly glob: string;
  readonly path: Path;
}

/** A line for each deny, rule and exclusion that closes nothing, which is most often a slip that leaves a tool open. */
export function unmatchedRestrictions(fleet: Watched): string[] {
  const { agents, rules, servers } = fleet.config;
  return unmatched(fleet, [
    ...[...agents.values()].flatMap(({ name, deny }) => writtenAt(["agents", name, "deny"], deny)),
    ...rules.flatMap(({ index, tools }) => writtenAt(["rules", index, "tools"], tools.patterns)),
    ...[...servers.values()].flatMap(({ name, excludeTools }) =>
      writtenAt(
        ["servers", name, "exclude_tools"],
        excludeTools.map((glob) => toolId(name, glob)),
      ),
    ),
  ]);
}

export function unmatchedGrants(fleet: Watched): string[] {
  const grants = [...fleet.config.agents.values()].flatMap(({ name, tools }) =>
    writtenAt(["agents", name, "tools"], tools),
  );
  return unmatched(fleet, grants);
}

function writtenAt(path: Path, globs: readonly string[]): Written[] {
  return globs.map((glob, index) => ({ glob, path: [...path, index] }));
}

function unmatched({ config, pools, builtins }: Watched, all: readonly Written[]): string[] {
  if (all.length === 0) return [];
  const idsByServer = new Map<string, Set<string> | undefined>();
  for (const [server, { config: entry, instances }] of pools) {
    if (!entry.enabled) continue;
    const known = instances.filter(({ profile }) => profile);
    const ids = known.flatMap(({ tools }) => tools.definitions.map(({ name }) => toolId(server, name)));
    idsByServer.set(server, known.length === 0 ? undefined : new Set(ids));
  }
  const lines: string[] = [];
  for (const { glob, path } of all) {
    if (lines.length === MOST_REPORTED) break;
    const named = serverOf(glob) ?? "";
    if (NAMES_AN_OFFER.test(glob) || idsByServer.get(named)?.has(glob)) continue;
    const globs = new Globs([glob]);
    const servers = idsByServer.has(named)
      ? [named]
      : [...idsByServer.keys()].filter((one) => globs.mayMatchServer(one));
    if (servers.length === 0 || servers.some((one) => !idsByServer.get(one) || globs.coversServer(one))) continue;
    const ids = servers.flatMap((one) => [...(idsByServer.get(one) ?? [])]);
    if ([...ids, ...builtins.catalog.entries.map(({ id }) => id)].some((id) => globs.match(id) !== undefined)) continue;
    if (config.warnings.some((warning) => warning.includes(`"${glob}" matches no`))) continue;
    const isOne = idsByServer.has(named);
    const names = isOne ? ids.map((id) => id.slice(named.length + 1)) : [];
    const hint = didYouMean(glob.slice(named.length + 1), names);
    lines.push(`${config.placeOf(path)}: "${glob}" matches no tool${isOne ? ` of ${named}` : ""}.${hint}`);
  }
  return lines;
}

/** Tells the log of each unmatched restriction, once. */
export class UnmatchedReport {
  readonly #fleet: Watched;
  #reported = new Set<string>();
  #isDue = false;

  constructor(fleet: Watched) {
    this.#fleet = fleet;
  }

  /** Servers that start together cause one look. */
  soon(): void {
    if (this.#isDue) return;
    this.#isDue = true;
    setImmediate(() => {
      this.#isDue = false;
      const lines = unmatchedRestrictions(this.#fleet);
      for (const cause of lines)
        if (!this.#reported.has(cause)) this.#fleet.log.warn({ cause }, "a restriction closes nothing");
      this.#reported = new Set(lines);
    });
  }
}
