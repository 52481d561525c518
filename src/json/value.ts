import { ExactInteger } from "./exact.ts";

export type JsonObject = Record<string, unknown>;

export function isObject(value: unknown): value is JsonObject {
  return typeof value === "object" && value !== null && !Array.isArray(value) && !(value instanceof ExactInteger);
}

/** Whether lists and objects nest more than `limit` deep. A value that contains itself does. */
export function nestsDeeperThan(value: unknown, limit: number): boolean {
  if (!Array.isArray(value) && !isObject(value)) return false;
  if (limit === 0) return true;
  for (const member of Array.isArray(value) ? value : Object.values(value)) {
    if (typeof member === "object" && nestsDeeperThan(member, limit - 1)) return true;
  }
  return false;
}

/** A copy with `change` applied to everything that is no list or plain object. `key` is the nearest member name. */
export function mapLeaves(value: unknown, change: (leaf: unknown, key: string) => unknown, key = ""): unknown {
  if (Array.isArray(value)) return value.map((item) => mapLeaves(item, change, key));
  if (!isObject(value) || typeof value.toJSON === "function") return change(value, key);
  // Spread first, so that a member named `__proto__` is assigned as a member.
  const copy = { ...value };
  for (const name of Object.keys(copy)) copy[name] = mapLeaves(copy[name], change, name);
  return copy;
}

/** For comparing values that differ only in the order of their members. Stored fingerprints depend on this order. */
export function withSortedKeys(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(withSortedKeys);
  if (!isObject(value)) return value;
  const keys = Object.keys(value).sort();
  return Object.fromEntries(keys.map((key) => [key, withSortedKeys(value[key])]));
}
