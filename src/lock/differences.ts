import { structuredPatch } from "diff";
import type { JsonObject } from "../json/value.ts";
import { type LockedServers, reveal, spell } from "./form.ts";

/** Past this many edits, both versions are shown whole: finding the shortest diff takes quadratic time. */
const MOST_EDITS = 1000;

export interface Difference {
  readonly server: string;
  readonly tool: string;
  readonly kind: "added" | "removed" | "changed";
  /** Each begins with `+`, `-` or a space. `@@` stands for lines left out. */
  readonly diff: readonly string[];
}

export function differences(locked: LockedServers, seen: LockedServers): Difference[] {
  return namesIn(locked, seen).flatMap((server) =>
    namesIn(locked.get(server), seen.get(server)).flatMap((tool): Difference[] => {
      const [before, after] = [linesOf(locked.get(server)?.get(tool)), linesOf(seen.get(server)?.get(tool))];
      if (before.join("\n") === after.join("\n")) return [];
      const kind = before.length === 0 ? "added" : after.length === 0 ? "removed" : "changed";
      return [{ server: reveal(server), tool: reveal(tool), kind, diff: diffLines(before, after) }];
    }),
  );
}

function namesIn(...maps: (ReadonlyMap<string, unknown> | undefined)[]): string[] {
  return [...new Set(maps.flatMap((map) => [...(map?.keys() ?? [])]))].sort();
}

function linesOf(forms: readonly JsonObject[] = []): string[] {
  return forms
    .map(spell)
    .sort()
    .flatMap((text) => text.split("\n"));
}

function diffLines(before: readonly string[], after: readonly string[]): string[] {
  const textOf = (lines: readonly string[]): string => lines.map((line) => `${line}\n`).join("");
  const patch = structuredPatch("", "", textOf(before), textOf(after), "", "", {
    context: 3,
    maxEditLength: MOST_EDITS,
  });
  if (!patch) return [...before.map((line) => `-${line}`), ...after.map((line) => `+${line}`)];
  return patch.hunks.flatMap(({ lines }, index) => (index === 0 ? lines : ["@@", ...lines]));
}
