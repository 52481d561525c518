/** A server's instructions are pinned as one more of its entries, so that they are kept, merged and compared as tools are. */

import type { JsonObject } from "../json/value.ts";
import type { Redact } from "../log/redact.ts";
import { type LockedServers, type LockedTools, spell } from "./form.ts";

/** The entry's name, which no tool can have. A server that lacks the entry has no pin. */
export const INSTRUCTIONS = "";

/** Having none is pinned too, as the empty object, or a server could add some unnoticed. */
export function pinOf(instructions: string | undefined, redact: Redact): JsonObject {
  return instructions ? { $lines: redact(instructions).split("\n") } : {};
}

/** `texts` has more than one member where the instructions depend on the client's capabilities. */
export function withPin(tools: LockedTools, texts: readonly (string | undefined)[], redact: Redact): LockedTools {
  const pins = texts.map((text) => pinOf(text, redact)).map((pin) => [spell(pin), pin] as const);
  const sorted = [...new Map(pins)].sort(([a], [b]) => (a < b ? -1 : 1)).map(([, pin]) => pin);
  return new Map(tools).set(INSTRUCTIONS, sorted);
}

/** For a check: the instructions of a server that was locked without a pin are no difference. */
export function keptToPins(seen: LockedServers, locked: LockedServers): LockedServers {
  const isUnpinned = (server: string): boolean => locked.get(server)?.has(INSTRUCTIONS) === false;
  return new Map([...seen].map(([server, entries]) => [server, isUnpinned(server) ? withoutPin(entries) : entries]));
}

export function withoutPin(entries: LockedTools): LockedTools {
  return new Map([...entries].filter(([name]) => name !== INSTRUCTIONS));
}
