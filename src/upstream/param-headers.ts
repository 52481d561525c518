/** Revision 2026-07-28 mirrors each argument marked `x-mcp-header` into an HTTP header. */

import { isObject, type JsonObject } from "../json/value.ts";

const KEYWORD = "x-mcp-header";
const HTTP_TOKEN = /^[!#$%&'*+.^_`|~\w-]+$/;
const MIRRORED_TYPES: readonly unknown[] = ["string", "integer", "boolean"];
const DATA_KEYWORDS = new Set(["default", "const", "enum", "examples"]);
const SAFE_IN_HEADER = /^(?!=\?base64\?.*\?=$)[!-~](?:[\t -~]*[!-~])?$/;

export interface MirroredParam {
  readonly header: string;
  readonly path: readonly string[];
}

/** Throws for a declaration that the specification forbids. */
export function mirroredParams(inputSchema: JsonObject): MirroredParam[] {
  const found = new Map<string, MirroredParam>();
  const visit = (schema: unknown, path: readonly string[] | undefined): void => {
    if (typeof schema !== "object" || schema === null) return;
    for (const [keyword, value] of Object.entries(schema)) {
      if (keyword === KEYWORD) {
        if (!path?.length) throw new Error(`${KEYWORD} is allowed only on a property reached through "properties"`);
        const fault = (text: string): Error => new Error(`the ${KEYWORD} of ${path.join(".")} ${text}`);
        if (typeof value !== "string" || !HTTP_TOKEN.test(value)) throw fault("is no header name");
        if (!MIRRORED_TYPES.includes((schema as JsonObject).type)) throw fault("needs a string, integer or boolean");
        if (found.has(value.toLowerCase())) throw fault("is used twice");
        found.set(value.toLowerCase(), { header: `Mcp-Param-${value}`, path });
      } else if (keyword === "properties" && isObject(value)) {
        for (const [name, property] of Object.entries(value)) visit(property, path && [...path, name]);
      } else if (!DATA_KEYWORDS.has(keyword)) visit(value, undefined);
    }
  };
  visit(inputSchema, []);
  return [...found.values()];
}

export function paramHeaders(params: readonly MirroredParam[], args: JsonObject): Record<string, string> {
  const headers: Record<string, string> = {};
  for (const { header, path } of params) {
    const value = path.reduce<unknown>((parent, name) => (isObject(parent) ? parent[name] : undefined), args);
    if (typeof value !== "string" && typeof value !== "number" && typeof value !== "boolean") continue;
    headers[header] = headerValue(String(value));
  }
  return headers;
}

export function headerValue(text: string): string {
  return SAFE_IN_HEADER.test(text) ? text : `=?base64?${Buffer.from(text).toString("base64")}?=`;
}
