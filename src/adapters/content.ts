import type { ToolResult } from "../call/call.ts";
import { stringifyJson } from "../json/value.ts";

/** What OpenAI and Anthropic take. An image of another type would fail the whole model request. */
export const IMAGE_TYPES = ["image/png", "image/jpeg", "image/gif", "image/webp"] as const;
/** Gemini takes no GIF, so these are also the types that every provider takes. */
export const GEMINI_IMAGE_TYPES = IMAGE_TYPES.filter((type) => type !== "image/gif");

export type ImageType = (typeof IMAGE_TYPES)[number];

export interface TextPart {
  readonly type: "text";
  readonly text: string;
}

export interface ImagePart {
  readonly type: "image";
  readonly mimeType: ImageType;
  /** Base64. */
  readonly data: string;
}

export type Part = TextPart | ImagePart;
type Block = ToolResult["content"][number];

/** A result as text and images alone. There is at least one part, and no text is blank, which Anthropic refuses. */
export function partsOf(result: ToolResult, imageTypes: readonly ImageType[] = IMAGE_TYPES): Part[] {
  const blocks = result.content.map(wellFormed).filter((block) => block.type !== "text" || block.text.trim() !== "");
  const parts = blocks.map((block) => partOf(block, imageTypes));
  // A server that sends both repeats the structured content in its text.
  if (result.structuredContent !== undefined && !blocks.some(({ type }) => type === "text")) {
    parts.unshift(says(stringifyJson(result.structuredContent)));
  }
  return parts.length > 0 ? parts : [says(result.isError ? "The tool failed and gave no reason." : "(no output)")];
}

/** For an API that has no flag for a failed call. */
export function partsWithError(result: ToolResult): Part[] {
  const parts = partsOf(result);
  if (!result.isError) return parts;
  const [first, ...rest] = parts;
  return first?.type === "text" ? [says(`Error: ${first.text}`), ...rest] : [says("Error:"), ...parts];
}

export function textOf(parts: readonly Part[]): string {
  return parts.flatMap((part) => (part.type === "text" ? [part.text] : [])).join("\n");
}

export function imagesOf(parts: readonly Part[]): ImagePart[] {
  return parts.filter((part) => part.type === "image");
}

/** For a tool message that holds text alone: it points at the images, which follow under the tool's name. */
export function splitImages(name: string, parts: readonly Part[]): { text: string; following: Part[] } {
  const images = imagesOf(parts);
  const text = textOf(parts.map((part) => (part.type === "text" ? part : says("[image: shown below]"))));
  return { text, following: images.length === 0 ? [] : [says(`Output of the tool ${name}:`), ...images] };
}

export function dataUrlOf({ mimeType, data }: ImagePart): string {
  return `data:${mimeType};base64,${data}`;
}

/** Results are passed on unchecked, and a malformed block must not end the model's loop. */
function wellFormed(block: Block): Block {
  const { text, data, blob, uri, mimeType = "" } = Object(Object(block).resource ?? block);
  const payload = { text, image: data, audio: data, resource_link: uri, resource: text ?? blob }[
    Object(block).type as Block["type"]
  ];
  return typeof payload === "string" && typeof mimeType === "string" ? block : says(stringifyJson(block));
}

function partOf(block: Block, imageTypes: readonly ImageType[]): Part {
  const binary = (label: string, data: string, given = "unknown type"): Part => {
    const mimeType = imageTypes.find((type) => type === given.toLowerCase().replace("/jpg", "/jpeg"));
    if (mimeType && data !== "") return { type: "image", mimeType, data };
    return says(`[${label} (${given}, ${Buffer.byteLength(data, "base64")} bytes) cannot be shown to this model]`);
  };
  switch (block.type) {
    case "text":
      return says(block.text);
    case "image":
    case "audio":
      return binary(block.type, block.data, block.mimeType);
    case "resource_link":
      return says(`[link to ${block.name}: ${block.uri}] ${block.description ?? ""}`.trimEnd());
    case "resource": {
      const { resource } = block;
      if ("text" in resource) return says(`[${resource.uri}]\n${resource.text}`);
      return binary(resource.uri, resource.blob, resource.mimeType);
    }
    default:
      return says(stringifyJson(block));
  }
}

function says(text: string): TextPart {
  return { type: "text", text };
}
