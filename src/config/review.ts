import { ownToolName } from "./agents.ts";
import type { Diagnostics } from "./diagnostics.ts";
import { isFields, type Path, valueAt } from "./document.ts";

const HEADER_MAPS = [["requestInit", "headers"], ["headers"]];

/** Notes what is valid, and yet unlikely to do what was meant. `literal`: the dialect expands no variable. */
export function reviewServers(input: unknown, literal: boolean, diagnostics: Diagnostics): void {
  for (const [name, server] of entriesAt(input, ["servers"])) {
    const path = ["servers", name];
    for (const [option, value] of entriesAt(server, ["requestInit"])) {
      const at = [...path, "requestInit", option];
      if (option === "redirect" && value !== "follow") {
        diagnostics.unresolved(
          at,
          "Toolrack follows a redirect within the origin, so the server is withheld. Delete this to accept that.",
        );
      } else if (option !== "headers") diagnostics.warn(at, "is ignored; only headers are read here");
    }
    for (const list of ["plan_tools", "include_tools"]) {
      for (const [index, tool] of entriesAt(server, [list])) {
        if (typeof tool === "string" && (/[*?]/.test(tool) || tool.startsWith(`${name}:`))) {
          diagnostics.warn(
            [...path, list, index],
            "matches no tool; write the server's own exact name, with no prefix or glob",
          );
        }
      }
    }
    for (const [index, tool] of entriesAt(server, ["exclude_tools"])) {
      if (typeof tool !== "string") continue;
      const own = ownToolName(tool.trim(), String(name));
      const at = [...path, "exclude_tools", index];
      if (own !== tool) diagnostics.fault(at, `matches no tool; write the server's own name for it, "${own}"`);
      else if (/[{}[\]]/.test(tool)) diagnostics.fault(at, "matches no tool: a glob has only * and ?");
    }
    reviewHeaders(server, path, diagnostics);
    if (literal) reviewLiterals(server, path, diagnostics);
  }
}

function reviewHeaders(server: unknown, path: Path, diagnostics: Diagnostics): void {
  const seen = new Set<string>();
  for (const map of HEADER_MAPS) {
    for (const [name] of entriesAt(server, map)) {
      const header = String(name).toLowerCase();
      if (seen.has(header)) diagnostics.fault([...path, ...map, name], "this header is given twice; keep one");
      seen.add(header);
    }
  }
}

function reviewLiterals(server: unknown, path: Path, diagnostics: Diagnostics): void {
  const inside = (field: string[]): Path[] => entriesAt(server, field).map(([key]) => [...field, key]);
  for (const field of [
    ["command"],
    ["url"],
    ["cwd"],
    ...[["args"], ["env"], ["oauth"], ...HEADER_MAPS].flatMap(inside),
  ]) {
    const value = valueAt(server, field);
    const name =
      typeof value === "string" ? /\$\{((?:env:|input:)?[\w.-]+?)(?::-[^{}]*)?\}/.exec(value)?.[1] : undefined;
    if (name === undefined) continue;
    const takesReference = field.length > 1 && field[0] !== "args";
    const advice = takesReference ? `; to read a variable, write { "env": "${name.replace(/^\w+:/, "")}" }` : "";
    diagnostics.warn([...path, ...field], `\${${name}} is literal text here, and is not expanded${advice}`);
  }
}

function entriesAt(root: unknown, path: Path): [string | number, unknown][] {
  const value = valueAt(root, path);
  return Array.isArray(value) ? [...value.entries()] : Object.entries(isFields(value) ? value : {});
}
