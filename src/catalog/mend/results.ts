/** Mends what a server answers, so that a strict client reads it and no information is lost. */

import { isObject, type JsonObject, stringifyJson, withoutNulls } from "../../json/value.ts";
import {
  annotations,
  asList,
  flag,
  icons,
  listOf,
  type Mend,
  meta,
  numberWhere,
  objectOf,
  prose,
  role,
  text,
} from "./values.ts";

const DATA_URI = /^data:([^;,]{0,200})[^,]{0,200};base64,/;
/** How files of each type begin, in base64. */
const SIGNATURES: Readonly<Record<string, Record<string, string>>> = {
  image: { iVBOR: "image/png", "/9j/": "image/jpeg", R0lGOD: "image/gif", UklGR: "image/webp" },
  audio: { UklGR: "audio/wav", SUQz: "audio/mpeg", T2dnU: "audio/ogg" },
};

function isBase64(data: string): boolean {
  const padding = data.endsWith("==") ? 2 : Number(data.endsWith("="));
  const end = data.search(/[^A-Za-z0-9+/]/);
  return padding === 0 ? end === -1 && data.length % 4 !== 1 : end === data.length - padding && data.length % 4 === 0;
}

const base64: Mend<string> = (value) => {
  if (Array.isArray(value) && value.every(Number.isInteger)) return Buffer.from(value).toString("base64");
  if (typeof value !== "string") return undefined;
  if (isBase64(value)) return value;
  const data = value.replace(DATA_URI, "").replace(/\s/g, "").replaceAll("-", "+").replaceAll("_", "/");
  return isBase64(data) ? data : undefined;
};

const anyAsText: Mend<string> = (value) =>
  value === null || value === undefined ? undefined : (text(value) ?? stringifyJson(value));

const DESCRIBED = { title: prose, description: prose, icons, _meta: meta };
const LOCATED = { ...DESCRIBED, name: text, mimeType: text, annotations };

/** A resource needs a name, and its address will do. */
function namedBy(address: string, table: Record<string, Mend>): Mend<JsonObject> {
  const mend = objectOf({ ...table, [address]: text }, address);
  return (value) => {
    const item = mend(value);
    return item && item.name === undefined ? { ...item, name: item[address] } : item;
  };
}

const resource = namedBy("uri", { ...LOCATED, size: numberWhere() });
const argument = objectOf({ name: text, title: prose, description: prose, required: flag }, "name");
const promptArguments = listOf((value) => argument(typeof value === "string" ? { name: value } : value));

/** By the member of a page that holds them. */
export const LIST_ENTRIES: Readonly<Record<string, Mend<JsonObject>>> = {
  resources: resource,
  resourceTemplates: namedBy("uriTemplate", LOCATED),
  prompts: objectOf({ ...DESCRIBED, name: text, arguments: promptArguments }, "name"),
};

const contentsMembers = objectOf({ uri: text, mimeType: text, _meta: meta, text: anyAsText, blob: base64 });

function contentsOf(value: unknown, uri?: unknown): JsonObject | undefined {
  const sent = typeof value === "string" ? { text: value } : value;
  const contents = contentsMembers(sent);
  if (!contents || (contents.uri ?? uri) === undefined) return undefined;
  const located = contents.uri === undefined ? { ...contents, uri } : contents;
  if (located.text !== undefined || located.blob !== undefined) return located;
  // Go leaves out an empty text. Anything else that came is given as text.
  const { uri: _uri, mimeType, _meta, ...rest } = withoutNulls(sent as JsonObject);
  return { ...located, text: Object.keys(rest).length === 0 ? "" : (text(rest.blob) ?? stringifyJson(rest)) };
}

const BLOCK = { annotations, _meta: meta };
const textBlock = objectOf({ ...BLOCK, text: anyAsText }, "text");
const mediaMembers = objectOf({ ...BLOCK, data: base64, mimeType: text }, "data");

function mediaBlock(sent: JsonObject): JsonObject | undefined {
  const block = mediaMembers(sent);
  if (!block || block.mimeType) return block;
  const signatures = Object.entries(SIGNATURES[String(block.type)] ?? {});
  const mimeType =
    text(sent.mime_type) ||
    DATA_URI.exec(text(sent.data) ?? "")?.[1] ||
    signatures.find(([start]) => String(block.data).startsWith(start))?.[1];
  return { ...block, mimeType: mimeType ?? "application/octet-stream" };
}

const BLOCKS = new Map<unknown, (block: JsonObject) => JsonObject | undefined>([
  ["text", textBlock],
  ["image", mediaBlock],
  ["audio", mediaBlock],
  ["resource", objectOf({ ...BLOCK, resource: (value) => contentsOf(value) }, "resource")],
  ["resource_link", resource],
]);

/** A block that is of no known kind, or lacks what its kind needs, becomes a text that says the same. */
const block: Mend<JsonObject> = (sent) => {
  if (!isObject(sent)) return textBlock({ type: "text", text: sent });
  if (BLOCKS.has(sent.type)) return BLOCKS.get(sent.type)?.(sent) ?? asTextBlock(sent);
  // "Image", "image/png", or only a MIME type.
  const type = (text(sent.type) ?? text(sent.mimeType))?.toLowerCase().split("/")[0];
  return BLOCKS.get(type)?.({ ...sent, type }) ?? asTextBlock(sent);
};

function asTextBlock(sent: JsonObject): JsonObject | undefined {
  const { annotations, _meta, ...said } = withoutNulls(sent);
  const { type, mimeType, text = "", ...more } = said;
  const isOnlyText = Object.keys(more).length === 0 && (text !== "" || type === "text");
  return textBlock({
    type: "text",
    text: isOnlyText ? text : said,
    ...(annotations !== undefined && { annotations }),
    ...(_meta !== undefined && { _meta }),
  });
}

const blocks = listOf(block);

const resultMeta = objectOf({
  progressToken: (token) => (typeof token === "string" || Number.isSafeInteger(token) ? token : undefined),
  "io.modelcontextprotocol/related-task": objectOf({ taskId: text }, "taskId"),
});

const toolResult = objectOf({
  content: blocks,
  // Anything that is said here and does not mean "no" tells of an error.
  isError: (value) => flag(value) ?? (value === "" || asList(value).length === 0 ? undefined : true),
  _meta: resultMeta,
});

function isPlainText(one: unknown): boolean {
  const { type, text, annotations, _meta } = (one ?? {}) as JsonObject;
  return type === "text" && typeof text === "string" && annotations === undefined && _meta === undefined;
}

export function mendToolResult(sent: JsonObject, outputSchema: JsonObject | undefined): JsonObject {
  const { content, isError, _meta, structuredContent } = sent;
  const isPlain =
    Array.isArray(content) &&
    content.every(isPlainText) &&
    _meta === undefined &&
    (isError === undefined || typeof isError === "boolean");
  let result = isPlain ? sent : (toolResult(sent) as JsonObject);
  if (result.content === undefined) result = { ...result, content: [] };
  // The newest revision allows any value here, but only a schema can say that null is meant as one.
  if (structuredContent === null && (outputSchema === undefined || outputSchema.type === "object")) {
    const { structuredContent: _absent, ...rest } = result;
    return rest;
  }
  const isEmptyObject =
    outputSchema?.type === "object" && Array.isArray(structuredContent) && !structuredContent.length;
  return isEmptyObject ? { ...result, structuredContent: {} } : result;
}

/** A message holds one block, so a list of blocks becomes several messages. */
function messagesOf(sent: unknown): unknown[] {
  const message = isObject(sent) && "content" in sent ? sent : { content: sent };
  const speaker = role(message.role) ?? "user";
  return (blocks(message.content) ?? []).map((content) =>
    content === message.content && speaker === message.role ? message : { ...message, role: speaker, content },
  );
}

const resultMembers = objectOf({ description: prose, _meta: resultMeta });
const completion = objectOf({ values: listOf(text), total: numberWhere(Number.isSafeInteger), hasMore: flag });
const MOST_COMPLETIONS = 100;

function withList(result: JsonObject, field: string, items: unknown[]): JsonObject {
  const sent = result[field];
  const isSame = Array.isArray(sent) && sent.length === items.length && items.every((item, at) => item === sent[at]);
  return isSame ? result : { ...result, [field]: items };
}

/** The result of a request for a resource, a prompt or a completion. */
export function mendResult(method: string, params: JsonObject, sent: JsonObject): JsonObject {
  const result = resultMembers(sent) as JsonObject;
  switch (method) {
    case "resources/read":
      return withList(result, "contents", listOf((one) => contentsOf(one, params.uri))(result.contents) ?? []);
    case "prompts/get":
      return withList(result, "messages", asList(result.messages).flatMap(messagesOf));
    case "completion/complete": {
      const offered = completion(result.completion) ?? {};
      const values = asList(offered.values);
      const fitted = withList(offered, "values", values.slice(0, MOST_COMPLETIONS));
      if (fitted === result.completion) return result;
      return { ...result, completion: values.length > MOST_COMPLETIONS ? { ...fitted, hasMore: true } : fitted };
    }
    default:
      return result;
  }
}
