// The loops of docs/guides/adapters.md with the real clients. A test type-checks this file, so it uses no cast.
import Anthropic from "@anthropic-ai/sdk";
import { type Content, GoogleGenAI } from "@google/genai";
import OpenAI from "openai";
import { anthropicTools } from "../../src/adapters/anthropic.ts";
import { geminiTools } from "../../src/adapters/gemini.ts";
import { openaiResponsesTools, openaiTools } from "../../src/adapters/openai.ts";
import type { CallOptions, View } from "../../src/rack/types.ts";

type Loop = (view: View, origin: string, options?: CallOptions) => Promise<string | null | undefined>;

const model = "scripted";
const apiKey = "no-key";

const chat: Loop = async (view, origin, options) => {
  const client = new OpenAI({ apiKey, baseURL: `${origin}/v1` });
  const tools = await openaiTools(view);
  const messages: OpenAI.ChatCompletionMessageParam[] = [{ role: "user", content: "Go" }];
  for (;;) {
    const { choices } = await client.chat.completions.create({ model, messages, tools: tools.definitions });
    const replies = await tools.run(choices[0].message, options);
    if (replies.length === 0) return choices[0].message.content;
    messages.push(choices[0].message, ...replies);
  }
};

const responses: Loop = async (view, origin, options) => {
  const client = new OpenAI({ apiKey, baseURL: `${origin}/v1` });
  const tools = await openaiResponsesTools(view);
  let input: OpenAI.Responses.ResponseInput = [{ role: "user", content: "Go" }];
  let previous_response_id: string | undefined;
  for (;;) {
    const response = await client.responses.create({ model, input, previous_response_id, tools: tools.definitions });
    [input, previous_response_id] = [await tools.run(response, options), response.id];
    if (input.length === 0) return response.output_text;
  }
};

const anthropic: Loop = async (view, origin, options) => {
  const client = new Anthropic({ apiKey, baseURL: origin });
  const tools = await anthropicTools(view);
  const messages: Anthropic.MessageParam[] = [{ role: "user", content: "Go" }];
  for (;;) {
    const message = await client.messages.create({ model, max_tokens: 100, messages, tools: tools.definitions });
    const replies = await tools.run(message, options);
    if (replies.length === 0) return message.content.find((block) => block.type === "text")?.text;
    messages.push({ role: "assistant", content: message.content }, ...replies);
  }
};

const gemini: Loop = async (view, origin, options) => {
  const client = new GoogleGenAI({ apiKey, vertexai: false, httpOptions: { baseUrl: origin } });
  const tools = await geminiTools(view);
  const contents: Content[] = [{ role: "user", parts: [{ text: "Go" }] }];
  for (;;) {
    const answer = await client.models.generateContent({ model, contents, config: { tools: tools.definitions } });
    const replies = await tools.run(answer, options);
    if (replies.length === 0) return answer.text;
    contents.push(answer.candidates?.[0].content ?? {}, ...replies);
  }
};

export const LOOPS = { chat, responses, anthropic, gemini };
