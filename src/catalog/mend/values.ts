/**
 * Mends the small values that definitions and results share. Other languages' serialisers write null for what is
 * absent, `[]` for an empty object, and text for a number or a flag.
 */

import { ExactInteger, isObject, type JsonObject } from "../../json/value.ts";

/** Gives the very same value if it is valid, a mended copy if it is not, and nothing if it has no valid form. */
export type Mend<Value = unknown> = (value: unknown) => Value | undefined;

export const text: Mend<string> = (value) => {
  if (typeof value === "string") return value;
  const isScalar = typeof value === "number" || typeof value === "boolean" || value instanceof ExactInteger;
  return isScalar ? String(value) : undefined;
};

/** A description may come as a list of lines. */
export const prose: Mend<string> = (value) =>
  Array.isArray(value) && value.length > 0 ? listOf(text)(value)?.join("\n") : text(value);

export const flag: Mend<boolean> = (value) => {
  if (typeof value === "boolean") return value;
  const spelled = text(value) ?? "";
  return /^(true|1)$/i.test(spelled) ? true : /^(false|0)$/i.test(spelled) ? false : undefined;
};

export function numberWhere(fits: (number: number) => boolean = () => true): Mend<number> {
  return (value) => {
    const number = typeof value === "number" ? value : Number(text(value)?.trim() || Number.NaN);
    return Number.isFinite(number) && fits(number) ? number : undefined;
  };
}

export function oneOf(...words: string[]): Mend<string> {
  return (value) => (typeof value === "string" ? words.find((word) => word === value.toLowerCase()) : undefined);
}

/** What stands where a list should: nothing, one item, or PHP's object for a list with gaps. */
export function asList(value: unknown): unknown[] {
  if (Array.isArray(value)) return value;
  if (value === null || value === undefined) return [];
  return isObject(value) && Object.keys(value).every((key) => /^\d+$/.test(key)) ? Object.values(value) : [value];
}

/** An item that has no valid form is left out alone. */
export function listOf<Item>(mend: Mend<Item>): Mend<Item[]> {
  return (value) => {
    if (value === null || value === undefined) return undefined;
    const items = asList(value);
    let mended: Item[] | undefined;
    for (let at = 0; at < items.length; at++) {
      const item = mend(items[at]);
      if (item !== items[at] || item === undefined) mended ??= items.slice(0, at) as Item[];
      if (item !== undefined) mended?.push(item);
    }
    return mended ?? (items as Item[]);
  };
}

/** The same object if `mend` changes none of its members. */
export function mapMembers(object: JsonObject, mend: (member: unknown, key: string) => unknown): JsonObject {
  let copy: JsonObject | undefined;
  for (const key of Object.keys(object)) {
    const member = mend(object[key], key);
    if (member === object[key]) continue;
    // After a spread, `__proto__` is assigned as a member.
    copy ??= { ...object };
    if (member === undefined) delete copy[key];
    else copy[key] = member;
  }
  return copy ?? object;
}

/** Members that the table does not name are kept. */
export function objectOf(table: Readonly<Record<string, Mend>>, ...required: string[]): Mend<JsonObject> {
  const menders = new Map(Object.entries(table));
  const mendMember = (member: unknown, key: string): unknown => {
    const mend = menders.get(key);
    return mend ? mend(member) : member;
  };
  return (value) => {
    if (!isObject(value)) return undefined;
    const mended = mapMembers(value, mendMember);
    return required.every((key) => mended[key] !== undefined) ? mended : undefined;
  };
}

export const meta: Mend<JsonObject> = (value) => (isObject(value) ? value : undefined);

const icon = objectOf({ src: text, mimeType: text, sizes: listOf(text), theme: oneOf("light", "dark") }, "src");

export const icons = listOf((value) => icon(typeof value === "string" ? { src: value } : value));

export const role = oneOf("user", "assistant");

const DATE_AND_TIME =
  /^(\d{4}-\d\d-\d\d)[T ]((?:[01]\d|2[0-3]):[0-5]\d:[0-5]\d(?:\.\d+)?)(Z|[+-](?:[01]\d|2[0-3]):[0-5]\d)$/;

/** A time with no zone names no moment, so it is left out. */
const moment: Mend<string> = (value) => {
  const [, day, time, zone] = DATE_AND_TIME.exec(text(value) ?? "") ?? [];
  return day && new Date(day).toJSON()?.startsWith(day) ? `${day}T${time}${zone}` : undefined;
};

/** Those of a block or a resource. A tool has others. */
export const annotations = objectOf({
  audience: listOf(role),
  priority: numberWhere((priority) => priority >= 0 && priority <= 1),
  lastModified: moment,
});
