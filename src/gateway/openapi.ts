import * as z from "zod";
import { VERSION } from "../config/package.ts";
import { MODEL_ROUTES, type ModelRoute } from "../llm/routes.ts";
import * as operator from "./admin/operator-schemas.ts";
import * as schemas from "./admin/schemas.ts";
import { inPath, REST_PATHS, REST_SCHEMAS } from "./rest/openapi.ts";

const ANY_OBJECT = { required: true, content: { "application/json": { schema: { type: "object" } } } };
const ErrorResponse = z.object({ detail: z.object({ error: z.string(), message: z.string() }) });

export const ADMIN_PATHS: Readonly<Record<string, object>> = {
  "/key/generate": post("generateKey", "Make a key", schemas.GenerateRequest, schemas.GenerateResponse),
  "/key/update": post(
    "updateKey",
    "Change a key; null clears a setting",
    schemas.UpdateRequest,
    schemas.UpdateResponse,
  ),
  "/key/block": post("blockKey", "Stop a key until it is unblocked", schemas.BlockRequest, schemas.KeyView),
  "/key/unblock": post("unblockKey", "Let a blocked key work again", schemas.BlockRequest, schemas.KeyView),
  "/key/regenerate": post(
    "regenerateKey",
    "Give a key a new secret",
    schemas.RegenerateRequest,
    schemas.GenerateResponse,
  ),
  "/key/{key}/regenerate": {
    post: {
      operationId: "regenerateKeyInPath",
      summary: "Give a key a new secret",
      tags: ["admin"],
      parameters: [inPath("key")],
      requestBody: { required: false, content: contentOf(schemas.RegenerateRequest.omit({ key: true })) },
      responses: responsesOf(schemas.GenerateResponse),
    },
  },
  "/key/delete": post("deleteKeys", "Revoke keys, all or none", schemas.DeleteRequest, schemas.DeleteResponse),
  "/key/info": get(
    "getKey",
    "Show a key's settings. Any key may ask for its own, and then needs no `key`",
    schemas.InfoQuery.partial(),
    schemas.InfoResponse,
  ),
  "/key/list": get("listKeys", "List keys", schemas.ListQuery, schemas.ListResponse),
  "/admin/audit": get("listAudit", "List audit rows, newest first", schemas.AuditQuery, schemas.AuditResponse),
  "/admin/approvals": get(
    "listApprovals",
    "List pending requests, oldest first",
    z.object({}),
    schemas.ApprovalsResponse,
  ),
  "/admin/approvals/{id}/approve": decision("approveCall", "Let a held call run, once"),
  "/admin/approvals/{id}/deny": decision("denyCall", "Refuse a held call, or withdraw an unused approval"),
};

export const OPERATOR_PATHS: Readonly<Record<string, object>> = {
  "/admin/servers": get("listServers", "Show each server's state", z.object({}), operator.ServersResponse),
  "/admin/servers/{name}/restart": {
    post: {
      operationId: "restartServer",
      summary: "Restart a server, letting its calls finish",
      tags: ["admin"],
      parameters: [inPath("name")],
      responses: responsesOf(operator.ServerView),
    },
  },
  "/admin/lock": get("getLock", "Show how the tools differ from the lockfile", z.object({}), operator.LockResponse),
  "/admin/tools": get("listAllTools", "List every known tool", z.object({}), operator.ToolsResponse),
  "/admin/access": get("getAccess", "Show what each agent may call", operator.AccessQuery, operator.AccessResponse),
  "/admin/stats": get("getStats", "Count calls over time", operator.StatsQuery, operator.StatsResponse),
  "/admin/audit/export": get("exportAudit", "Download audit rows", operator.ExportQuery, [
    "text/csv",
    "application/x-ndjson",
  ]),
};

/** The schema of a JSON answer, or the media types of a download. */
type Answer = z.ZodType | string[];

function post(operationId: string, summary: string, body: z.ZodType, response: z.ZodType): object {
  const requestBody = { required: true, content: contentOf(body) };
  return { post: { operationId, summary, tags: ["admin"], requestBody, responses: responsesOf(response) } };
}

function decision(operationId: string, summary: string): object {
  const parameters = [inPath("id")];
  const requestBody = { required: false, content: contentOf(schemas.DecisionRequest) };
  const responses = responsesOf(schemas.ApprovalView);
  return { post: { operationId, summary, tags: ["admin"], parameters, requestBody, responses } };
}

function get(operationId: string, summary: string, query: z.ZodObject, response: Answer): object {
  const { properties = {}, required = [] } = z.toJSONSchema(query, { io: "input" });
  const parameters = Object.entries(properties).map(([name, schema]) => ({
    name,
    in: "query",
    required: required.includes(name),
    schema,
  }));
  return { get: { operationId, summary, tags: ["admin"], parameters, responses: responsesOf(response) } };
}

function responsesOf(success: Answer): object {
  const content = Array.isArray(success) ? Object.fromEntries(success.map((type) => [type, {}])) : contentOf(success);
  return {
    200: { description: "Done", content },
    default: { description: "Refused. This route needs the admin key.", content: contentOf(ErrorResponse) },
  };
}

function contentOf(type: z.ZodType): object {
  const { $schema: _, ...schema } = z.toJSONSchema(type, { io: "input" });
  return { "application/json": { schema } };
}

/** The bodies are the providers' own, and their documents describe them. */
function operationOf({ method, path, family, form }: ModelRoute): object {
  return {
    summary: `Passed on to the ${family ?? "client's"} provider${form ? ", with the prompt note" : ""}`,
    description: "Also served without /v1.",
    tags: ["models"],
    security: [{ key: [] }, { apiKey: [] }],
    ...(path.endsWith("*") && { parameters: [inPath("model")] }),
    ...(method === "POST" && { requestBody: ANY_OBJECT }),
    responses: {
      200: { description: "The provider's answer or stream." },
      default: { description: "The provider's error, or the gateway's refusal in the same shape." },
    },
  };
}

const MODEL_PATHS: Readonly<Record<string, object>> = Object.fromEntries(
  MODEL_ROUTES.map((route) => [
    `/v1${route.path.replace("*", "{model}")}`,
    { [route.method.toLowerCase()]: operationOf(route) },
  ]),
);

const probe = (summary: string): object => ({
  get: { summary, security: [], responses: { 200: { description: "Yes." }, 503: { description: "No." } } },
});

/** The messages are JSON-RPC, and the MCP specification describes them. */
function mcpEndpoint(summary: string, parameters: object[] = []): object {
  const session = { name: "Mcp-Session-Id", in: "header", required: true, schema: { type: "string" } };
  const operation = (what: string, answer: string): object => ({
    summary: what,
    tags: ["mcp"],
    responses: { 200: { description: answer }, default: { description: "Another status of Streamable HTTP." } },
  });
  return {
    parameters,
    post: {
      ...operation(summary, "A JSON-RPC response, or an event stream that ends with one."),
      requestBody: ANY_OBJECT,
    },
    get: { ...operation("Listen to a session of an older revision", "An event stream."), parameters: [session] },
    delete: { ...operation("End a session of an older revision", "Ended."), parameters: [session] },
  };
}

export const OPENAPI = {
  openapi: "3.1.0",
  info: { title: "Toolrack gateway", version: VERSION },
  security: [{ key: [] }],
  paths: {
    "/healthz": probe("Whether the process is alive"),
    "/readyz": probe("Whether it can take requests"),
    "/metrics": {
      get: {
        summary: "Metrics, for the admin key or a metrics key",
        responses: { 200: { description: "Prometheus text." } },
      },
    },
    ...REST_PATHS,
    "/mcp": mcpEndpoint("MCP, with the key's tools as server__tool"),
    "/mcp/{server}": mcpEndpoint("MCP, with one server's names unchanged", [inPath("server")]),
    ...MODEL_PATHS,
    ...ADMIN_PATHS,
    ...OPERATOR_PATHS,
  },
  components: {
    securitySchemes: {
      key: { type: "http", scheme: "bearer" },
      apiKey: { type: "apiKey", in: "header", name: "x-api-key" },
    },
    schemas: REST_SCHEMAS,
  },
};
