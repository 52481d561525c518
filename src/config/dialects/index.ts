import { didYouMean } from "../../errors/index.ts";
import type { Diagnostics } from "../diagnostics.ts";
import { type Fields, isFields, type Path, valueAt } from "../document.ts";
import type { RuleInput } from "../policy.ts";
import { TOP_LEVEL_FIELDS } from "../schema.ts";
import { codex } from "./codex.ts";
import { type Context, type Dialect, looksLikeServer, wrapper } from "./dialect.ts";
import { commonFields, spellingIn } from "./entry.ts";
import { translateEntry } from "./foreign.ts";
import { litellm } from "./litellm.ts";
import { mcpServers } from "./mcp-servers.ts";
import { opencode } from "./opencode.ts";
import { readSideFiles } from "./side-files.ts";
import { vscode } from "./vscode.ts";
import { zed } from "./zed.ts";

/** A top-level array of entries that each have a `name`. */
const namedList: Dialect = {
  serversAt: (root) => (Array.isArray(root) ? [] : undefined),
  foreign: { translate: commonFields },
};

/** Rusty Bot's bare map of servers. */
const rustyBot: Dialect = {
  serversAt: (root) => (isFields(root) ? [] : undefined),
};

/** Toolrack's own format, which extends rune's. */
const toolrack: Dialect = {
  serversAt: (root) =>
    TOP_LEVEL_FIELDS.some((field) => field !== "$schema" && wrapper(root, field)) ? ["servers"] : undefined,
};

/** The first that claims a document reads it. */
const DIALECTS: readonly Dialect[] = [namedList, mcpServers, vscode, codex, litellm, zed, opencode, toolrack, rustyBot];
const WRAPPERS = ["servers", "mcpServers", "mcp_servers", "context_servers"];

interface Translation {
  /** In our own format, and not yet checked. */
  readonly input: unknown;
  /** Whether the dialect takes `${VAR}` as it stands. */
  readonly literal: boolean;
  /** A path of `input`, with a server's field under the name that the document gives it. */
  readonly spelled: (path: Path) => Path;
  /** Where such a path is in the document. */
  readonly origin: (path: Path) => Path;
}

export async function translate(data: unknown, context: Context): Promise<Translation> {
  const { diagnostics, file } = context;
  const dialect = DIALECTS.find((candidate) => candidate.serversAt(data, file));
  const at = dialect?.serversAt(data, file);
  if (!dialect || !at) return { input: data, literal: true, spelled: (path) => path, origin: (path) => path };

  if (Array.isArray(data) && data.length === 0) diagnostics.fault([], "is an empty list. Write {} for no servers");
  const root = isFields(data) ? data : {};
  const written = dialect === rustyBot ? bareServers(root, context) : valueAt(data, at);
  const { entries, keys } = namedEntries(written, diagnostics);
  const sides = await readSideFiles((file && dialect.foreign?.sideFiles?.(context)) || [], context);
  const named = [root, ...sides.map(({ data }) => data)].flatMap(
    (settings) => dialect.foreign?.filesNamedIn?.(settings, context) ?? [],
  );
  sides.push(...(await readSideFiles(named, context)));
  const carried: RuleInput[] = [];
  const servers: [string, unknown][] = [];
  for (const [name, entry] of entries) {
    const place = { ...context, root, sides, carried, name, path: ["servers", name] };
    const server = dialect.foreign && isFields(entry) ? await translateEntry(entry, dialect.foreign, place) : entry;
    if (server !== undefined) servers.push([name, server]);
  }

  const byName = new Map<unknown, unknown>(entries);
  const rest: Fields = dialect === toolrack ? root : dialect.foreign ? ownSettings(root, at, dialect, diagnostics) : {};
  const ownRules = rest.rules ?? [];
  return {
    input: {
      ...rest,
      servers: typeof written === "object" ? Object.fromEntries(servers) : written,
      ...(carried.length > 0 && Array.isArray(ownRules) && { rules: [...ownRules, ...carried] }),
    },
    literal: !dialect.foreign?.pieces,
    spelled: (path) =>
      path.map((step, index) => (index === 2 && path[0] === "servers" ? spellingIn(byName.get(path[1]), step) : step)),
    origin: ([section, name, ...field]) => {
      const steps = name === undefined ? [] : [name, ...field];
      if (section !== "servers") return section === undefined ? [] : [section, ...steps];
      return name === undefined ? at : [...at, keys.get(name) ?? name, ...field];
    },
  };
}

/** Servers come as a map, or as a list of entries that each have a `name`. */
function namedEntries(written: unknown, diagnostics: Diagnostics) {
  const keys = new Map<unknown, number>();
  if (!Array.isArray(written)) return { keys, entries: Object.entries(isFields(written) ? written : {}) };
  const entries: [string, unknown][] = [];
  for (const [index, item] of written.entries()) {
    const { name, ...entry } = isFields(item) ? item : ({} as Fields);
    if (typeof name !== "string") diagnostics.fault(["servers", index], 'needs to be an object with a "name"');
    else if (keys.has(name)) diagnostics.fault(["servers", index], `repeats the name "${name}"; keep one`);
    else {
      keys.set(name, index);
      entries.push([name, entry]);
    }
  }
  return { keys, entries };
}

/** A file with no wrapper is a bare map, unless it shows itself to be another program's settings. */
function bareServers({ $schema, ...entries }: Fields, { diagnostics, file }: Context): Fields {
  const holdsServers = (value: unknown): boolean => isFields(value) && Object.values(value).some(looksLikeServer);
  const foreign = (typeof $schema === "string" && !/toolrack/i.test($schema)) || /\.toml$/i.test(file ?? "");
  if (foreign && !Object.values(entries).some((value) => looksLikeServer(value) || holdsServers(value))) {
    diagnostics.warn([], "holds no MCP servers");
    return {};
  }
  const servers = Object.entries(entries).filter(([name, value]) => {
    if (looksLikeServer(value) || !holdsServers(value)) return true;
    diagnostics.fault([name], `is not a known place for servers.${didYouMean(name, WRAPPERS) || ' Use "servers".'}`);
    return false;
  });
  return Object.fromEntries(servers);
}

/** Our own top-level settings in another client's file. The rest is that client's business. */
function ownSettings(root: Fields, at: Path, dialect: Dialect, diagnostics: Diagnostics): Fields {
  for (const other of WRAPPERS) {
    if (other !== at[0] && wrapper(root, other) && Object.keys(root[other] ?? {}).length > 0) {
      diagnostics.fault([], `has servers under both "${at[0]}" and "${other}"; keep them under one`);
    }
  }
  for (const setting of dialect.foreign?.unread ?? []) {
    if (Object.keys(root[setting] ?? {}).length > 0)
      diagnostics.warn([setting], "is not read, so its servers are left out.");
  }
  if (root.middleware !== undefined) {
    diagnostics.fault(
      ["middleware"],
      "runs code, so only Toolrack's own format can name it. Move it to a toolrack.yaml",
    );
  }
  const own = Object.fromEntries(Object.entries(root).filter(([field]) => TOP_LEVEL_FIELDS.includes(field)));
  if (dialect !== codex || !isFields(own.agents)) return own;
  // Codex has an `agents` table of its own.
  const isOurs = (agent: unknown): boolean => isFields(agent) && ["tools", "deny", "mode"].some((key) => key in agent);
  return { ...own, agents: Object.fromEntries(Object.entries(own.agents).filter(([, agent]) => isOurs(agent))) };
}
