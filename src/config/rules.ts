import { messageOf } from "../errors/index.ts";
import { didYouMean } from "../errors/suggest.ts";
import { reviewGlob, serverNamesIn } from "./agents.ts";
import type { Diagnostics } from "./diagnostics.ts";
import { isFields, type Path, valueAt } from "./document.ts";
import { Globs } from "./glob.ts";
import type { Rule } from "./model.ts";
import type { ConfigInput } from "./schema.ts";

export type RuleInput = NonNullable<ConfigInput["rules"]>[number];

/** Loaded only for a config that has a condition. */
const loadConditions = () => import("./condition.ts");

/**
 * Takes unchecked input, so that its faults are listed along with the schema's. An unknown server or agent is a fault,
 * since a rule that matches nothing would leave open what it was meant to close.
 */
export async function reviewRules(input: unknown, diagnostics: Diagnostics): Promise<void> {
  const itemsAt = (path: Path): [number, unknown][] => {
    const value = valueAt(input, path);
    return Array.isArray(value) ? [...value.entries()] : [];
  };
  const servers = serverNamesIn(input);
  const agents = Object.keys(valueAt(input, ["agents"]) ?? {});
  for (const [index, rule] of itemsAt(["rules"])) {
    const path = ["rules", index];
    for (const [at, glob] of itemsAt([...path, "tools"])) {
      reviewGlob(glob, [...path, "tools", at], { servers, narrows: true }, diagnostics);
    }
    for (const [at, agent] of itemsAt([...path, "agents"])) {
      if (typeof agent !== "string" || agents.includes(agent)) continue;
      diagnostics.fault([...path, "agents", at], `"${agent}" is not an agent.${didYouMean(agent, agents)}`);
    }
    if (!isFields(rule) || typeof rule.when !== "string") continue;
    try {
      (await loadConditions()).compileCondition(rule.when);
    } catch (error) {
      diagnostics.fault([...path, "when"], `is no valid condition: ${messageOf(error)}`);
    }
  }
}

export function buildRules({ rules }: ConfigInput): Promise<Rule[]> {
  return Promise.all(
    (rules ?? []).map(async ({ tools, agents, when, effect, reason }, index) => ({
      index,
      tools: new Globs(tools),
      agents,
      when: when === undefined ? undefined : (await loadConditions()).compileCondition(when),
      effect,
      reason,
    })),
  );
}
