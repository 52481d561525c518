/** Reads what narrows an agent's access. A list that cannot match would leave open what it was meant to close. */
import type { Path } from "../config/document.ts";
import { LONGEST_GLOB, matchesGlob } from "../config/glob.ts";
import { didYouMean } from "../errors/index.ts";
import { LONGEST_DNS_LABEL, sidecarAlias } from "./names.ts";
import type { SourceFile } from "./source-file.ts";

/** The gateway's config puts an alias and a colon before it. */
const LONGEST_TOOL_GLOB = LONGEST_GLOB - LONGEST_DNS_LABEL - 1;

export function isGlob(name: string): boolean {
  return /[*?]/.test(name);
}

/** The globs over one server's own tool names, out of an agent's globs over `server:tool`. */
export function toolGlobsFor(globs: readonly string[], agent: string, server: string): string[] {
  const names = [server, sidecarAlias(agent, server)];
  const tools = globs.flatMap((glob) => {
    const [, serverPart = "", tool = ""] = /^(.*?):(.*)$/s.exec(glob === "*" ? "*:*" : glob) ?? [];
    return names.some((name) => matchesGlob(serverPart, name)) ? [tool] : [];
  });
  return [...new Set(tools)];
}

/** Checks an agent's `tools` or `deny`. */
export function reviewToolGlobs(
  file: SourceFile,
  [agent, field]: readonly [string, string],
  globs: readonly string[],
  servers: readonly string[],
): void {
  for (const [index, glob] of globs.entries()) {
    const path = [agent, field, index];
    if (glob === "*") continue;
    const tools = servers.flatMap((server) => toolGlobsFor([glob], agent, server));
    if (!glob.includes(":")) {
      file.fault(path, `"${glob}" is not SERVER:TOOL. Did you mean "${respelled(glob, servers)}"?`);
    } else if (tools[0] === undefined) {
      const hint = didYouMean(glob.replace(/:.*/s, ""), servers);
      file.fault(path, `"${glob}" names no server in ${agent}'s mcp_servers.${hint}`);
    } else reviewToolGlob(file, path, tools[0]);
  }
}

function respelled(glob: string, servers: readonly string[]): string {
  const bare = glob.replace(/^mcp__/, "");
  const server = servers.find((name) => bare === name || bare.startsWith(`${name}__`));
  return server ? `${server}:${bare.slice(server.length + 2) || "*"}` : `*:${glob}`;
}

/** Checks a registry entry's `include_tools` or `exclude_tools`. */
export function reviewToolNames(file: SourceFile, field: string, tools: readonly string[], server: string): void {
  for (const [index, tool] of tools.entries()) {
    const prefix = [`${server}:`, `${server}__`, `mcp__${server}__`, "*:"].find((start) => tool.startsWith(start));
    if (prefix) file.fault([field, index], `takes the server's own names; drop the "${prefix}" prefix`);
    else if (field === "include_tools" && isGlob(tool)) file.fault([field, index], "takes exact names, and no glob");
    else reviewToolGlob(file, [field, index], tool);
  }
}

function reviewToolGlob(file: SourceFile, path: Path, tool: string): void {
  if (tool.length > LONGEST_TOOL_GLOB) file.fault(path, `must be at most ${LONGEST_TOOL_GLOB} characters`);
  else if (/^$|[\s,:{}[\]]/.test(tool)) {
    file.fault(path, `"${tool}" matches no tool; give one name in each item, with * and ? as the only wildcards`);
  }
}
