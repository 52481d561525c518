import type { CallSettings, ToolResult } from "../../call/call.ts";
import { errorResult, fixedTools, isFixedTool, shownUpFront, toolMeant } from "../../call/fixed-tools.ts";
import { list, PATIENCE_SECONDS } from "../../call/listing.ts";
import { callTool } from "../../call/pipeline.ts";
import type { ToolName } from "../../call/resolve.ts";
import { readName, requireTool } from "../../call/resolve.ts";
import type { Entry } from "../../catalog/catalog.ts";
import type { ToolDefinition } from "../../catalog/definition.ts";
import { exposedName } from "../../catalog/exposed-name.ts";
import { ToolrackError, unlessThrown } from "../../errors/index.ts";
import type { JsonObject } from "../../json/value.ts";
import { oncePer } from "../../json/value.ts";
import { READ_TOOL } from "../../outputs/note.ts";
import { type Exposure, exposureOf } from "../../policy/grant.ts";
import { visibleCatalogs } from "../../servers/visibility.ts";
import { traceContextIn } from "../../telemetry/spans.ts";
import { ServerError } from "../../upstream/requests.ts";
import { type McpCaller, requireText } from "./caller.ts";

const exposedDefinition = oncePer(
  ({ server, definition }: Entry): ToolDefinition => ({ ...definition, name: exposedName(server, definition.name) }),
);

export async function listTools(caller: McpCaller): Promise<ToolDefinition[]> {
  const { runtime, environment, server } = caller;
  const patienceSeconds = server === undefined ? PATIENCE_SECONDS : undefined;
  const { entries } = await list(runtime, environment, { server, patienceSeconds });
  const exposure = exposureAt(caller);
  const shown = shownUpFront(entries, exposure).map((entry) =>
    server === undefined ? exposedDefinition(entry) : entry.definition,
  );
  // A client rejects a result that lacks the structuredContent which its tool's schema promises, as a cut one does.
  const fitted = exposure.maxOutputChars === 0 ? shown : shown.map(({ outputSchema, ...definition }) => definition);
  return [...fitted, ...fixedTools(exposure).map(({ definition }) => definition)];
}

export async function callNamedTool(caller: McpCaller, params: JsonObject, options: CallSettings): Promise<ToolResult> {
  const name = requireText(params.name, "name");
  const exposure = exposureAt(caller);
  const { signal, client, onProgress } = options;
  const { maxOutputChars } = exposure;
  const calling = { signal, client, onProgress, maxOutputChars, traceContext: traceContextIn(params._meta) };
  const isFixed = isFixedTool(name, exposure);
  const tool = isFixed ? { exposed: name } : nameAt(caller, name);
  try {
    return await callTool(caller.runtime, caller.environment, tool, params.arguments ?? {}, calling);
  } catch (error) {
    // A model reads results, and seldom sees protocol errors. So what it can act on becomes a result.
    if (!(error instanceof ToolrackError)) throw error;
    if (!isFixed && (error instanceof ServerError || error.code === "unknown_tool")) throw error;
    return errorResult(error);
  }
}

/** At one server's endpoint its names are unchanged, so none is hidden behind a search or a tool of Toolrack's. */
export function exposureAt({ runtime, environment, server }: McpCaller): Exposure {
  const principal = environment.principal();
  const exposure = exposureOf(runtime.config, principal.grant);
  if (server === undefined) return exposure;
  const isNameTaken = visibleCatalogs(runtime.servers, principal, server).some((catalog) => catalog.named(READ_TOOL));
  return { expose: "all", pin: [], maxOutputChars: isNameTaken ? 0 : exposure.maxOutputChars };
}

/** For a call that is taken up again. Throws where the caller may no longer use its tool. */
export function requireCalledTool(caller: McpCaller, { name, arguments: args }: JsonObject): void {
  const isIndirect = isFixedTool(String(name), exposureAt(caller));
  entryOf(caller, isIndirect ? toolMeant(String((args as JsonObject).tool)) : nameAt(caller, String(name)));
}

function entryOf({ runtime, environment }: McpCaller, tool: ToolName): Entry {
  return requireTool(runtime, environment.principal(), readName(runtime.servers, tool));
}

/** For a look at the schemas. Refusing is left to the call, which records it. */
export function definitionOf(caller: McpCaller, name: unknown): ToolDefinition | undefined {
  return unlessThrown(() => entryOf(caller, nameAt(caller, String(name))).definition);
}

function nameAt({ server }: McpCaller, name: string): ToolName {
  return server === undefined ? { exposed: name } : { server, name };
}
