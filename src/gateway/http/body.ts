import { ToolrackError } from "../../errors/index.ts";
import { CROWDED, isCrowded } from "../../json/crowded.ts";
import { isObject, type JsonObject, nestsDeeperThan, parseJson } from "../../json/value.ts";
import { LIMITS } from "../admission.ts";
import type { RequestContext } from "../context.ts";

const utf8 = new TextDecoder("utf-8", { fatal: true });

export function bodyTooLarge(): ToolrackError {
  return new ToolrackError("too_large", `The request's body is over the limit of ${LIMITS.bodyBytes / 2 ** 20} MiB.`);
}

/** Listens for events, since iterating would destroy the socket on a refusal and take the answer with it. */
export function readBytes(c: RequestContext): Promise<Buffer> {
  const { incoming } = c.env;
  return new Promise((resolve, reject) => {
    const chunks: Buffer[] = [];
    let bytes = 0;
    const onGone = (): void => reject(new ToolrackError("aborted", "The client went away."));
    if (incoming.destroyed) return onGone();
    const onData = (chunk: Buffer): void => {
      try {
        bytes += chunk.length;
        if (bytes > LIMITS.bodyBytes) throw bodyTooLarge();
        c.get("share").hold(chunk.length);
        chunks.push(chunk);
      } catch (error) {
        incoming.off("data", onData);
        chunks.length = 0;
        reject(error);
      }
    };
    incoming
      .on("data", onData)
      .on("end", () => resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks)))
      .on("error", onGone);
  });
}

export function parseBody(bytes: Buffer): unknown {
  let value: unknown;
  try {
    const text = utf8.decode(bytes);
    if (isCrowded(text)) throw new ToolrackError("too_large", `The request's body ${CROWDED}.`);
    value = parseJson(text);
  } catch (error) {
    if (error instanceof ToolrackError) throw error;
    throw new ToolrackError("usage", "The request's body is not JSON in UTF-8.");
  }
  if (nestsDeeperThan(value, LIMITS.bodyDepth)) {
    throw new ToolrackError("too_large", `The request's body nests deeper than the limit of ${LIMITS.bodyDepth}.`);
  }
  return value;
}

export function parseObject(bytes: Buffer): JsonObject {
  const value = parseBody(bytes);
  if (!isObject(value)) throw new ToolrackError("usage", "The request's body must be a JSON object.");
  return value;
}

/** The CLI runs the admin routes in its own process, where there is no socket to read from. */
export async function adminBody(c: RequestContext): Promise<Buffer> {
  return c.env ? readBytes(c) : Buffer.from(await c.req.arrayBuffer());
}
