import { structuredPatch } from "diff";
import { type LockedServers, type LockedTools, reveal, spell } from "./form.ts";
import { INSTRUCTIONS } from "./instructions.ts";

/** Past this many edits, both versions are shown whole: finding the shortest diff takes quadratic time. */
const MOST_EDITS = 1000;

export interface Difference {
  readonly server: string;
  /** `(instructions)` stands for the server's instructions. */
  readonly tool: string;
  readonly kind: "added" | "removed" | "changed";
  /** Each begins with `+`, `-` or a space. `@@` stands for lines left out. */
  readonly diff: readonly string[];
}

export function differences(locked: LockedServers, seen: LockedServers): Difference[] {
  return namesIn(locked, seen).flatMap((server) =>
    namesIn(locked.get(server), seen.get(server)).flatMap((tool): Difference[] => {
      const [before, after] = [linesOf(locked.get(server), tool), linesOf(seen.get(server), tool)];
      if (before.join("\n") === after.join("\n")) return [];
      const kind = before.length === 0 ? "added" : after.length === 0 ? "removed" : "changed";
      return [
        {
          server: reveal(server),
          tool: tool === INSTRUCTIONS ? "(instructions)" : reveal(tool),
          kind,
          diff: diffLines(before, after),
        },
      ];
    }),
  );
}

function namesIn(...maps: (ReadonlyMap<string, unknown> | undefined)[]): string[] {
  return [...new Set(maps.flatMap((map) => [...(map?.keys() ?? [])]))].sort();
}

function linesOf(entries: LockedTools | undefined, name: string): string[] {
  const texts = (entries?.get(name) ?? []).map(spell).sort();
  const isNone = name === INSTRUCTIONS && texts.join() === "{}";
  return isNone ? [] : texts.flatMap((text) => text.split("\n"));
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
