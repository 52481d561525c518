import type { Fields } from "../document.ts";
import { globsAfter, LONGEST_GLOB, matchesGlob } from "../glob.ts";
import type { ServerContext } from "./dialect.ts";

export type Effect = "allow" | "ask" | "deny";

/** A client's rule over one server's own tool names. */
export interface ToolRule {
  readonly glob: string;
  readonly effect: Effect;
}

/** A server's name as a client writes it in the tool names that its model sees. */
export function nameForModels(name: string): string {
  return name.replace(/[^\w-]/g, "_");
}

/** What a rule over names such as `mcp__git__push` says of the server whose tools begin with `prefix`. */
export function rulesAfter(prefix: string, glob: string, effect: Effect): ToolRule[] {
  return globsAfter(prefix, glob).map((rest) => ({ glob: rest, effect }));
}

/** A word that is not in the table is a fault, since it may be a mistyped denial. */
export function effectOf(word: unknown, table: ReadonlyMap<unknown, Effect>, setting: string, context: ServerContext) {
  const effect = table.get(word);
  if (!effect) context.diagnostics.fault(context.path, `${setting} must be one of ${[...table.keys()].join(", ")}`);
  return effect ?? "deny";
}

/**
 * Narrows an entry's tool lists by the denials, and carries each `ask` over as a rule. The last rule that matches wins,
 * except that our lists cannot make an exception of a partial glob, or to one that denies. Those tools stay closed.
 */
export function withToolRules(
  entry: Fields,
  all: readonly ToolRule[],
  setting: string,
  context: ServerContext,
): Fields {
  if (all.some(({ glob }) => glob.length > LONGEST_GLOB)) {
    context.diagnostics.fault(context.path, `a rule about its tools is over ${LONGEST_GLOB} characters long`);
    return entry;
  }
  const start = all.findLastIndex(({ glob }) => glob === "*");
  const usual = all[start]?.effect ?? "allow";
  const rules = all.slice(start + 1);
  const isPartial = ({ glob }: ToolRule): boolean => /[*?]/.test(glob);
  const partial = (effect: Effect): string[] =>
    rules.filter((rule) => isPartial(rule) && rule.effect === effect).map(({ glob }) => glob);
  const names = [...new Set(rules.filter((rule) => !isPartial(rule)).map(({ glob }) => glob))];
  const named = (effect: Effect): string[] =>
    names.filter((name) => rules.findLast(({ glob }) => matchesGlob(glob, name))?.effect === effect);

  for (const glob of usual === "allow" ? [] : [...partial("allow"), ...(usual === "deny" ? partial("ask") : [])]) {
    context.diagnostics.warn(context.path, `"${glob}" in ${setting} opens no tool here; name each tool in full`);
  }
  const asked = usual === "ask" ? ["*"] : [...named("ask"), ...partial("ask")];
  const unasked = named("allow").filter((name) => asked.some((glob) => matchesGlob(glob, name)));
  const ids = (tools: string[]): string[] => tools.map((tool) => `${context.name}:${tool}`);
  if (asked.length > 0) {
    context.carried.push({
      tools: ids(asked),
      ...(unasked.length > 0 && { when: `!(tool in ${JSON.stringify(ids(unasked))})` }),
      effect: "ask",
      reason: `set by ${setting}`,
    });
  }

  const [included, excluded] = [entry.include_tools, entry.exclude_tools ?? []];
  const open = [...named("allow"), ...named("ask")];
  const denied = [...(usual === "deny" ? [] : named("deny")), ...partial("deny")];
  return {
    ...entry,
    ...(usual === "deny" && {
      include_tools: open.filter((tool) => !Array.isArray(included) || included.includes(tool)),
    }),
    ...(denied.length > 0 && Array.isArray(excluded) && { exclude_tools: [...new Set([...excluded, ...denied])] }),
  };
}
