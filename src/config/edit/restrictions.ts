/** An edit keeps every restriction: those of the file, and those that come with an imported server. */

import { isDeepStrictEqual } from "node:util";
import { ToolrackError } from "../../errors/index.ts";
import { type Fields, isFields } from "../document.ts";
import { Globs, onServer } from "../glob.ts";
import type { Policy } from "../import.ts";
import type { Config, ServerConfig } from "../model.ts";
import type { RuleInput } from "../policy.ts";
import type { Draft } from "./draft.ts";

function refusal({ path }: Draft, cause: string): ToolrackError {
  return new ToolrackError("config_edit", `${path} is unchanged, since ${cause}`);
}

/** Adds the agents and rules that the file lacks. An agent that it has already gets its new denials as a rule. */
export function withPolicy(draft: Draft, edited: string, policy: Policy) {
  const { editor, config } = draft;
  const rest: Fields = { ...draft.rest };
  const additions: string[] = [];
  const rules: RuleInput[] = [...policy.rules];
  let text = edited;
  for (const [name, agent] of Object.entries(policy.agents)) {
    const present = config.agents.get(name);
    if (present) {
      const tools = (agent.deny ?? []).filter((glob) => !covers(present.deny, glob));
      if (tools.length > 0) rules.push({ tools, agents: [name], effect: "deny" });
      continue;
    }
    text = editor.set(text, "agents", name, agent);
    rest.agents = { ...(isFields(rest.agents) && rest.agents), [name]: agent };
    additions.push(`agent ${name}`);
  }
  for (const rule of rules) {
    const present = Array.isArray(rest.rules) ? rest.rules : [];
    if (present.some((other) => isDeepStrictEqual(other, rule))) continue;
    text = editor.append(text, "rules", rule);
    rest.rules = [...present, rule];
    additions.push(`${rule.effect} rule for ${rule.tools.join(", ")}`);
  }
  if (additions.length > 0 && !draft.wrapper) {
    const way = 'Move its servers under "servers", or name another file with --config.';
    throw refusal(draft, `a bare map of servers has no place for the ${additions[0]}. ${way}`);
  }
  return { text, rest, additions };
}

/** An agent of the same name must not get more of a server than the source gave it. */
export function refuseLooserAgents(draft: Draft, servers: readonly string[], { agents }: Policy): void {
  for (const [name, source] of Object.entries(agents)) {
    const present = draft.config.agents.get(name);
    for (const server of servers) {
      const granted = (present?.tools ?? []).flatMap((glob) => onServer(glob, server));
      const wider = granted.find((glob) => !covers(source.tools ?? [], glob));
      const leavesPlan = granted.length > 0 && source.mode === "plan" && present?.mode !== "plan";
      if (!wider && !leavesPlan) continue;
      const gain = wider ? `${wider}, which the source does not grant it` : `${server} outside plan mode`;
      throw refusal(draft, `its agent ${name} would get ${gain}. Narrow or rename that agent first.`);
    }
  }
}

export function refuseLostLimits(draft: Draft, after: Config, replaced: readonly string[]): void {
  for (const name of replaced) {
    const [old, next] = [draft.config.servers.get(name), after.servers.get(name)];
    const lost =
      old && next ? [...lostLimits(old, next), ...(next.enabled && !old.enabled ? ["enabled: false"] : [])] : [];
    if (lost.length === 0) continue;
    const way = `Edit the entry by hand, or run toolrack remove ${name} first to give that up.`;
    throw refusal(draft, `the new ${name} would drop or loosen its ${lost.join(" and ")}. ${way}`);
  }
}

/** A second name for a server is outside all that restricts the first. */
export function refuseTwins(draft: Draft, after: Config, added: readonly string[]): void {
  const denials = [
    ...[...after.agents.values()].map(({ name, deny }) => ({ what: `the deny of ${name}`, globs: deny })),
    ...after.rules.map(({ index, tools }) => ({ what: `rule ${index + 1}`, globs: tools.patterns })),
  ];
  for (const twin of added.flatMap((name) => after.servers.get(name) ?? [])) {
    for (const first of draft.config.servers.values()) {
      if (!isDeepStrictEqual(targetOf(first), targetOf(twin))) continue;
      const dodges = (globs: readonly string[]): boolean =>
        globs
          .flatMap((glob) => onServer(glob, first.name))
          .some((glob) => !covers(globs, twin.name + glob.slice(first.name.length)));
      const [dodged] = [
        ...lostLimits(first, twin).map((field) => `its ${field}`),
        ...denials.filter(({ globs }) => dodges(globs)).map(({ what }) => what),
      ];
      if (!dodged) continue;
      throw refusal(
        draft,
        `${twin.name} is the same server as ${first.name}, without ${dodged}. --force adds it anyway.`,
      );
    }
  }
}

/** Were such a glob deleted along with its server, removing and adding the server would lift it unseen. */
export function refuseOrphans(draft: Draft, server: string): void {
  const { agents, rules, placeOf } = draft.config;
  const lists = [
    ...[...agents.values()].map(({ name, deny }) => ({ path: ["agents", name, "deny"], globs: deny })),
    ...rules.map(({ index, tools }) => ({ path: ["rules", index, "tools"], globs: tools.patterns })),
  ];
  for (const { path, globs } of lists) {
    const glob = globs.find((one) => one.startsWith(`${server}:`));
    if (glob) throw refusal(draft, `${placeOf(path)} still restricts ${server}. Delete "${glob}" there first.`);
  }
}

function targetOf(server: ServerConfig): unknown[] {
  return server.transport === "stdio" ? [server.command, server.args, server.env] : [server.url, server.headers];
}

function lostLimits(old: ServerConfig, next: ServerConfig): string[] {
  const sandboxOf = (server: ServerConfig) => (server.transport === "stdio" ? server.sandbox : undefined);
  const scopeOf = (server: ServerConfig) =>
    server.transport !== "stdio" && server.oauth ? server.oauth.scope : undefined;
  const isKept = {
    include_tools: !old.includeTools || next.includeTools?.every((tool) => old.includeTools?.includes(tool)),
    exclude_tools: old.excludeTools.every((glob) => covers(next.excludeTools, glob)),
    sandbox: !sandboxOf(old) || isDeepStrictEqual(sandboxOf(old), sandboxOf(next)),
    "oauth.scopes": !scopeOf(old) || scopeOf(old) === scopeOf(next),
  };
  return Object.entries(isKept).flatMap(([field, kept]) => (kept ? [] : [field]));
}

/** Whether the globs match all that `glob` does. Read as text, its star is matched by a star, or wrongly by a `?`. */
function covers(globs: readonly string[], glob: string): boolean {
  const safe = globs.filter((one) => one === glob || !(one.includes("?") && glob.includes("*")));
  return new Globs(safe).match(glob) !== undefined;
}
