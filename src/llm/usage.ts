/** How much a request may use, and how much its answer says that it did use. */

import { createParser } from "eventsource-parser";
import { applyEdits, type Node } from "jsonc-parser";
import { unlessThrown } from "../errors/index.ts";
import { isObject } from "../json/value.ts";
import { folded } from "./named-models.ts";
import type { ParsedBody } from "./prompts.ts";
import type { UsageFormat } from "./routes.ts";
import { items, member, setMember } from "./splice.ts";

/** For a request that sets no limit. No model of OpenAI or Anthropic writes more. */
const MOST_OUTPUT_TOKENS = 128_000;
/** A provider may ignore the limit of another API, so that one bounds nothing. */
const OUTPUT_LIMITS = {
  chat: ["max_tokens", "max_completion_tokens"],
  responses: ["max_output_tokens"],
  messages: ["max_tokens"],
};
/** With these, the provider reads text that the request does not contain. */
const OUTSIDE_INPUT =
  /"(previous_response_id|conversation|prompt|file_id|file_url|mcp_servers|web_search_options)"\s*:|"type"\s*:\s*"(url|item_reference|mcp|web_|file_search|code_)/;
/** The fields that decide how a request is counted. */
const DECISIVE = [
  "stream",
  "stream_options",
  "include_usage",
  "background",
  "n",
  "speed",
  ...Object.values(OUTPUT_LIMITS).flat(),
];

const isSet = (node: Node | undefined): boolean => node !== undefined && node.type !== "null" && node.value !== false;

/** Why the answer might not tell the request's cost. It completes "The request …". */
export function whyUncountable({ tree }: ParsedBody): string | undefined {
  for (const object of [tree, member(tree, "stream_options")]) {
    const names = object?.type === "object" ? (object.children ?? []).map(({ children }) => children?.[0]?.value) : [];
    const unclear = DECISIVE.find((field) => {
      const spellings = names.filter((name) => folded(name) === folded(field));
      return spellings.length > 1 || spellings.some((name) => name !== field);
    });
    if (unclear) return `repeats ${unclear} or spells it another way; give it once`;
  }
  if (isSet(member(tree, "background"))) return "runs in the background, which reports no usage; leave that field out";
  if (isSet(member(tree, "extra_body"))) return "has an extra_body; put its fields in the body itself";
  if (String(member(tree, "model")?.value).includes(",")) return "names several models at once; ask each by itself";
  const tools = [tree, ...items(member(tree, "input"))].flatMap((holder) => items(member(holder, "tools")));
  if (tools.some((tool) => member(tool, "type")?.value === "image_generation")) {
    return "has an image_generation tool, whose usage is not reported; leave it out";
  }
  return undefined;
}

/** A token is at least a byte. */
export function mostInputTokens({ text }: ParsedBody, bytes: number, contextWindow = 1_000_000): number {
  return OUTSIDE_INPUT.test(text) ? Math.max(bytes, contextWindow) : bytes;
}

export function mostOutputTokens({ tree }: ParsedBody, format: UsageFormat): number {
  if (format === "embeddings") return 0;
  const count = (field: string): number => Math.min(Math.max(Number(member(tree, field)?.value) || 0, 0), 2 ** 31);
  return (Math.max(...OUTPUT_LIMITS[format].map(count)) || MOST_OUTPUT_TOKENS) * Math.max(1, count("n"));
}

/** A chat's stream has no usage unless it is asked for. Nothing where there is no need to ask. */
export function askingForUsage({ text, tree }: ParsedBody, format: UsageFormat): Buffer | undefined {
  const options = member(tree, "stream_options");
  if (!tree || format !== "chat" || !isSet(member(tree, "stream"))) return undefined;
  if (member(options, "include_usage")?.value === true) return undefined;
  const edit =
    options?.type === "object"
      ? setMember(options, "include_usage", true)
      : setMember(tree, "stream_options", { include_usage: true });
  return Buffer.from(applyEdits(text, [edit]));
}

/** Reads the usage in an answer as it passes. */
export class UsageReader {
  /** In the provider's own shape. */
  usage: Record<string, unknown> = {};
  /** False while the counts are only those of a stream's opening. */
  isFinal = false;
  serviceTier: string | undefined;
  /** The calls of the provider's own tools that OpenAI bills by number, and leaves out of `usage`. */
  searches = { web_searches: 0, storage_searches: 0 };

  readonly #hidesUsage: boolean;
  readonly #largestBody: number;

  /** With `hidesUsage`, a stream is passed on as it would be had nobody asked for its usage. */
  constructor(hidesUsage: boolean, largestBody: number) {
    this.#hidesUsage = hidesUsage;
    this.#largestBody = largestBody;
  }

  async *readBody(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    const kept: Buffer[] = [];
    let bytes = 0;
    for await (const chunk of chunks) {
      bytes += chunk.length;
      if (bytes <= this.#largestBody) kept.push(chunk);
      yield chunk;
    }
    this.#take(Buffer.concat(kept).toString());
  }

  async *readEvents(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    const decoder = new TextDecoder();
    let shown = "";
    const parser = createParser({
      onEvent: ({ event, id, data }) => {
        const message = data.includes('"usage"') ? this.#take(data) : undefined;
        if (!this.#hidesUsage) return;
        const { usage, ...rest } = message ?? {};
        if (usage && !(Array.isArray(rest.choices) && rest.choices.length > 0) && !rest.error) return;
        const lines = (usage === undefined ? data : JSON.stringify(rest)).replaceAll("\n", "\ndata: ");
        shown += `${event ? `event: ${event}\n` : ""}${id ? `id: ${id}\n` : ""}data: ${lines}\n\n`;
      },
      onComment: (comment) => {
        if (this.#hidesUsage) shown += `: ${comment}\n\n`;
      },
    });
    for await (const chunk of chunks) {
      parser.feed(decoder.decode(chunk, { stream: true }));
      if (!this.#hidesUsage) yield chunk;
      else if (shown) yield Buffer.from(shown);
      shown = "";
    }
    // The last event may lack its blank line.
    parser.feed("\n\n");
    if (shown) yield Buffer.from(shown);
  }

  #take(json: string): Record<string, unknown> | undefined {
    const message: unknown = unlessThrown(() => JSON.parse(json));
    if (!isObject(message)) return undefined;
    const answer = [message.response, message.message].find(isObject) ?? message;
    if (typeof answer.service_tier === "string") this.serviceTier = answer.service_tier;
    if (!isObject(answer.usage)) return message;
    // Anthropic's later counts are totals, and are null or absent where they have not changed.
    const counts = Object.entries(answer.usage).filter(([, count]) => count !== null);
    this.usage = { ...this.usage, ...Object.fromEntries(counts) };
    this.isFinal = message.type !== "message_start";
    const output: unknown[] = Array.isArray(answer.output) ? answer.output : [];
    const calls = (type: string): number => output.filter((item) => isObject(item) && item.type === type).length;
    this.searches = { web_searches: calls("web_search_call"), storage_searches: calls("file_search_call") };
    return message;
  }
}
