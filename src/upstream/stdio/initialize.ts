/** The older revisions' handshake, which nearly every process speaks. Loading the SDK for it would double a command's time. */

import type { ClientCapabilities, JSONRPCMessage } from "@modelcontextprotocol/client";
import { isObject, type JsonObject } from "../../json/value.ts";
import type { Agreement } from "../handshake.ts";
import { CLIENT_INFO, type Link } from "../link.ts";
import { METHOD_NOT_FOUND } from "../requests.ts";

/** Newest first. A test holds them to the SDK's. */
export const OLDER_REVISIONS: readonly string[] = [
  "2025-11-25",
  "2025-06-18",
  "2025-03-26",
  "2024-11-05",
  "2024-10-07",
];

/** `take` sees each message first. Of the requests that it leaves, only `ping` has an answer. */
export async function initialize(
  link: Link,
  take: (message: JSONRPCMessage) => boolean,
  request: (method: string, params: JsonObject) => Promise<JsonObject>,
  offered: ClientCapabilities,
): Promise<Agreement> {
  link.onmessage = (message) => {
    if (take(message) || !("method" in message && "id" in message)) return;
    const outcome =
      message.method === "ping" ? { result: {} } : { error: { code: METHOD_NOT_FOUND, message: "Method not found" } };
    link.send({ jsonrpc: "2.0", id: message.id, ...outcome }).catch(() => {});
  };
  const { protocolVersion, capabilities, instructions } = await request("initialize", {
    protocolVersion: OLDER_REVISIONS[0],
    capabilities: offered,
    clientInfo: CLIENT_INFO,
  });
  if (typeof protocolVersion !== "string" || !OLDER_REVISIONS.includes(protocolVersion)) {
    throw new Error(`it speaks a revision of MCP that Toolrack does not know: ${JSON.stringify(protocolVersion)}`);
  }
  await link.send({ jsonrpc: "2.0", method: "notifications/initialized" });
  return {
    protocolVersion,
    capabilities: isObject(capabilities) ? capabilities : {},
    instructions: typeof instructions === "string" ? instructions : undefined,
  };
}
