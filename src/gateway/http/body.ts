/** Reads and parses requests' bodies, within the sender's share of the memory and of the event loop. */

import { ToolrackError } from "../../errors/index.ts";
import { CROWDED, isCrowded, MOST_WEIGHT, weightOf } from "../../json/crowded.ts";
import { isObject, type JsonObject, nestsDeeperThan, parseJson } from "../../json/value.ts";
import { LIMITS } from "../admission.ts";
import type { RequestContext } from "../context.ts";

const utf8 = new TextDecoder("utf-8", { fatal: true });

/** A piece of a body is an object on the heap, however few bytes it brings. */
const LEAST_PIECE_BYTES = 1024;
/** Even at its densest, so small a body costs little more than its request does. */
const TRIFLING_BYTES = 2048;
/** From here on, parsing is known to be a long step. */
export const LONG_BYTES = 128 * 1024;
/** A call keeps its text as values, as the line for its server, and as it is printed for the audit. */
const HEAP_PER_BYTE = 3;
const HEAP_PER_WEIGHT = 64;

export function bodyTooLarge(): ToolrackError {
  return new ToolrackError("too_large", `The request's body is over the limit of ${LIMITS.bodyBytes / 2 ** 20} MiB.`);
}

const crowded = (): ToolrackError =>
  new ToolrackError("too_large", `The request's body ${CROWDED}. Send less at once.`);
const gone = (): ToolrackError => new ToolrackError("aborted", "The client went away.");

/**
 * `screen` throws for a sender who would be refused whatever the body says. A small body is read without it, so that
 * its refusal names the tool and has the protocol's own form.
 *
 * Listens for events, since iterating would destroy the socket on a refusal and take the answer with it.
 */
export function readBytes(c: RequestContext, screen?: () => void): Promise<Buffer> {
  const { incoming } = c.env;
  return new Promise((resolve, reject) => {
    let chunks: Buffer[] = [];
    let bytes = 0;
    let unscreened = screen;
    const screenAt = (size: number): void => {
      if (!(size > LIMITS.unscreenedBytes)) return;
      unscreened?.();
      unscreened = undefined;
    };
    const onGone = (): void => reject(gone());
    if (incoming.destroyed) return onGone();
    screenAt(Number(incoming.headers["content-length"]));
    const onData = (chunk: Buffer): void => {
      try {
        bytes += chunk.length;
        if (bytes > LIMITS.bodyBytes) throw bodyTooLarge();
        screenAt(bytes);
        c.get("share").hold(Math.max(chunk.length, LEAST_PIECE_BYTES));
        chunks.push(chunk);
      } catch (error) {
        incoming.off("data", onData);
        chunks = [];
        reject(error);
      }
    };
    const onEnd = (): void => {
      resolve(chunks.length === 1 ? (chunks[0] as Buffer) : Buffer.concat(chunks));
      chunks = [];
    };
    incoming.on("data", onData).on("end", onEnd).on("error", onGone);
  });
}

/** What the caller goes on to do with a large value, such as validating and sending it, is a step of its own, and counted too. */
export function parseInTurn(c: RequestContext, bytes: Buffer): unknown | Promise<unknown> {
  return bytes.length <= TRIFLING_BYTES ? parseBody(bytes) : parseLarge(c, bytes);
}

async function parseLarge(c: RequestContext, bytes: Buffer): Promise<unknown> {
  const share = c.get("share");
  c.set("bodyBytes", bytes.length);
  const isLong = bytes.length > LONG_BYTES;
  await takeTurn(c, isLong);
  // Every mark of JSON is ASCII, so the bytes need no decoding to be weighed.
  const weight = weightOf(bytes.toString("latin1"));
  if (weight > MOST_WEIGHT) throw crowded();
  await share.roomFor(bytes.length * HEAP_PER_BYTE + weight * HEAP_PER_WEIGHT);
  await takeTurn(c, isLong);
  const value = parseWeighed(bytes);
  if (isLong) await takeTurn(c, isLong);
  return value;
}

/** Waits until the key may use the event loop, and counts what follows against it. */
export async function takeTurn(c: RequestContext, isLong: boolean): Promise<void> {
  const { pace } = c.get("share");
  await (isLong ? pace.longTurn() : pace.turn());
  if (c.env.outgoing.closed) throw gone();
  pace.watch();
}

export function parseBody(bytes: Buffer): unknown {
  if (bytes.length > TRIFLING_BYTES && isCrowded(bytes.toString("latin1"))) throw crowded();
  return parseWeighed(bytes);
}

function parseWeighed(bytes: Buffer): unknown {
  let value: unknown;
  try {
    value = parseJson(utf8.decode(bytes));
  } catch {
    throw new ToolrackError("usage", "The request's body is not JSON in UTF-8.");
  }
  if (nestsDeeperThan(value, LIMITS.bodyDepth)) {
    throw new ToolrackError("too_large", `The request's body nests deeper than the limit of ${LIMITS.bodyDepth}.`);
  }
  return value;
}

export function requireObject(value: unknown): JsonObject {
  if (!isObject(value)) throw new ToolrackError("usage", "The request's body must be a JSON object.");
  return value;
}

export function parseObject(bytes: Buffer): JsonObject {
  return requireObject(parseBody(bytes));
}

/** The CLI runs the admin routes in its own process, where there is no socket to read from. */
export async function adminBody(c: RequestContext): Promise<Buffer> {
  return c.env ? readBytes(c) : Buffer.from(await c.req.arrayBuffer());
}
