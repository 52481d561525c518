import type { ToolName } from "../../call/resolve.ts";
import { ToolrackError } from "../../errors/index.ts";
import type { JsonObject } from "../../json/value.ts";

export function nameIn({ tool, exposed, server_id: server, name }: JsonObject): ToolName {
  if (typeof server === "string" && server !== "" && typeof name === "string" && name !== "") return { server, name };
  if (server === undefined && name === undefined) {
    if (typeof tool === "string") return tool;
    if (typeof exposed === "string") return { exposed };
  }
  throw new ToolrackError("usage", 'Name the tool with "server_id" and "name", or with "tool" alone.');
}
