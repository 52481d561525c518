/** Reads a server's paged lists, and bounds the memory that they take while they arrive and afterwards. */

import { asServed, type ToolDefinition, unmended } from "../catalog/definition.ts";
import { LIST_ENTRIES } from "../catalog/mend/results.ts";
import { asList } from "../catalog/mend/values.ts";
import { ToolrackError } from "../errors/index.ts";
import type { Logger } from "../log/logger.ts";
import type { Connection } from "./connection.ts";
import type { RequestOptions } from "./requests.ts";
import { Room } from "./room.ts";

const MIB = 2 ** 20;
const MAX_PAGES = 1000;
/** For one list, and for the different tool lists of one server's instances together. */
const MOST_MIB_FOR_SERVER = 48;
const MOST_MIB_ARRIVING = 64;
const MOST_MIB_KEPT = 96;
/** Lists of at most 1 MiB have this much more, so that large ones cannot shut ordinary servers out. */
const RESERVE_MIB = 32;
const BYTES_PER_VALUE = 32;

const arriving = new Room(MOST_MIB_ARRIVING * MIB);

/** Roughly the memory that a parsed value takes. Without recursion, since its depth is the sender's choice. */
function weightOf(value: unknown): number {
  let bytes = 0;
  const open: object[] = [[value]];
  const weigh = (member: unknown): void => {
    bytes += BYTES_PER_VALUE + (typeof member === "string" ? member.length : 0);
    if (typeof member === "object" && member !== null) open.push(member);
  };
  for (let holder = open.pop(); holder; holder = open.pop()) {
    if (Array.isArray(holder)) for (const item of holder) weigh(item);
    else {
      for (const name in holder) {
        bytes += name.length;
        weigh((holder as Record<string, unknown>)[name]);
      }
    }
  }
  return bytes;
}

/** Every item of a paged list. `field` is the member of each page that holds them. */
export async function readPages(
  connection: Connection,
  { method, field }: { method: string; field: string },
  options: RequestOptions,
  log: Logger,
  onLifetime?: (ttlMs: number) => void,
): Promise<unknown[]> {
  const pages: unknown[][] = [];
  const seen = new Set<string>();
  let bytes = 0;
  let excess: string | undefined;
  const evict = (): void => {
    excess = `is the largest of the lists that are arriving, which together are over the limit of ${MOST_MIB_ARRIVING} MiB`;
    pages.length = 0;
    seen.clear();
  };
  /** Apart from the loop, whose variables would keep a page alive while the next is awaited. */
  const take = (page: Record<string, unknown>): string | undefined => {
    // Go writes null for an empty list.
    if (typeof page[field] !== "object")
      throw new ToolrackError("server_error", `its answer to ${method} has no "${field}" list`);
    pages.push(asList(page[field]));
    if (typeof page.ttlMs === "number") onLifetime?.(page.ttlMs);
    bytes += weightOf(page);
    if (bytes > MOST_MIB_FOR_SERVER * MIB) excess = `is over the limit of ${MOST_MIB_FOR_SERVER} MiB`;
    if (excess === undefined) arriving.occupy(evict, bytes);
    if (excess !== undefined) throw new ToolrackError("too_large", `its answer to ${method} ${excess}`);
    return typeof page.nextCursor === "string" ? page.nextCursor : undefined;
  };
  try {
    let cursor = await connection.request(method, {}, options).then(take);
    for (; cursor !== undefined; cursor = await connection.request(method, { cursor }, options).then(take)) {
      if (seen.has(cursor) || pages.length === MAX_PAGES) {
        log.warn({ method, pages: pages.length }, "the list repeats a cursor or never ends; keeping what was read");
        break;
      }
      seen.add(cursor);
    }
    return mended(pages.flat(), field, log);
  } finally {
    arriving.leave(evict);
  }
}

/** Tools are mended later, in turns. */
function mended(items: unknown[], field: string, log: Logger): unknown[] {
  const mend = LIST_ENTRIES[field];
  if (!mend) return items;
  const usable = items.map(mend).filter((item) => item !== undefined);
  const entries = items.length - usable.length;
  if (entries > 0) log.warn({ list: field, entries }, "leaving out entries that have no name or address");
  return usable;
}

type Tools = readonly ToolDefinition[];

/** As they were sent, served and shown, since another config may hide other secrets. */
export function areSameTools(some: Tools, others: Tools): boolean {
  const spelled = (tool: ToolDefinition): string =>
    JSON.stringify(asServed(tool) === tool ? unmended(tool) : [asServed(tool), unmended(tool)]);
  const isSame = (one: ToolDefinition, other: ToolDefinition | undefined): boolean =>
    one === other || (!!other && spelled(one) === spelled(other));
  return some.length === others.length && some.every((one, index) => isSame(one, others[index]));
}

interface Kept {
  readonly server: string;
  readonly bytes: number;
  holders: number;
}

/** For the whole process, as its heap is. Instances that have the same list count it once. */
const kept = new Map<Tools, Kept>();

/** One instance's share of the memory for tool lists. */
export class ListShare {
  readonly #server: string;
  #list: Tools | undefined;

  constructor(server: string) {
    this.#server = server;
  }

  /**
   * Takes the place of the earlier list. Throws, and keeps that one, where there is no room. Returns the list to use,
   * which is another instance's if that is equal.
   */
  keep(given: Tools): Tools {
    if (given === this.#list) return given;
    const bytes = kept.get(given)?.bytes ?? weightOf([...new Set([...given, ...given.map(unmended)])]);
    const isEqual = ([other, entry]: [Tools, Kept]): boolean =>
      entry.server === this.#server && entry.bytes === bytes && areSameTools(given, other);
    const list = kept.has(given) ? given : ([...kept].find(isEqual)?.[0] ?? given);
    const entry = kept.get(list) ?? (list.length > 0 ? this.#admit(bytes) : undefined);
    this.release();
    if (!entry) return list;
    entry.holders += 1;
    kept.set(list, entry);
    this.#list = list;
    return list;
  }

  release(): void {
    const entry = this.#list && kept.get(this.#list);
    if (this.#list && entry && --entry.holders === 0) kept.delete(this.#list);
    this.#list = undefined;
  }

  #admit(bytes: number): Kept {
    let [ofServer, ofAll] = [bytes, bytes];
    for (const [list, other] of kept) {
      if (list === this.#list && other.holders === 1) continue;
      ofAll += other.bytes;
      if (other.server === this.#server) ofServer += other.bytes;
    }
    const refuse = (whose: string, most: number): never => {
      throw new ToolrackError("too_large", `with its tools, those of ${whose} would be over the limit of ${most} MiB`);
    };
    const mostOfAll = MOST_MIB_KEPT + (bytes <= MIB ? RESERVE_MIB : 0);
    if (ofServer > MOST_MIB_FOR_SERVER * MIB) refuse("the server's instances", MOST_MIB_FOR_SERVER);
    if (ofAll > mostOfAll * MIB) refuse("all servers", mostOfAll);
    return { server: this.#server, bytes, holders: 0 };
  }
}
