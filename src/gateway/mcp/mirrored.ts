import type { ToolDefinition } from "../../catalog/definition.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import { type MirroredParam, mirroredParams, paramHeaders } from "../../upstream/param-headers.ts";
import type { McpCaller } from "./caller.ts";
import { definitionOf } from "./tools.ts";

const BASE64 = /^=\?base64\?((?:[A-Za-z\d+/]{4})*(?:[A-Za-z\d+/]{2}==|[A-Za-z\d+/]{3}=)?)\?=$/;

const declared = new WeakMap<ToolDefinition, MirroredParam[]>();

/** The `Mcp-Param-` header that is missing or differs from its argument. A proxy in front may have acted on it. */
export function faultyHeader(
  caller: McpCaller,
  params: JsonObject,
  headerOf: (name: string) => string | undefined,
): string | undefined {
  const definition = definitionOf(caller, params.name);
  if (!definition || !isObject(params.arguments)) return undefined;
  const mirrored = declaredBy(definition);
  if (mirrored.length === 0) return undefined;
  const expected = paramHeaders(mirrored, params.arguments);
  return Object.keys(expected).find((name) => decoded(headerOf(name.toLowerCase())) !== decoded(expected[name]));
}

function declaredBy(definition: ToolDefinition): MirroredParam[] {
  if (!declared.has(definition)) {
    try {
      declared.set(definition, mirroredParams(definition.inputSchema));
    } catch {
      // Clients mirror nothing for a declaration that the specification forbids.
      declared.set(definition, []);
    }
  }
  return declared.get(definition) ?? [];
}

function decoded(value: string | undefined): string | undefined {
  const encoded = BASE64.exec(value ?? "")?.[1];
  return encoded === undefined ? value : Buffer.from(encoded, "base64").toString();
}
