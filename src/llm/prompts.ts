/** Where each API keeps its system prompt, and how the note joins it. */

import { isUtf8 } from "node:buffer";
import { applyEdits, type Edit, type Node } from "jsonc-parser";
import { unlessThrown } from "../errors/index.ts";
import { weightOf } from "../json/crowded.ts";
import { appendParagraph, insertItem, items, member, setMember } from "./splice.ts";
import { treeOf } from "./tree.ts";

/** A tree takes some hundred bytes for each value, so a body of tiny values could fill the memory. */
const MOST_VALUES = 250_000;

/** The command that OSS-CRS's agents have. */
export const LIBCRS = "libCRS mcp";

export interface PromptForm {
  /** Each is a string or a list of blocks. */
  prompts(body: Node): (Node | undefined)[];
  /** Nothing for a shape that the API does not document. */
  append(body: Node, note: string): Edit | undefined;
}

export const CHAT: PromptForm = {
  prompts: (body) => systemContents(member(body, "messages")),
  append(body, note) {
    const list = member(body, "messages");
    if (list?.type !== "array") return undefined;
    const messages = items(list);
    const firstTurn = messages.findIndex((message) => !isSystem(message));
    const opening = firstTurn === -1 ? messages : messages.slice(0, firstTurn);
    const last = opening.at(-1);
    // LiteLLM reads a cache marker on a whole message, whose content must then stay as it is.
    if (last && !member(last, "cache_control")) return appendToMember(last, "content", note);
    return insertItem(list, opening.length, { role: member(last, "role")?.value ?? "system", content: note });
  },
};

export const RESPONSES: PromptForm = {
  prompts: (body) => [member(body, "instructions"), ...systemContents(member(body, "input"))],
  append: (body, note) =>
    member(body, "instructions")?.type === "array" ? undefined : appendToMember(body, "instructions", note),
};

export const MESSAGES: PromptForm = {
  prompts: (body) => [member(body, "system")],
  append: (body, note) => appendToMember(body, "system", note),
};

export interface ParsedBody {
  readonly text: string;
  readonly tree: Node | undefined;
}

export function parseModelRequest(bytes: Buffer): ParsedBody {
  if (!isUtf8(bytes)) return { text: "", tree: undefined };
  const text = bytes.toString();
  return { text, tree: weightOf(text, MOST_VALUES) > MOST_VALUES ? undefined : strictTree(text) };
}

/** The body with the note spliced in and no other byte changed. What cannot take it is the provider's to judge. */
export function withNote(bytes: Buffer, form: PromptForm, cli: string, parsed = parseModelRequest(bytes)): Buffer {
  const { text, tree: body } = parsed;
  if (body?.type !== "object") return bytes;
  if (form.prompts(body).some((prompt) => mentionsCli(textOf(prompt), cli))) return bytes;
  const edit = form.append(body, noteFor(cli));
  return edit ? Buffer.from(applyEdits(text, [edit])) : bytes;
}

function strictTree(text: string): Node | undefined {
  return unlessThrown(() => JSON.parse(text)) === undefined ? undefined : treeOf(text);
}

function appendToMember(parent: Node, name: string, note: string): Edit | undefined {
  const prompt = member(parent, name);
  if (!prompt || prompt.type === "null") return setMember(parent, name, note);
  if (prompt.type === "string") return appendParagraph(prompt, note);
  // A block of its own, after any cache marker, leaves the cached prefix as it was.
  if (prompt.type === "array") return insertItem(prompt, items(prompt).length, { type: "text", text: note });
  return undefined;
}

function isSystem(message: Node): boolean {
  return ["system", "developer"].includes(member(message, "role")?.value);
}

function systemContents(messages: Node | undefined): (Node | undefined)[] {
  return items(messages)
    .filter(isSystem)
    .map((message) => member(message, "content"));
}

function textOf(prompt: Node | undefined): string {
  const strings = [prompt, ...items(prompt).map((block) => member(block, "text"))];
  return strings.flatMap((node) => (node?.type === "string" ? [node.value] : [])).join("\n");
}

/** The same for every key and request, so that it never spoils a provider's prompt cache. */
export function noteFor(cli: string): string {
  return [
    "You have further tools, which you use from the shell:",
    `- \`${cli} list\` lists them.`,
    `- \`${cli} describe TOOL\` shows a tool's arguments.`,
    `- \`${cli} call TOOL --args '{"name": "value"}'\` calls it and prints the result.`,
    "Describe a tool before you first call it.",
    // Nothing tells a gateway what an agent's image holds, and `toolrack mcp` takes the same words.
    ...(cli === LIBCRS ? [`If \`libCRS\` is not installed, write \`toolrack mcp\` in place of \`${LIBCRS}\`.`] : []),
  ].join("\n");
}

/** A system prompt with one of these already teaches the command, and gets no note. */
export function mentionsOf(cli: string): string[] {
  return ["toolrack list", LIBCRS, `${cli} list`];
}

function mentionsCli(prompt: string, cli: string): boolean {
  return mentionsOf(cli).some((phrase) => prompt.includes(phrase));
}
