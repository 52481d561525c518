/** The restrictions in Gemini CLI's settings, its policy files and its record of switched-off servers. */

import { readdirSync } from "node:fs";
import { basename, join } from "node:path";
import { type Fields, isFields, valueAt } from "../document.ts";
import { matchesGlob } from "../glob.ts";
import { userHome } from "../home.ts";
import type { Context, ServerContext } from "./dialect.ts";
import { listAt, type SideFile, textOr, textsAt } from "./side-files.ts";
import { type Effect, effectOf, nameForModels, rulesAfter, type ToolRule, withToolRules } from "./tool-rules.ts";

const SYSTEM_FOLDERS: Partial<Record<NodeJS.Platform, string>> = {
  darwin: "/Library/Application Support/GeminiCli",
  win32: "C:\\ProgramData\\gemini-cli",
};
const SWITCHES = "mcp-server-enablement.json";
const DECISIONS = new Map<unknown, Effect>([
  ["allow", "allow"],
  ["ask_user", "ask"],
  ["deny", "deny"],
]);

export function geminiFiles({ folder, env, ledger }: Context): string[] {
  if (basename(folder) !== ".gemini") return [];
  const own = join(userHome(env), ".gemini");
  const files = [folder, own, SYSTEM_FOLDERS[process.platform] ?? "/etc/gemini-cli"].flatMap((place) => {
    const policies = join(place, "policies");
    // The folder changes when a policy is added.
    ledger.sideFiles.add(policies);
    return [join(place, "settings.json"), ...policyFiles(policies)];
  });
  return [...files, join(own, SWITCHES)];
}

function policyFiles(folder: string): string[] {
  try {
    return readdirSync(folder).flatMap((name) => (name.endsWith(".toml") ? [join(folder, name)] : []));
  } catch {
    // If it exists, reading it as a file reports why it cannot be listed.
    return [folder];
  }
}

export function narrowAsGemini(entry: Fields, { path, data }: SideFile, context: ServerContext): Fields {
  const { name } = context;
  const isPolicy = data !== context.root && path.endsWith(".toml");
  if (isPolicy) return withToolRules(entry, policyRules(data, context), basename(path), context);
  const names = (setting: string): string[] | undefined => textsAt(data, setting, context);
  const isThis = (other: string): boolean => other.trim().toLowerCase() === name.trim().toLowerCase();
  const isOff =
    basename(path) === SWITCHES
      ? Object.entries(data).some(([server, state]) => isThis(server) && valueAt(state, ["enabled"]) === false)
      : valueAt(data, ["admin", "mcp", "enabled"]) === false ||
        ["mcp.allowed", "allowMCPServers"].some((setting) => names(setting)?.includes(name) === false) ||
        ["mcp.excluded", "excludeMCPServers"].some((setting) => names(setting)?.some(isThis));

  // A name with brackets is about the arguments of Gemini's own shell tool. A bare one is any server's tool.
  const excluded = ["tools.exclude", "excludeTools"].flatMap((setting) => names(setting) ?? []);
  const rules = excluded.flatMap((tool): ToolRule[] => {
    if (/^mcp_|__/.test(tool)) return prefixed(tool, "deny", name);
    return tool.includes("(") ? [] : [{ glob: tool, effect: "deny" }];
  });
  return { ...withToolRules(entry, rules, "tools.exclude", context), ...(isOff && { enabled: false }) };
}

function prefixed(glob: string, effect: Effect, server: string): ToolRule[] {
  return [`mcp_${nameForModels(server)}_`, `${server}__`].flatMap((prefix) => rulesAfter(prefix, glob, effect));
}

/** Toolrack cannot test a rule's conditions, so one that narrows holds for every call, and one that allows for none. */
function policyRules(policy: Fields, context: ServerContext): ToolRule[] {
  const rules = (listAt(policy, "rule") ?? []).filter(isFields).flatMap((rule) => {
    const { mcpName, commandPrefix, commandRegex, argsPattern, toolAnnotations, subagent } = rule;
    if (commandPrefix || commandRegex || listAt(rule, "modes")?.includes("default") === false) return [];
    if (mcpName !== undefined && !matchesGlob(textOr(mcpName, "*"), context.name)) return [];
    const effect = effectOf(rule.decision, DECISIONS, "a policy's decision", context);
    if (effect === "allow" && (argsPattern || toolAnnotations || subagent)) return [];
    return (textsAt(rule, "toolName", context) ?? ["*"])
      .flatMap((glob) => (mcpName === undefined ? prefixed(glob, effect, context.name) : [{ glob, effect }]))
      .map((one) => ({ ...one, priority: typeof rule.priority === "number" ? rule.priority : 0 }));
  });
  const strictness = ({ effect }: ToolRule): number => [...DECISIONS.values()].indexOf(effect);
  return rules.sort((a, b) => a.priority - b.priority || strictness(a) - strictness(b));
}
