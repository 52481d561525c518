import * as z from "zod";
import { SERVER_STATES } from "../../upstream/status.ts";
import { AuditQuery } from "./schemas.ts";

const MOST_ACCESS_ROWS = 200;
const MOST_EXPORTED_ROWS = 1_000_000;

const names = z.array(z.string());

export const ServerView = z.object({
  name: z.string(),
  transport: z.enum(["stdio", "http", "sse"]),
  state: z.enum(SERVER_STATES),
  protocol_version: z.string().optional(),
  tool_count: z.int(),
  restarts: z.int(),
  started_at: z.iso.datetime().optional(),
  startup_ms: z.number().optional(),
  instances: z.int().optional().describe("How many keys have an instance of their own"),
  withheld: z.int().describe("How many tools the lockfile withholds"),
  unusable: z
    .array(z.object({ tool: z.string(), reason: z.string() }))
    .optional()
    .describe("The tools that are withheld because their definitions cannot be mended"),
  error: z.string().optional(),
  last_error: z.object({ time: z.iso.datetime(), message: z.string() }).optional().describe("Kept after it recovers"),
  stderr: names.describe("The last lines of its latest process"),
});
export type ServerView = z.infer<typeof ServerView>;
export const ServersResponse = z.object({
  servers: z.array(ServerView),
  warnings: names.describe("A broken edit of the config, likely slips in it, and secrets that were not found"),
});
export type ServersResponse = z.infer<typeof ServersResponse>;

export const StatsQuery = z.strictObject({ window: z.enum(["1h", "24h", "7d"]).default("1h") });
export type StatsWindow = z.infer<typeof StatsQuery>["window"];
export const StatsResponse = z.object({
  bucket_seconds: z.int(),
  buckets: z.array(
    z.object({
      time: z.iso.datetime(),
      calls: z.int().describe("Errors and refusals included"),
      errors: z.int(),
      refused: z.int(),
      mean_ms: z.number().describe("Of the calls that were allowed"),
      max_ms: z.number(),
    }),
  ),
});
export type StatsResponse = z.infer<typeof StatsResponse>;

export const ToolsResponse = z.object({
  tools: z.array(
    z.object({
      id: z.string(),
      server: z.string(),
      name: z.string(),
      title: z.string().optional(),
      description: z.string(),
      inputSchema: z.record(z.string(), z.unknown()),
      outputSchema: z.unknown().optional(),
      annotations: z.unknown().optional(),
      tokens: z.int(),
      withheld: z.string().optional().describe("Why the lockfile withholds it"),
    }),
  ),
  agents: names,
  token_method: z.string(),
});
export type ToolsResponse = z.infer<typeof ToolsResponse>;

export const AccessQuery = z.strictObject({
  query: z.string().max(1000).default("").describe("Words that a tool's id must all hold, in any case"),
  offset: z.coerce.number().int().min(0).default(0),
  limit: z.coerce.number().int().min(1).max(MOST_ACCESS_ROWS).default(50),
});
export type AccessQuery = z.output<typeof AccessQuery>;
const Cell = z.object({
  decision: z.enum(["allow", "deny", "ask", "depends"]),
  code: z.string().optional(),
  reason: z.string(),
  decided_by: z.string(),
});
export type Cell = z.infer<typeof Cell>;
export const AccessResponse = z.object({
  agents: names,
  total: z.int(),
  rows: z.array(z.object({ tool: z.string(), cells: z.array(z.object({ agent: z.string(), plan: Cell, act: Cell })) })),
});
export type AccessResponse = z.infer<typeof AccessResponse>;

export const LockResponse = z.object({
  locked: z.boolean().describe("Whether a lockfile holds."),
  problem: z.string().optional().describe("Why the lockfile cannot be used. Every tool is then withheld."),
  differences: z.array(
    z.object({
      server: z.string(),
      tool: z.string(),
      kind: z.enum(["added", "removed", "changed"]),
      diff: z.array(z.string()).readonly().describe("Lines that begin with +, - or a space. @@ marks a gap."),
    }),
  ),
  unchecked: z.array(z.string()).describe("Servers whose tools are unknown: down, switched off or not started."),
});
export type LockResponse = z.infer<typeof LockResponse>;

export const ExportQuery = AuditQuery.extend({
  format: z.enum(["csv", "jsonl"]).default("csv"),
  limit: z.coerce.number().int().min(1).max(MOST_EXPORTED_ROWS).default(MOST_EXPORTED_ROWS),
});
export type ExportQuery = z.output<typeof ExportQuery>;
