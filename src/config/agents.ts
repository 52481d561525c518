import { didYouMean } from "../errors/suggest.ts";
import { isFields, type Path, valueAt } from "./document.ts";
import { canMatchServer, LONGEST_GLOB } from "./glob.ts";
import type { Ledger } from "./ledger.ts";
import type { AgentConfig } from "./model.ts";
import type { AgentInput } from "./schema.ts";

export function buildAgent(name: string, input: AgentInput): AgentConfig {
  return {
    name,
    tools: [...(input.tools ?? [])],
    deny: [...(input.deny ?? [])],
    ...(input.models && { models: [...input.models] }),
    ...(input.mode && { mode: input.mode }),
    ...(input.expose && { expose: input.expose }),
    ...(input.pin && { pin: [...input.pin] }),
    ...(input.max_output_chars !== undefined && { maxOutputChars: input.max_output_chars }),
  };
}

/** Takes unchecked input, so that its faults are listed along with the schema's. */
export function reviewAgents(input: unknown, ledger: Ledger): void {
  if (!isFields(input) || !isFields(input.agents)) return;
  const servers = serverNamesIn(input);
  for (const [name, agent] of Object.entries(input.agents)) {
    if (!isFields(agent)) continue;
    const listed = (field: string): unknown[] => (Array.isArray(agent[field]) ? agent[field] : []);
    if (listed("tools").length + listed("models").length === 0) {
      ledger.warn(["agents", name], 'has no tools; list globs in "tools", such as "*"');
    }
    for (const field of ["tools", "deny", "pin"]) {
      for (const [index, glob] of listed(field).entries()) {
        reviewGlob(glob, ["agents", name, field, index], { servers, narrows: field === "deny" }, ledger);
      }
    }
  }
}

export function serverNamesIn(input: unknown): string[] {
  const servers = valueAt(input, ["servers"]);
  return [...Object.keys(isFields(servers) ? servers : {}), "builtin"];
}

export function reviewGlob(
  glob: unknown,
  path: Path,
  { servers, narrows }: { servers: readonly string[]; narrows: boolean },
  ledger: Ledger,
): void {
  if (typeof glob !== "string" || glob.length > LONGEST_GLOB || !/[:*]/.test(glob)) return;
  const [named = "", tool] = glob.split(":");
  // A mistyped deny would leave open what it was meant to close.
  const report = (message: string, literal: boolean): void =>
    literal && narrows ? ledger.fault(path, message) : ledger.warn(path, message);
  if (!canMatchServer(glob, servers)) {
    report(`"${glob}" matches no configured server.${didYouMean(named, servers)}`, !/[*?]/.test(named));
  } else if (tool !== undefined && /^$|^\s|\s$|[{}[\]]/.test(tool)) {
    report(`"${glob}" matches no tool: a glob has only * and ?, and no spaces around the tool's name`, true);
  }
}
