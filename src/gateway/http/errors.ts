import { type ErrorCode, ToolrackError } from "../../errors/index.ts";
import { RateLimited } from "../admission.ts";
import { jsonResponse } from "./respond.ts";

const STATUS: Partial<Record<ErrorCode, number>> = {
  usage: 400,
  invalid_arguments: 400,
  ambiguous_tool: 400,
  unknown_agent: 400,
  unauthorized: 401,
  forbidden: 403,
  not_granted: 403,
  plan_mode: 403,
  rule_denied: 403,
  withheld: 403,
  guarded_file: 403,
  approval_required: 403,
  approval_pending: 403,
  approval_denied: 403,
  unknown_server: 403,
  unknown_tool: 404,
  not_found: 404,
  conflict: 409,
  too_large: 413,
  rate_limited: 429,
  aborted: 499,
  bad_schema: 502,
  server_unavailable: 502,
  login_failed: 502,
  connection_lost: 502,
  server_error: 502,
  provider_unavailable: 502,
  gateway_unavailable: 503,
  store_unavailable: 503,
  rack_closed: 503,
  timeout: 504,
};

/** Any other error's message may hold anything, so it goes to the log alone. */
export function asCoded(error: unknown): ToolrackError {
  return error instanceof ToolrackError
    ? error
    : new ToolrackError("internal", "The gateway failed. Its log has the cause.");
}

export function statusOf(error: unknown): number {
  return STATUS[asCoded(error).code] ?? 500;
}

export function errorBody(error: unknown, more: object = {}): string {
  const { code, message } = asCoded(error);
  return JSON.stringify({ detail: { error: code, message, ...more } });
}

export function errorResponse(error: unknown, more?: object): Response {
  const status = statusOf(error);
  return jsonResponse(errorBody(error, more), status, {
    ...(status === 401 && { "www-authenticate": "Bearer" }),
    ...(error instanceof RateLimited && { "retry-after": String(error.retryAfterSeconds) }),
  });
}
