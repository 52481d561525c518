import { valueAt } from "../document.ts";
import { claudeFiles, narrowAsClaude } from "./claude.ts";
import { splitCommandLine } from "./command-line.ts";
import type { Dialect } from "./dialect.ts";
import { commonFields, withScopes } from "./entry.ts";
import { geminiFiles, namedPolicyFiles, narrowAsGemini } from "./gemini.ts";
import { kiroFiles, narrowAsKiro } from "./kiro.ts";
import { placeholders } from "./placeholders.ts";
import { wrapper } from "./toolrack.ts";

/** Claude, Cursor, Gemini, Windsurf, Roo, Cline and Kiro. */
export const mcpServers: Dialect = {
  serversAt: (root) => wrapper(root, "mcpServers"),
  foreign: {
    translate: (written, context) =>
      withScopes(splitCommandLine(commonFields(written, context)), valueAt(written, ["auth", "scopes"])),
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
