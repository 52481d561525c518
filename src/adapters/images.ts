/** One image that a provider refuses fails the request, and every later one of the conversation. */

import type { ImageMeta } from "image-meta";
import { unlessThrown } from "../errors/index.ts";
import type { Provider } from "./schema/providers.ts";

export type ImageType = "image/png" | "image/jpeg" | "image/gif" | "image/webp";

interface Format {
  readonly mimeType: ImageType;
  /** A header tells nothing of a file that was cut short. */
  isWhole(bytes: Buffer): boolean;
}

const FORMATS: Partial<Record<string, Format>> = {
  png: { mimeType: "image/png", isWhole: (bytes) => bytes.lastIndexOf("IEND") >= 0 },
  jpg: { mimeType: "image/jpeg", isWhole: (bytes) => bytes.lastIndexOf("ffd9", undefined, "hex") >= 0 },
  gif: { mimeType: "image/gif", isWhole: (bytes) => bytes.subarray(-16).includes(";") },
  webp: { mimeType: "image/webp", isWhole: (bytes) => bytes.length >= bytes.readUInt32LE(4) + 8 },
};

/** Gives the cause for which a provider refuses an image. */
type Limit = (image: ImageMeta & { readonly size: number }) => string | false;

const atMostBytes =
  (most: number): Limit =>
  ({ size }) =>
    size > most && `the limit is ${most} bytes`;

const ANTHROPIC: readonly Limit[] = [
  ({ width, height }) =>
    Math.max(width, height) > 8000 && `it has ${width} x ${height} pixels, and the limit is 8000 on each side`,
  // 5 MiB of base64, which is Bedrock's limit. The same adapter serves Anthropic's own API, which takes twice that.
  atMostBytes((5 * 2 ** 20 * 3) / 4),
];
const OPENAI: readonly Limit[] = [
  ({ type, animated }) => type === "gif" && animated === true && "it is an animated GIF",
  ({ width, height }) =>
    Math.ceil(width / 32) * Math.ceil(height / 32) > 30_000 &&
    `it has ${width} x ${height} pixels, and the limit is 30000 squares of 32 x 32`,
  atMostBytes(20_000_000),
];
const GEMINI: readonly Limit[] = [
  ({ type }) => type === "gif" && "it is a GIF, and not a PNG, JPEG or WebP",
  // Vertex AI's limit for a file that is sent inline.
  atMostBytes(7_000_000),
];
const LIMITS: Record<Provider, readonly Limit[]> = {
  openai: OPENAI,
  anthropic: ANTHROPIC,
  gemini: GEMINI,
  portable: [...ANTHROPIC, ...GEMINI, ...OPENAI],
};

async function headerOf(bytes: Buffer): Promise<ImageMeta | undefined> {
  const { imageMeta } = await import("image-meta");
  return unlessThrown(() => imageMeta(bytes));
}

/** Servers label images wrongly, and Anthropic refuses a label that the bytes contradict. */
export async function imageTypeOf(bytes: Buffer): Promise<ImageType | undefined> {
  return FORMATS[(await headerOf(bytes))?.type ?? ""]?.mimeType;
}

export async function checkImage(
  bytes: Buffer,
  provider: Provider,
): Promise<{ readonly mimeType: ImageType } | { readonly cause: string }> {
  if (bytes.length === 0) return { cause: "it is empty" };
  const header = await headerOf(bytes);
  const format = FORMATS[header?.type ?? ""];
  if (!header || !format) return { cause: "its data is not a PNG, JPEG, WebP or GIF" };
  if (header.height === 0 || !format.isWhole(bytes)) return { cause: "its data is damaged or cut short" };
  const cause = LIMITS[provider].map((limit) => limit({ ...header, size: bytes.length })).find(Boolean);
  return cause ? { cause } : { mimeType: format.mimeType };
}
