/** MCP Apps: a tool names a page, which a host shows beside the conversation, and which may call its server's tools. */

import { isObject, type JsonObject } from "../json/value.ts";

export const APPS_EXTENSION = "io.modelcontextprotocol/ui";

/** As a client's `extensions`. The type is the only one that the extension defines. */
export const APPS = { [APPS_EXTENSION]: { mimeTypes: ["text/html;profile=mcp-app"] } };

export function declaresApps(capabilities: unknown): boolean {
  return (
    isObject(capabilities) && isObject(capabilities.extensions) && isObject(capabilities.extensions[APPS_EXTENSION])
  );
}

export function isPage(uri: unknown): uri is string {
  return typeof uri === "string" && /^ui:\/\//i.test(uri);
}

/** The page that shows a tool's results. The flat key is the extension's earlier spelling, which hosts still read. */
export function pageOf(tool: object): string | undefined {
  const meta = metaOf(tool);
  return [isObject(meta?.ui) && meta.ui.resourceUri, meta?.["ui/resourceUri"]].find(isPage);
}

export function isVisibleTo(user: "model" | "app", tool: object): boolean {
  const ui = metaOf(tool)?.ui;
  return !isObject(ui) || [ui.visibility ?? user].flat().includes(user);
}

export function belongsToApp(tool: object): boolean {
  return pageOf(tool) !== undefined || !isVisibleTo("model", tool);
}

function metaOf(tool: object): JsonObject | undefined {
  return "_meta" in tool && isObject(tool._meta) ? tool._meta : undefined;
}
