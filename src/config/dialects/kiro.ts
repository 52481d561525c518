/** The restrictions in Kiro's permission files, which it keeps outside the project. */

import { hash } from "node:crypto";
import { basename, dirname, join } from "node:path";
import { type Fields, isFields } from "../document.ts";
import { userHome } from "../home.ts";
import type { Context, ServerContext } from "./dialect.ts";
import { listAt, textsAt } from "./side-files.ts";
import { type Effect, effectOf, rulesAfter, type ToolRule, withToolRules } from "./tool-rules.ts";

const MANAGED_FOLDERS: Partial<Record<NodeJS.Platform, string>> = {
  darwin: "/Library/Application Support/Kiro",
  win32: "C:\\ProgramData\\Kiro",
};
const EFFECTS = new Map<unknown, Effect>([
  ["allow", "allow"],
  ["ask", "ask"],
  ["deny", "deny"],
]);

export function kiroFiles({ folder, env }: Context): string[] {
  if (basename(dirname(folder)) !== ".kiro") return [];
  const own = join(userHome(env), ".kiro");
  const root = dirname(dirname(folder));
  const spelled = process.platform === "win32" ? root.replaceAll("\\", "/").toLowerCase() : root;
  const places = [join(own, "settings"), join(own, "workspace-roots", hash("sha256", spelled).slice(0, 16))];
  return [
    ...places.flatMap((place) => [join(place, "permissions.yaml"), join(place, "permissions.json")]),
    join(MANAGED_FOLDERS[process.platform] ?? "/etc/kiro", "managed-settings.json"),
  ];
}

/** The strictest rule wins whatever the order, and a rule's `exclude` makes an exception to that rule alone. */
export function narrowAsKiro(entry: Fields, settings: Fields, context: ServerContext): Fields {
  return (listAt(settings, "rules") ?? [])
    .filter(isFields)
    .filter(({ capability }) => capability === "mcp" || capability === "all")
    .reduce((narrowed: Fields, rule) => {
      const effect = effectOf(rule.effect, EFFECTS, "the effect of a rule of Kiro's", context);
      const matched = (textsAt(rule, "match", context) ?? ["*"]).flatMap((glob) => rulesOf(glob, effect, context));
      const spared = (textsAt(rule, "exclude", context) ?? []).flatMap((glob) => rulesOf(glob, "allow", context));
      return withToolRules(narrowed, [...matched, ...spared], "Kiro's permissions", context);
    }, entry);
}

/** A star before the slash stands for a server's name, and does not reach into a tool's. */
function rulesOf(glob: string, effect: Effect, { name }: ServerContext): ToolRule[] {
  const prefix = `${name}/`;
  return rulesAfter(prefix, glob, effect).filter((rule) => glob.startsWith(prefix) || !rule.glob.includes("/"));
}
