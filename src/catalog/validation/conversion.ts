/**
 * Mends what models often get wrong: text in the place of another type, and null for an argument that they do not use.
 * It changes only values that the schema cannot allow as they are.
 */

import { unlessThrown } from "../../errors/index.ts";
import { isObject, type JsonObject, nestsDeeperThan, parseJson } from "../../json/value.ts";
import { MAX_ARGUMENT_DEPTH } from "../json-arguments.ts";
import type { Checkable, Conditions } from "./checkable.ts";
import { spend } from "./work.ts";

/** A set of types is a sum of these. */
const TYPE = { string: 1, number: 2, integer: 2, boolean: 4, null: 8, array: 16, object: 32 } as const;
const ANY_TYPE = 63;
const STEPS = { member: 10, part: 10, parsedCharacter: 10 };
const JSON_NUMBER = /^-?(?:0|[1-9]\d*)(?:\.\d+)?(?:[eE][+-]?\d+)?$/;

type Holder = JsonObject | unknown[];

/** The arguments themselves where there is nothing to convert, and otherwise a copy. */
export function converted(root: Conditions, args: JsonObject): JsonObject {
  const knownTypes = new WeakMap<Conditions, number>();
  const partsOf = ({ $ref, allOf = [] }: Conditions): Checkable[] =>
    $ref ? [root.$defs?.[$ref.slice("#/$defs/".length)] ?? true, ...allOf] : allOf;
  const choicesOf = ({ anyOf, oneOf }: Conditions): Checkable[][] => [anyOf, oneOf].filter((one) => one !== undefined);

  function typesOf(schema: Checkable): number {
    if (typeof schema === "boolean") return schema ? ANY_TYPE : 0;
    const known = knownTypes.get(schema);
    if (known !== undefined) return known;
    // A schema may refer to itself.
    knownTypes.set(schema, ANY_TYPE);
    const values = "const" in schema ? [schema.const] : schema.enum;
    spend(STEPS.part + (values?.length ?? 0));
    const unions = [
      schema.type && [schema.type].flat().map((type) => TYPE[type as keyof typeof TYPE]),
      values?.map(typeOf),
      ...partsOf(schema).map((part) => [typesOf(part)]),
      ...choicesOf(schema).map((branches) => branches.map(typesOf)),
    ];
    const types = unions.reduce((all, union) => (union ? all & union.reduce((a, b) => a | b) : all), ANY_TYPE);
    knownTypes.set(schema, types);
    return types;
  }

  /** Whether the schema, or any that applies along with it, passes the test. */
  function someOf(schema: Checkable, test: (part: Conditions) => boolean): boolean {
    const parts = new Set([schema]);
    for (const part of parts) {
      if (typeof part === "boolean") continue;
      spend(STEPS.part + (part.required?.length ?? 0) + (part.allOf?.length ?? 0));
      if (test(part)) return true;
      for (const inner of partsOf(part)) parts.add(inner);
    }
    return false;
  }

  /** Tells the branches of a union apart, by what no conversion changes. */
  function mayFit(branch: Checkable, holder: Holder): boolean {
    if ((typesOf(branch) & typeOf(holder)) === 0) return false;
    if (Array.isArray(holder)) return true;
    return !someOf(branch, ({ required = [], properties = {} }) =>
      required.some((name) => {
        const [value, member] = [holder[name], properties[name]];
        const only = isObject(member) ? (member.const ?? (member.enum?.length === 1 && member.enum[0])) : undefined;
        return value === undefined || (typeof only === "string" && only !== value);
      }),
    );
  }

  /** All that a schema asks of one member of a list or an object, as one schema. */
  function memberOf(schema: Checkable, holder: Holder, key: string | number, seen: Map<object, Checkable>): Checkable {
    if (typeof schema === "boolean") return schema;
    spend(STEPS.part);
    const known = seen.get(schema);
    if (known !== undefined) return known;
    seen.set(schema, true);
    const inner = (part: Checkable): Checkable => memberOf(part, holder, key, seen);
    const ofChoices = choicesOf(schema).map((branches): Checkable => {
      spend(branches.length);
      const anyOf = branches.filter((branch) => mayFit(branch, holder)).map(inner);
      return anyOf.length > 1 ? { anyOf } : (anyOf[0] ?? true);
    });
    const allOf = [ownMemberOf(schema, holder, key), ...partsOf(schema).map(inner), ...ofChoices].filter(
      (one) => one !== true,
    );
    const member = allOf.length > 1 ? { allOf } : (allOf[0] ?? true);
    seen.set(schema, member);
    return member;
  }

  function convert(given: unknown, schema: Checkable): unknown {
    if (typeof schema === "boolean") return given;
    const value = typeof given === "string" ? spelledBy(given, typesOf(schema) & ~TYPE.null) : given;
    if (!Array.isArray(value) && !isObject(value)) return value;
    let hasChanged = false;
    const members: [string | number, unknown][] = [];
    for (const key of Array.isArray(value) ? value.keys() : Object.keys(value)) {
      spend(STEPS.member);
      const member = (value as JsonObject)[key];
      const mayChange = typeof member === "string" || typeof member === "object";
      const asked = mayChange ? memberOf(schema, value, key, new Map()) : true;
      const isUnused =
        member === null &&
        typeof key === "string" &&
        (typesOf(asked) & TYPE.null) === 0 &&
        !someOf(schema, ({ required }) => required?.includes(key) ?? false);
      const kept = convert(member, asked);
      hasChanged ||= isUnused || kept !== member;
      if (!isUnused) members.push([key, kept]);
    }
    if (!hasChanged) return value;
    return Array.isArray(value) ? members.map(([, item]) => item) : Object.fromEntries(members);
  }

  return convert(args, root) as JsonObject;
}

function ownMemberOf(schema: Conditions, holder: Holder, key: string | number): Checkable {
  if (typeof key === "number") return schema.prefixItems?.[key] ?? schema.items ?? true;
  if (schema.properties && Object.hasOwn(schema.properties, key)) return schema.properties[key] ?? true;
  // A null in a map of the caller's own names is data, and no unused argument.
  if (schema.patternProperties || (holder as JsonObject)[key] === null) return true;
  return schema.additionalProperties ?? true;
}

/** The value of this one type that the text is JSON for, or else the text. */
function spelledBy(text: string, type: number): unknown {
  if (type === TYPE.boolean) return text === "true" ? true : text === "false" ? false : text;
  if (type !== TYPE.number && type !== TYPE.array && type !== TYPE.object) return text;
  spend(text.length * STEPS.parsedCharacter);
  if (type === TYPE.number && !JSON_NUMBER.test(text)) return text;
  const value = unlessThrown(() => parseJson(text));
  // Beyond 2^53 only plain digits are kept exactly.
  const isRounded = typeof value === "number" && Math.abs(value) > Number.MAX_SAFE_INTEGER;
  const fits = value !== undefined && typeOf(value) === type && !nestsDeeperThan(value, MAX_ARGUMENT_DEPTH);
  return fits && !isRounded ? value : text;
}

function typeOf(value: unknown): number {
  if (value === null) return TYPE.null;
  if (Array.isArray(value)) return TYPE.array;
  if (isObject(value)) return TYPE.object;
  return typeof value === "string" ? TYPE.string : typeof value === "boolean" ? TYPE.boolean : TYPE.number;
}
