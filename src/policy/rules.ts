import type { Mode, Rule } from "../config/model.ts";
import { messageOf } from "../errors/index.ts";
import type { JsonObject } from "../json/value.ts";

interface Bound {
  readonly grant: { readonly rules: readonly Rule[]; readonly agent?: string };
  readonly mode: Mode;
}

export interface Ruling {
  readonly effect: Rule["effect"];
  readonly rule: Rule;
  readonly reason: string;
}

/** A rule with no `agents` binds everyone, the operator too. */
export function rulesFor(rules: readonly Rule[], agent: string | undefined): Rule[] {
  return rules.filter(({ agents }) => agents === undefined || (agent !== undefined && agents.includes(agent)));
}

/** Such a rule needs no arguments to decide, so it also hides its tools. */
export function alwaysDenies({ effect, when }: Rule): boolean {
  return effect === "deny" && when === undefined;
}

export function rulingOf(rule: Rule, id: string): Ruling {
  const verb = rule.effect === "deny" ? "is denied" : "needs a person's approval";
  return {
    effect: rule.effect,
    rule,
    reason: `${id} ${verb} by rule ${rule.index + 1}${rule.reason ? `: ${rule.reason}` : ""}`,
  };
}

/** What the rules say of a call that is otherwise allowed. Deny beats ask, and a condition that fails denies. */
export function judge({ grant, mode }: Bound, id: string, args: JsonObject, isLocal: boolean): Ruling | undefined {
  let asked: Ruling | undefined;
  for (const rule of grant.rules) {
    if (rule.tools.match(id) === undefined) continue;
    try {
      if (rule.when && !rule.when({ args, agent: grant.agent ?? "", mode, tool: id, isLocal })) continue;
    } catch (error) {
      const { reason } = rulingOf({ ...rule, effect: "deny" }, id);
      return { effect: "deny", rule, reason: `${reason} (its condition could not be checked: ${messageOf(error)})` };
    }
    if (rule.effect === "deny") return rulingOf(rule, id);
    asked ??= rulingOf(rule, id);
  }
  return asked;
}
