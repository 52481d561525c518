import { RESPONSE_ALREADY_SENT } from "@hono/node-server/utils/response";
import type { ToolResult } from "../../call/call.ts";
import { callTool } from "../../call/pipeline.ts";
import { checkLimit, checkTimeout } from "../../config/options.ts";
import { asLine } from "../../json/escape.ts";
import { jsonOf } from "../../json/exact.ts";
import { byCommand } from "../../outputs/note.ts";
import type { Progress } from "../../rack/types.ts";
import type { Gateway, RequestContext } from "../context.ts";
import { environmentOf } from "../environment.ts";
import { parseObject, readBytes } from "../http/body.ts";
import { errorBody } from "../http/errors.ts";
import { disconnectSignal, jsonResponse } from "../http/respond.ts";
import { refuseMisplaced } from "../narrowing.ts";
import { nameIn } from "./name.ts";

const NDJSON = "application/x-ndjson";
const READER = byCommand();
const MAX_UNREAD_PROGRESS_BYTES = 1024 * 1024;

export async function restCall(gateway: Gateway, c: RequestContext): Promise<Response> {
  const body = parseObject(await readBytes(c));
  const name = nameIn(body);
  c.set("toolName", name);
  refuseMisplaced(body);
  const environment = environmentOf(gateway, c, "rest");
  const atMostSeconds = (body.timeout_seconds ?? undefined) as number | undefined;
  checkTimeout(atMostSeconds);
  const maxOutputChars = (body.max_output_chars ?? undefined) as number | undefined;
  checkLimit("max_output_chars", maxOutputChars, 0);
  c.set("isInPipeline", true);
  const signal = disconnectSignal(c);
  const run = (onProgress?: (progress: Progress) => void): Promise<ToolResult> =>
    callTool(gateway.runtime, environment, name, body.arguments ?? {}, {
      signal,
      atMostSeconds,
      onProgress,
      maxOutputChars,
      reader: READER,
    });
  return c.env.incoming.headers.accept === NDJSON ? streamed(c, run) : jsonResponse(jsonOf(await run()));
}

/** Becomes a stream of lines at the first progress. Until then, the answer is the plain one with its status. */
async function streamed(
  { env: { outgoing } }: RequestContext,
  run: (onProgress: (progress: Progress) => void) => Promise<ToolResult>,
): Promise<Response> {
  try {
    const result = await run((progress) => {
      if (!outgoing.headersSent) outgoing.writeHead(200, { "content-type": NDJSON });
      if (outgoing.writableLength < MAX_UNREAD_PROGRESS_BYTES) outgoing.write(asLine(JSON.stringify({ progress })));
    });
    if (!outgoing.headersSent) return jsonResponse(jsonOf(result));
    outgoing.end(asLine(`{"result":${jsonOf(result)}}`));
  } catch (error) {
    if (!outgoing.headersSent) throw error;
    outgoing.end(asLine(errorBody(error)));
  }
  return RESPONSE_ALREADY_SENT;
}
