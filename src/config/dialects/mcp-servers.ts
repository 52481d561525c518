import { existsSync } from "node:fs";
import { type Fields, valueAt } from "../document.ts";
import { claudeFiles, narrowAsClaude } from "./claude.ts";
import { type Dialect, placeholders, wrapper } from "./dialect.ts";
import { commonFields, withOAuth } from "./entry.ts";
import { geminiFiles, namedPolicyFiles, narrowAsGemini } from "./gemini.ts";
import { kiroFiles, narrowAsKiro } from "./kiro.ts";

/** Claude, Cursor, Gemini, Windsurf, Roo, Cline and Kiro. */
export const mcpServers: Dialect = {
  serversAt: (root) => wrapper(root, "mcpServers"),
  foreign: {
    translate: ({ oauthScopes, ...written }, context) =>
      withOAuth(splitCommandLine(commonFields(written, context)), {
        scopes: oauthScopes ?? valueAt(written, ["auth", "scopes"]),
      }),
    pieces(text, context) {
      const whole = /^\$([A-Za-z_]\w*)$/.exec(text)?.[1];
      return whole ? [{ variable: whole }] : placeholders(text, /^(?:env:)?([A-Za-z_]\w*)(?::-(.*))?$/s, context);
    },
    sideFiles: (context) => [...claudeFiles(context), ...geminiFiles(context), ...kiroFiles(context)],
    filesNamedIn: namedPolicyFiles,
    // Each file narrows what the others left, so that none can reopen a tool.
    narrow: (entry, context) =>
      [{ path: context.file ?? "", data: context.root }, ...context.sides].reduce(
        (narrowed, side) =>
          narrowAsKiro(narrowAsGemini(narrowAsClaude(narrowed, side.data, context), side, context), side.data, context),
        entry,
      ),
    unread: ["projects"],
  },
};

const WORD = /(?:"[^"]*"|'[^']*'|\$\{[^{}]*\}|\S)+/g;

/** Some clients take a whole command line in `command`. A backslash is no escape, as in Windows paths. */
function splitCommandLine(entry: Fields): Fields {
  const args = entry.args ?? [];
  if (typeof entry.command !== "string" || !Array.isArray(args)) return entry;
  const [first = "", ...rest] = entry.command.match(WORD) ?? [];
  if (existsSync(entry.command) || isPathWithSpaces(first, rest)) return entry;
  const unquoted = (word: string): string => word.replace(/"([^"]*)"|'([^']*)'/g, "$1$2");
  return { ...entry, command: unquoted(first), ...(rest.length > 0 && { args: [...rest.map(unquoted), ...args] }) };
}

/** `C:\Program Files\x.exe` is one path. In `/usr/bin/node /srv/x.js` and `./x --port 1`, something new begins. */
function isPathWithSpaces(first: string, [second]: string[]): boolean {
  if (second === undefined || !/[\\/]/.test(first) || /^["']/.test(first)) return false;
  const isProgram = /\.(exe|cmd|bat|sh|js|py)$|[\\/]bin[\\/][^\\/]+$/i.test(first);
  return !isProgram && !/^([-/~.$"'@]|[A-Za-z]:\\)/.test(second);
}
