import { ProtocolError, ProtocolErrorCode } from "@modelcontextprotocol/server";
import { type ErrorCode, ToolrackError } from "../../errors/index.ts";
import { markValue } from "../../json/exact.ts";
import type { Logger } from "../../log/logger.ts";
import { ServerError } from "../../upstream/requests.ts";

const CALLERS_FAULTS: readonly ErrorCode[] = [
  "usage",
  "unknown_tool",
  "ambiguous_tool",
  "unknown_server",
  "not_found",
  "not_granted",
];

export function asProtocolError(error: unknown, log: Logger): ProtocolError {
  if (error instanceof ProtocolError) return error;
  if (error instanceof ServerError) {
    const { code, message, data } = markValue(error.rpc);
    return new ProtocolError(code, message, data);
  }
  if (error instanceof ToolrackError) {
    const code = CALLERS_FAULTS.includes(error.code)
      ? ProtocolErrorCode.InvalidParams
      : ProtocolErrorCode.InternalError;
    return new ProtocolError(code, error.message, { code: error.code });
  }
  log.error({ cause: error instanceof Error ? error.stack : String(error) }, "an MCP request failed");
  return new ProtocolError(ProtocolErrorCode.InternalError, "Toolrack failed. Its log has the cause.", {
    code: "internal",
  });
}

export function requireText(value: unknown, name: string): string {
  if (typeof value === "string") return value;
  throw new ToolrackError("usage", `The request needs "${name}", as text.`);
}
