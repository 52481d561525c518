import type { ToolResult } from "../call/call.ts";
import { stringifyJson } from "../json/value.ts";
import { unsaidData } from "../outputs/structured.ts";
import { checkImage, type ImageType } from "./images.ts";
import type { Provider } from "./schema/providers.ts";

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

/**
 * A result as text, and as the images that `provider` takes: none, if there is no provider. There is at least one
 * part, and no text is blank, which Anthropic refuses.
 */
export async function partsOf(result: ToolResult, provider?: Provider): Promise<Part[]> {
  const blocks = result.content.map(wellFormed).filter((block) => block.type !== "text" || block.text.trim() !== "");
  const parts = await Promise.all(blocks.map((block) => partOf(block, provider)));
  const data = unsaidData(result);
  if (data !== undefined) parts.push(says(stringifyJson(data)));
  return parts.length > 0 ? parts : [says(result.isError ? "The tool failed and gave no reason." : "(no output)")];
}

/** For an API that has no flag for a failed call. */
export function partsWithError({ parts, isError }: { parts: Part[]; isError: boolean }): Part[] {
  if (!isError) return parts;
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

async function partOf(block: Block, provider: Provider | undefined): Promise<Part> {
  const binary = async (label: string, data: string, given = "unknown type"): Promise<Part> => {
    const bytes = Buffer.from(data.replace(/^data:[^,]*,/, ""), "base64");
    const note = `${label} (${given}, ${bytes.length} bytes) cannot be shown to this model`;
    if (!provider || !(block.type === "image" || /^image\//i.test(given))) return says(`[${note}]`);
    const image = await checkImage(bytes, provider);
    if ("cause" in image)
      return says(
        `[${note}: ${image.cause}. The tool has run. To see an image, ask it for a smaller one or another format.]`,
      );
    // Providers refuse base64 with line breaks, with no padding or in the alphabet for URLs.
    return { type: "image", mimeType: image.mimeType, data: bytes.toString("base64") };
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
