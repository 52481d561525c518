import * as z from "zod";
import { didYouMean, ToolrackError } from "../../errors/index.ts";

const DAY_MS = 86_400_000;
const UNITS: Readonly<Record<string, number>> = {
  s: 1000,
  m: 60_000,
  h: 3_600_000,
  d: DAY_MS,
  w: 7 * DAY_MS,
  mo: 30 * DAY_MS,
};
const LONGEST_MS = 36_500 * DAY_MS;

export const DURATION_RULE = "a whole number above 0 and a unit (s, m, h, d, w or mo), such as 30d, up to 100 years";

/** Milliseconds, or nothing for text that is no duration. */
export function parseDuration(text: string): number | undefined {
  const [, count, unit = ""] = /^(\d+)\s*(s|mo?|h|d|w)$/.exec(text.trim()) ?? [];
  const length = Number(count) * (UNITS[unit] ?? 0);
  return length > 0 && length <= LONGEST_MS ? length : undefined;
}

const LARGEST_PAGE = 1000;
/** LiteLLM's way to say that a key does not expire. */
const NEVER = "-1";

const name = z.string().regex(/^[^\p{Cc}\p{Cs}]{1,256}$/u, "must be 1 to 256 characters, with no control characters");
const reference = z.string().min(1).max(512).describe("The key itself, its id or its alias");
const mode = z.enum(["plan", "act"]);
const decision = z.enum(["allow", "deny"]);
const pageSize = z.coerce.number().int().min(1).max(LARGEST_PAGE).default(100);

const settings = {
  key_alias: name.nullish().describe("A unique name, shown in the audit trail"),
  duration: z
    .string()
    .refine((text) => text === NEVER || parseDuration(text) !== undefined, `must be ${DURATION_RULE}`)
    .nullish()
    .describe("How long the key lasts from now, such as 30m or 7d"),
  rpm_limit: z.int32().min(1).nullish().describe("Requests per minute"),
  max_budget: z
    .union([z.number().min(0), z.literal("")], "must be a number of US dollars, 0 or more")
    .nullish()
    .describe("US dollars that the key may spend on models, in all"),
  object_permission: z.looseObject({ mcp_servers: z.array(name).max(10_000).nullish() }).nullish(),
  models: z.array(name).max(1000).nullish().describe("Globs over the names of models. An empty list is none"),
  agent: name.nullish().describe("An agent of the config, whose tools and models the key gets"),
  mode: mode.nullish(),
  user_id: z
    .union([name, z.literal("")], "must be text of up to 256 characters, with no control characters")
    .nullish()
    .describe("A label, by which keys can be listed"),
  blocked: z.boolean().nullish().describe("A blocked key is refused until it is unblocked. Null changes nothing"),
};
const newValue = z
  .string()
  .regex(/^[\x21-\x7e]{8,512}$/, "must be 8 to 512 printable ASCII characters, with no spaces")
  .nullish()
  .describe("Made by the gateway when absent");

export const GenerateRequest = z.looseObject({
  key: newValue,
  role: z.literal("metrics").nullish().describe("Makes a key that reads /metrics and nothing else"),
  ...settings,
});
export const UpdateRequest = z.looseObject({ key: reference, ...settings });
export const RegenerateRequest = UpdateRequest.extend({ new_key: newValue });
export const BlockRequest = z.strictObject({ key: reference });
export type SettingsRequest = z.infer<typeof GenerateRequest>;

export const DeleteRequest = z.strictObject({
  keys: z.array(reference).max(LARGEST_PAGE).nullish(),
  key_aliases: z.array(name).max(LARGEST_PAGE).nullish(),
});
export const InfoQuery = z.object({ key: reference });
export const ListQuery = z.strictObject({
  page: z.coerce.number().int().min(1).default(1),
  size: pageSize,
  key_alias: name.optional(),
  agent: name.optional(),
  user_id: name.optional(),
  return_full_object: z.stringbool().default(false),
});

const isoTime = z.union([z.iso.datetime({ offset: true }), z.iso.date()]);
const moment = z
  .string()
  .refine(
    (text) => parseDuration(text) !== undefined || isoTime.safeParse(text).success,
    "must be an age such as 15m or 2d, a UTC date such as 2026-01-31, or a time with its zone such as 2026-01-31T09:00:00Z",
  )
  .transform((text) => {
    const age = parseDuration(text);
    return age === undefined ? Date.parse(text) : Date.now() - age;
  });
const cursor = z.coerce.number().int().min(0);

export const AuditQuery = z.strictObject({
  key: name.optional().describe("A key's id or name"),
  agent: name.optional(),
  server: name.optional(),
  tool: name.optional(),
  decision: decision.optional(),
  outcome: name.optional().describe("ok, tool_error or an error code"),
  since: moment.optional(),
  until: moment.optional(),
  before: cursor.optional().describe("Rows with a lower id"),
  after: cursor.optional().describe("Rows with a higher id, oldest first"),
  limit: pageSize,
});

export const KeyView = z.object({
  token: z.string().describe("The key's id. It grants nothing."),
  key_alias: z.string().nullable(),
  agent: z.string().nullable(),
  mode: mode.nullable(),
  object_permission: z.object({ mcp_servers: z.array(z.string()).readonly() }).nullable(),
  models: z.array(z.string()).readonly().nullable(),
  rpm_limit: z.int().nullable(),
  max_budget: z.number().nullable().describe("For a key from the config, its agent's"),
  spend: z.number().describe("US dollars spent on models. For a key from the config, by all its agent's keys"),
  expires: z.iso.datetime().nullable(),
  expired: z.boolean(),
  blocked: z.boolean(),
  user_id: z.string().nullable(),
  created_at: z.iso.datetime().nullable(),
  role: z.literal("metrics").optional(),
  source: z.enum(["store", "config"]),
});
export type KeyView = z.infer<typeof KeyView>;

export const UpdateResponse = KeyView.extend({ warnings: z.array(z.string()) });
export type UpdateResponse = z.infer<typeof UpdateResponse>;
export const GenerateResponse = UpdateResponse.extend({ key: z.string().describe("Shown only here") });
export type GenerateResponse = z.infer<typeof GenerateResponse>;
/** What a key may read of itself. Its list of servers is left out, since that can name some that it must not see. */
export const OwnKeyView = KeyView.pick({
  token: true,
  key_alias: true,
  mode: true,
  models: true,
  rpm_limit: true,
  max_budget: true,
  spend: true,
  expires: true,
  blocked: true,
  created_at: true,
});
export const InfoResponse = z.object({
  key: z.string().describe("The key's id"),
  info: z.union([KeyView, OwnKeyView]),
});
export const DeleteResponse = z.object({ deleted_keys: z.array(z.string()) });
export const ListResponse = z.object({
  keys: z.array(z.union([z.string(), KeyView])).describe("Ids, or with return_full_object the keys' settings"),
  total_count: z.int(),
  current_page: z.int(),
  total_pages: z.int(),
});

export const AuditView = z.object({
  id: z.int(),
  time: z.iso.datetime(),
  key_id: z.string(),
  key_name: z.string(),
  agent: z.string().nullable(),
  door: z.string(),
  mode,
  server: z.string().nullable(),
  tool: z.string(),
  decision,
  outcome: z.string(),
  reason: z.string().nullable(),
  duration_ms: z.number(),
  argument_bytes: z.int(),
  result_bytes: z.int(),
  arguments: z.string().nullable(),
});
export type AuditView = z.infer<typeof AuditView>;

export const AuditResponse = z.object({
  rows: z.array(AuditView),
  next: z.int().nullable().describe("The `before` (or `after`) of the next page; null on the last"),
  head: z.int().describe("The newest id, matching or not: the `after` from which to follow"),
  dropped: z.int().describe("Rows that this gateway has lost since it started"),
});
export type AuditResponse = z.infer<typeof AuditResponse>;

/** The message names fields and never their values, which may be secrets. */
export function parseRequest<Schema extends z.ZodObject>(schema: Schema, input: unknown): z.output<Schema> {
  const parsed = schema.safeParse(input);
  if (parsed.success) return parsed.data;
  const faults = parsed.error.issues.slice(0, 5).map((issue) => {
    if (issue.code !== "unrecognized_keys") return `${issue.path.join(".") || "The request"}: ${issue.message}.`;
    const field = issue.keys[0]?.slice(0, 64) ?? "";
    return `${field} is not a field of this request.${didYouMean(field, Object.keys(schema.shape))}`;
  });
  throw new ToolrackError("usage", faults.join(" "));
}

export const DecisionRequest = z.strictObject({
  reason: z
    .string()
    .regex(/^[^\p{Cc}\p{Cs}]{0,500}$/u, "must be one line of up to 500 characters")
    .nullish()
    .describe("Kept in the audit trail. The caller is told the reason of a denial."),
});

export const ApprovalView = z.object({
  id: z.string(),
  state: z.enum(["pending", "approved", "denied"]),
  key_id: z.string(),
  key_name: z.string(),
  agent: z.string().nullable(),
  mode: z.enum(["plan", "act"]),
  tool: z.string().describe("server:tool"),
  arguments: z.string().describe("All of them, as JSON text that keeps every digit, with secrets hidden"),
  reason: z.string().describe("Which rule asks, and why"),
  requested_at: z.iso.datetime(),
  expires_at: z.iso.datetime(),
});
export type ApprovalView = z.infer<typeof ApprovalView>;

export const ApprovalsResponse = z.object({ approvals: z.array(ApprovalView) });
export type ApprovalsResponse = z.infer<typeof ApprovalsResponse>;
