/** LiteLLM's REST routes for MCP tools, with a few additions that its clients can ignore. */

import { Hono } from "hono";
import { type Listing, type ListRequest, list, PATIENCE_SECONDS, readPage, search } from "../../call/listing.ts";
import { describeTool } from "../../call/resolve.ts";
import type { Runtime } from "../../call/runtime.ts";
import type { Entry } from "../../catalog/catalog.ts";
import { ToolrackError } from "../../errors/index.ts";
import type { Principal } from "../../policy/grant.ts";
import { exposureOf } from "../../policy/grant.ts";
import { whyNotUse } from "../../policy/policy.ts";
import { visibleCatalogs } from "../../servers/visibility.ts";
import type { Gateway, GatewayEnv, RequestContext } from "../context.ts";
import { environmentOf } from "../environment.ts";
import { errorResponse } from "../http/errors.ts";
import { jsonResponse } from "../http/respond.ts";
import { nameIn } from "./name.ts";
import { entryJson, toolsJson } from "./tools-json.ts";

interface WithheldTool {
  readonly server: string;
  readonly name: string;
}

export function restRoutes(gateway: Gateway): Hono<GatewayEnv> {
  const { runtime } = gateway;
  return new Hono<GatewayEnv>()
    .get("/mcp-rest/tools/list", async (c) => {
      const environment = environmentOf(gateway, c, "rest");
      const request = listRequest(c);
      const listing = await list(runtime, environment, request);
      const principal = environment.principal();
      return listResponse(listing, principal.mode, withheldFrom(runtime, principal, request.server));
    })
    .get("/mcp-rest/tools/search", async (c) => {
      const request = { ...listRequest(c), limit: numberIn(c, "limit") };
      const query = c.req.query("query") ?? c.req.query("q") ?? "";
      const found = await search(runtime, environmentOf(gateway, c, "rest"), query, request);
      return jsonResponse(toolsJson(found, "}"));
    })
    .get("/mcp-rest/exposure", (c) => {
      const { expose, pin, maxOutputChars } = exposureOf(
        runtime.config,
        environmentOf(gateway, c, "rest").principal().grant,
      );
      return jsonResponse(JSON.stringify({ expose, pin, max_output_chars: maxOutputChars }));
    })
    .get("/mcp-rest/outputs/:id", async (c) => {
      const options = {
        offset: numberIn(c, "offset"),
        grep: c.req.query("grep"),
        maxOutputChars: numberIn(c, "max_output_chars"),
      };
      return jsonResponse(
        JSON.stringify(await readPage(runtime, environmentOf(gateway, c, "rest"), c.req.param("id"), options)),
      );
    })
    .get("/mcp-rest/tools/describe", async (c) => {
      const name = nameIn(c.req.query());
      c.set("toolName", name);
      const entry = await describeTool(runtime, environmentOf(gateway, c, "rest"), name);
      return jsonResponse(entryJson(entry));
    });
}

function listRequest(c: RequestContext): ListRequest {
  const server = c.req.query("server_id") || c.req.query("mcp_server_name") || undefined;
  const wait = c.req.query("wait");
  const isPatient = server !== undefined || wait === "true";
  return { server, patienceSeconds: wait === "false" ? 0 : isPatient ? undefined : PATIENCE_SECONDS };
}

function numberIn(c: RequestContext, name: string): number | undefined {
  const text = c.req.query(name);
  return text ? Number(text) : undefined;
}

/** Only tools that the caller has a grant for, and nothing of them but their names. */
function withheldFrom(runtime: Runtime, principal: Principal, only: string | undefined): WithheldTool[] {
  if (!runtime.servers.lock.file) return [];
  const isWithheld = (entry: Entry): boolean => whyNotUse(principal, entry)?.code === "withheld";
  return visibleCatalogs(runtime.servers, principal, only)
    .flatMap(({ entries }) => entries.filter(isWithheld))
    .map(({ server, definition }) => ({ server, name: runtime.servers.lock.shownName(definition.name) }));
}

function listResponse({ entries, unavailable }: Listing, mode: string, withheld: readonly WithheldTool[]): Response {
  const missing = unavailable.map(({ name, state, error }) => ({ server: name, state, error }));
  const warning = missing
    .map(({ server, error }) => ` Server ${server} is unavailable: ${error ?? "it is starting"}`)
    .join("");
  const leftOut = { unavailable: missing, ...(withheld.length > 0 && { withheld }) };
  if (entries.length === 0 && missing.length > 0) {
    return errorResponse(new ToolrackError("server_unavailable", warning.trim()), leftOut);
  }
  const rest = { error: null, message: `Listed ${entries.length} tools.${warning}`, ...leftOut, mode };
  return jsonResponse(toolsJson(entries, `,${JSON.stringify(rest).slice(1)}`));
}
