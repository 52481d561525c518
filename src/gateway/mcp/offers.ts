/** Resources, prompts and completion: what servers offer besides tools. */

import { ProtocolError, ProtocolErrorCode, UriTemplate } from "@modelcontextprotocol/server";
import { exposedName, prefixOf } from "../../catalog/exposed-name.ts";
import { ToolrackError } from "../../errors/index.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import { list, PATIENCE_SECONDS } from "../../rack/lookup.ts";
import type { DoorOptions } from "../../rack/pipeline.ts";
import { LONGEST_NAME_QUOTED, reachableServers } from "../../rack/reach.ts";
import { relay, requireOffer, type Sending, serversOffering } from "../../rack/relay.ts";
import { readPages } from "../../upstream/pages.ts";
import type { Door } from "./door.ts";
import { requireText } from "./errors.ts";

export const PROMPTS = { method: "prompts/list", field: "prompts", capability: "prompts" } as const;
export const RESOURCES = { method: "resources/list", field: "resources", capability: "resources" } as const;
export const TEMPLATES = {
  method: "resources/templates/list",
  field: "resourceTemplates",
  capability: "resources",
} as const;

type Kind = typeof PROMPTS | typeof RESOURCES | typeof TEMPLATES;

/** At `/mcp`, a server that fails or is slow is left out, so that it cannot take the others' with it. */
export async function listOffers(door: Door, kind: Kind, options: DoorOptions): Promise<JsonObject> {
  if (door.server !== undefined) return { [kind.field]: await itemsOf(door, door.server, kind, options) };
  const lists = (await serversWith(door, kind)).map(async (server) => {
    const items = await itemsOf(door, server, kind, { ...options, atMostSeconds: PATIENCE_SECONDS }).catch((error) => {
      if (error?.code === "rate_limited") throw error;
      return [];
    });
    return kind === PROMPTS ? items.map((item) => ({ ...item, name: exposedName(server, String(item.name)) })) : items;
  });
  return { [kind.field]: (await Promise.all(lists)).flat() };
}

export async function getPrompt(door: Door, params: JsonObject, options: DoorOptions): Promise<JsonObject> {
  const { server, name } = await findPrompt(door, requireText(params.name, "name"), options);
  const request = {
    server,
    kind: "prompts",
    method: "prompts/get",
    params: { name, arguments: params.arguments },
  } as const;
  return relay(door.fleet, door.access, request, options);
}

export async function readResource(door: Door, params: JsonObject, options: DoorOptions): Promise<JsonObject> {
  const uri = requireText(params.uri, "uri");
  const server = await findResource(door, uri, options);
  return relay(
    door.fleet,
    door.access,
    { server, kind: "resources", method: "resources/read", params: { uri } },
    options,
  );
}

export async function complete(
  door: Door,
  { ref, argument, context }: JsonObject,
  options: DoorOptions,
): Promise<JsonObject> {
  if (!isObject(ref)) throw new ToolrackError("usage", 'The request needs "ref", as an object.');
  const { server, ...renamed } =
    ref.type === "ref/prompt"
      ? await findPrompt(door, requireText(ref.name, "ref.name"), options)
      : { server: await findResource(door, requireText(ref.uri, "ref.uri"), options) };
  const params = { ref: { ...ref, ...renamed }, argument, context };
  const kind = ref.type === "ref/prompt" ? "prompts" : "resources";
  const hasNone =
    requireOffer(door.fleet, door.access.caller(), server, kind).profile?.capabilities.completions === undefined;
  return relay(door.fleet, door.access, { server, kind, method: "completion/complete", params }, options).catch(
    (error) => {
      // `/mcp` offers completion for all its servers, and some have none.
      if (hasNone && error?.rpc?.code === ProtocolErrorCode.MethodNotFound) return { completion: { values: [] } };
      throw error;
    },
  );
}

/** The server that has a URI: the only one with resources, or else the one that lists it or a template for it. */
export async function findResource(door: Door, uri: string, options: DoorOptions): Promise<string> {
  if (door.server !== undefined) return door.server;
  const servers = await serversWith(door, RESOURCES);
  const closed = reachableServers(door.fleet, door.access.caller()).find(
    ({ profile }) => profile?.capabilities.resources,
  );
  // Its refusal says why, and is recorded.
  if (servers.length === 0 && closed) return closed.config.name;
  const having = async (kind: Kind, fits: (item: JsonObject) => boolean): Promise<string[]> => {
    const lists = await Promise.all(servers.map((server) => lookUp(door, server, kind, options).catch(() => [])));
    return servers.filter((_, index) => lists[index]?.some(fits));
  };
  let found = servers.length === 1 ? servers : await having(RESOURCES, (resource) => resource.uri === uri);
  if (found.length === 0) found = await having(TEMPLATES, ({ uriTemplate }) => fitsTemplate(uri, String(uriTemplate)));
  const [server, rival] = found;
  if (server !== undefined && rival === undefined) return server;
  const quoted = uri.slice(0, LONGEST_NAME_QUOTED);
  const [code, message] =
    server === undefined
      ? [
          "not_found",
          `No server that is open to this caller lists the resource ${quoted}. Ask its server at /mcp/SERVER.`,
        ]
      : [
          "conflict",
          `Several servers have ${quoted}. Ask at one of: ${found.map((name) => `/mcp/${name}`).join(", ")}.`,
        ];
  throw new ProtocolError(ProtocolErrorCode.InvalidParams, message, { code, uri });
}

async function findPrompt(door: Door, wanted: string, options: DoorOptions): Promise<{ server: string; name: string }> {
  if (door.server !== undefined) return { server: door.server, name: wanted };
  const server = door.fleet.prefixes.get(prefixOf(wanted));
  const isOpen = (await serversWith(door, PROMPTS)).includes(server ?? "");
  const [instance] = reachableServers(door.fleet, door.access.caller(), server ?? "");
  if (server !== undefined && instance?.profile?.capabilities.prompts) {
    // Its refusal says why, and is recorded.
    if (!isOpen) return { server, name: wanted };
    const names = (await lookUp(door, server, PROMPTS, options)).map(({ name }) => String(name));
    const name = names.find((own) => exposedName(server, own) === wanted);
    if (name !== undefined) return { server, name };
  }
  throw new ToolrackError(
    "not_found",
    `${wanted.slice(0, LONGEST_NAME_QUOTED)} is not a prompt. prompts/list names them.`,
  );
}

async function serversWith({ fleet, access }: Door, { capability }: Kind): Promise<string[]> {
  await list(fleet, access, { patienceSeconds: PATIENCE_SECONDS });
  return serversOffering(fleet, access.caller(), capability)
    .filter(({ profile }) => profile?.capabilities[capability])
    .map(({ config }) => config.name);
}

/** A step of another request, which is the one that is counted and recorded. */
function lookUp(door: Door, server: string, kind: Kind, { signal }: DoorOptions): Promise<JsonObject[]> {
  const access = { ...door.access, admit: undefined, record: undefined };
  return itemsOf({ ...door, access }, server, kind, { signal, atMostSeconds: PATIENCE_SECONDS });
}

async function itemsOf(
  { fleet, access }: Door,
  server: string,
  kind: Kind,
  { signal, atMostSeconds }: DoorOptions,
): Promise<JsonObject[]> {
  const read: Sending = async ({ connection }, { timeoutSeconds }) => ({
    items: connection?.capabilities[kind.capability]
      ? await readPages(connection, kind, { signal, timeoutSeconds }, fleet.log)
      : [],
  });
  const { items } = await relay(
    fleet,
    access,
    { server, kind: kind.capability, method: kind.method, params: {} },
    { signal, atMostSeconds },
    read,
  );
  return (items as unknown[]).filter(isObject);
}

function fitsTemplate(uri: string, template: string): boolean {
  try {
    return uri === template || new UriTemplate(template).match(uri) !== null;
  } catch {
    return false;
  }
}
