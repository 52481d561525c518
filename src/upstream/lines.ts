import type { JSONRPCErrorResponse } from "@modelcontextprotocol/client";
import { CROWDED, isCrowded } from "../json/crowded.ts";
import { Room } from "./room.ts";

const MOST_MIB_ARRIVING = 256;
/** For the messages of all servers that have begun and not ended. Smaller ones than `UNCOUNTED_BYTES` take no part. */
export const arriving = new Room(MOST_MIB_ARRIVING * 2 ** 20);
export const UNCOUNTED_BYTES = 128 * 1024;

const NEWLINE = 0x0a;
export const EDGE_BYTES = 256;

/** What is left of a line over the limit: enough of each end to tell whose answer it was. */
export interface LongLine {
  readonly head: string;
  readonly tail: string;
  readonly bytes: number;
}

export function edgesOf(line: string | LongLine): Pick<LongLine, "head" | "tail"> {
  return typeof line === "string" ? { head: line.slice(0, EDGE_BYTES), tail: line.slice(-EDGE_BYTES) } : line;
}

/** Splits bytes into lines in bounded memory, which `node:readline` cannot. Only whole lines are decoded. */
export class LineSplitter {
  readonly #maxBytes: number;
  readonly #onLine: (line: string | LongLine) => void;
  #parts: Buffer[] = [];
  #bytes = 0;
  #head: string | undefined;

  constructor(maxBytes: number, onLine: (line: string | LongLine) => void) {
    this.#maxBytes = maxBytes;
    this.#onLine = onLine;
  }

  write(chunk: Buffer): void {
    let start = 0;
    for (let end = chunk.indexOf(NEWLINE); end !== -1; end = chunk.indexOf(NEWLINE, start)) {
      if (this.#bytes === 0 && end - start <= this.#maxBytes) this.#onLine(chunk.toString("utf8", start, end));
      else {
        this.#keep(chunk.subarray(start, end));
        this.flush();
      }
      start = end + 1;
    }
    if (start < chunk.length) this.#keep(chunk.subarray(start));
  }

  get unfinishedBytes(): number {
    return this.#bytes;
  }

  /** Hands over the unfinished line, if there is one. */
  flush(): void {
    if (this.#bytes === 0) return;
    const [text, head, bytes] = [Buffer.concat(this.#parts).toString(), this.#head, this.#bytes];
    this.discard();
    this.#onLine(head === undefined ? text : { head, tail: text, bytes });
  }

  discard(): void {
    arriving.leave(this.#keepEdges);
    [this.#parts, this.#head, this.#bytes] = [[], undefined, 0];
  }

  #keep(part: Buffer): void {
    this.#parts.push(part);
    this.#bytes += part.length;
    if (this.#head !== undefined || this.#bytes > this.#maxBytes) this.#keepEdges();
    else if (this.#bytes > UNCOUNTED_BYTES) arriving.occupy(this.#keepEdges, this.#bytes);
  }

  readonly #keepEdges = (): void => {
    arriving.leave(this.#keepEdges);
    const kept = Buffer.concat(this.#parts);
    this.#head ??= kept.toString("utf8", 0, EDGE_BYTES);
    this.#parts = [Buffer.from(kept.subarray(-EDGE_BYTES))];
  };
}

export const MAX_MESSAGE_BYTES = 64 * 1024 * 1024;
/** Well under the depth at which printing a value overflows the stack. */
export const MAX_MESSAGE_DEPTH = 500;
export const OVERSIZE = `the answer is over the limit of ${MAX_MESSAGE_BYTES / 1024 / 1024} MiB`;
export const CONGESTED = `the answer was the largest of those arriving at once, which together were over the limit of ${MOST_MIB_ARRIVING} MiB`;
export const OVERCROWDED = `the answer ${CROWDED}`;

// A response has three members, so its id stands either before the payload or after it.
const VERSION = String.raw`"jsonrpc"\s*:\s*"2\.0"`;
const OPENING = new RegExp(
  String.raw`\{\s*(?:${VERSION}\s*,\s*)?(?:"id"\s*:\s*(\d+)\s*,\s*)?(?:${VERSION}\s*,\s*)?"(?:result|error)"`,
);
const CLOSING = new RegExp(String.raw`"id"\s*:\s*(\d+)\s*(?:,\s*${VERSION}\s*)?\}\s*$`);

export function isParseable(line: string | LongLine): line is string {
  return typeof line === "string" && !isCrowded(line);
}

/** Stands in for a response that is not parseable, so that its call alone fails and the connection lives. */
export function refusalFor(line: string | LongLine): JSONRPCErrorResponse | undefined {
  const { head, tail } = edgesOf(line);
  const message = typeof line === "string" ? OVERCROWDED : line.bytes > MAX_MESSAGE_BYTES ? OVERSIZE : CONGESTED;
  const opening = OPENING.exec(head);
  if (opening?.index !== head.indexOf("{")) return undefined;
  const id = opening[1] ?? CLOSING.exec(tail)?.[1];
  return id === undefined ? undefined : { jsonrpc: "2.0", id: Number(id), error: { code: -32603, message } };
}
