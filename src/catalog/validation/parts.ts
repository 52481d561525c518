/**
 * Has Ajv compile a schema in parts: each target of a reference, and each branch or property of a large schema.
 * A part of a large schema is compiled when a value first reaches it, and a part checks each value once.
 */

import { _, type AnySchema, type Code, type ErrorObject, type KeywordCxt, Name, type SchemaCxt } from "ajv";
import { compileSchema, resolveRef, SchemaEnv } from "ajv/dist/compile/index.js";
import type { ValidateFunction } from "ajv/dist/types/index.js";
import { ToolrackError } from "../../errors/index.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import { Postponed, postponeCheck } from "../../patterns/pattern.ts";
import { type Ajv, boundKeywords, callOf, FAULT_COUNT, FAULTS_KEPT, replaceKeyword } from "./bounds.ts";
import { onceInCheck, spend } from "./work.ts";

/** With more objects than this, a schema or one of its keywords is compiled in parts. */
const LARGE = 150;
/** Code is measured in the subschemas and faults that it is written for. */
const CODE_AT_ONCE = 50;
const CODE_IN_TURN = 1000;
const MOST_CODE_IN_PART = 2500;
const MOST_CODE_IN_SCHEMA = 100_000;
const PART_OVERHEAD = 2;
const STEPS_PER_PART = 12;
const STEPS_PER_NAME = 3;

/** Names in Ajv's generated code. */
const FAULTS = new Name("vErrors");

type Part = () => ValidateFunction;

interface Outcome {
  /** With paths from the value that the part was given. */
  readonly faults: readonly ErrorObject[];
  /** What the part has looked at, for `unevaluatedProperties` and `unevaluatedItems`. */
  readonly props?: Record<string, true | undefined> | true | undefined;
  readonly items?: number | undefined;
}

const VALID: Outcome = { faults: [] };

export type Check = (value: unknown) => readonly ErrorObject[];

/** `schema` comes from `checkable`, so it has no ids, and only plain references that lead somewhere. */
export function compileInParts(ajv: Ajv, schema: JsonObject): Check {
  ajv.opts.dynamicRef = false;
  const keywords = namesIn(schema);
  const isLazy = isLarge(schema);
  // Tracking what was looked at also keeps `anyOf` from stopping at the first branch that fits.
  ajv.opts.unevaluated &&= keywords.has("unevaluatedProperties") || keywords.has("unevaluatedItems");
  const tracks = ajv.opts.unevaluated === true;
  const code = { written: 0, atPart: 0, atCheck: 0 };
  const alike = new Map<string, Part>();

  function lazily(compile: () => SchemaEnv): Part {
    let compiled: SchemaEnv | Error | undefined;
    return () => {
      if (compiled === undefined) {
        // What has been compiled is kept, so each turn gets further.
        const written = code.written - code.atCheck;
        if (written > CODE_AT_ONCE && postponeCheck(written > CODE_IN_TURN ? "always" : "unless in a long turn")) {
          throw new Postponed();
        }
        code.atPart = code.written;
        code.written += PART_OVERHEAD;
        try {
          compiled = compile();
        } catch (error) {
          compiled = error as Error;
        }
      }
      if (compiled instanceof Error) throw compiled;
      return compiled.validate as ValidateFunction;
    };
  }

  function partOf(part: AnySchema, { root }: SchemaEnv): Part {
    const compile = lazily(() => compileSchema.call(ajv, new SchemaEnv({ schema: part, root })));
    if (!isObject(part) || isLarge(part)) return compile;
    // Most properties of a wide schema differ only in their prose, which is gone by now.
    const text = JSON.stringify(part);
    if (!alike.has(text)) alike.set(text, compile);
    return alike.get(text) as Part;
  }

  /** Takes only what it needs from `cxt`, which holds all the code written so far. */
  function partsOf({ schema: members, it: { schemaEnv } }: KeywordCxt): (key: string | number) => Part {
    const parts = new Map<string | number, Part>();
    return (key) => {
      if (!parts.has(key)) parts.set(key, partOf(members[key], schemaEnv));
      return parts.get(key) as Part;
    };
  }

  function apply(validate: ValidateFunction, value: unknown): Outcome {
    spend(STEPS_PER_PART);
    return onceInCheck(validate, value, () => {
      const isValid = validate(value);
      if (isValid && !tracks) return VALID;
      const faults = validate.errors?.slice(0, FAULTS_KEPT) ?? [];
      validate.errors = null;
      const { props, items } = validate.evaluated ?? {};
      return { faults, props, items: items === true ? Number.POSITIVE_INFINITY : items };
    });
  }

  replaceKeyword(ajv, "$ref", (cxt) => {
    const { schema: reference, it } = cxt;
    const { schemaEnv, baseId } = it;
    const { root } = schemaEnv;
    const resolve = (): SchemaEnv => {
      const target = resolveRef.call(ajv, root, baseId, reference) ?? true;
      return target instanceof SchemaEnv ? target : compileSchema.call(ajv, new SchemaEnv({ schema: target, root }));
    };
    const found = isLazy ? undefined : resolve();
    const target = found ? () => found.validate as ValidateFunction : lazily(resolve);
    report(cxt, (value) => apply(target(), value));
  });

  replaceKeyword(ajv, "properties", (cxt, own) => {
    const { schema: properties } = cxt;
    if (!isLazy || !isLarge(properties)) return own(cxt);
    const part = partsOf(cxt);
    report(cxt, (value) => {
      const given = Object.keys(value as JsonObject);
      spend(given.length * STEPS_PER_NAME);
      // A library's caller may give `undefined`, which is not sent.
      const names = given.filter(
        (name) => Object.hasOwn(properties, name) && (value as JsonObject)[name] !== undefined,
      );
      const faults: ErrorObject[] = [];
      for (const name of names) {
        const found = apply(part(name)(), (value as JsonObject)[name]).faults;
        if (found.length > 0) faults.push(...under(`/${name.replaceAll("~", "~0").replaceAll("/", "~1")}`, found));
        if (faults.length >= FAULTS_KEPT) break;
      }
      return { faults, props: tracks ? Object.fromEntries(names.map((name) => [name, true])) : undefined };
    });
  });

  for (const [keyword, { fits, message }] of Object.entries(COMBINATORS)) {
    replaceKeyword(ajv, keyword, (cxt, own) => {
      const branches = cxt.schema as unknown[];
      if (!isLazy || !isLarge(branches)) return own(cxt);
      const part = partsOf(cxt);
      report(cxt, (value) => {
        const faults: ErrorObject[] = [];
        const passed: Outcome[] = [];
        spend(branches.length);
        for (let at = 0; at < branches.length; at++) {
          if (faults.length >= FAULTS_KEPT && (keyword === "allOf" || isOtherConstant(branches[at], value))) continue;
          const outcome = apply(part(at)(), value);
          if (outcome.faults.length === 0) passed.push(outcome);
          else if (faults.length < FAULTS_KEPT) faults.push(...outcome.faults);
          if (keyword === "anyOf" && passed.length > 0 && !tracks) break;
        }
        if (fits(passed.length, branches.length)) return tracks ? lookedAt(passed) : VALID;
        const summary = message ? [{ keyword, message, instancePath: "", schemaPath: "", params: {} }] : [];
        return { faults: [...(passed.length > 1 && message ? [] : faults), ...summary] };
      });
    });
  }

  boundKeywords(ajv, () => {
    code.written += 1;
    if (code.written - code.atPart > MOST_CODE_IN_PART || code.written > MOST_CODE_IN_SCHEMA) {
      const cause =
        "its input schema has more conditions than Toolrack's limit. Ask the server's author for a simpler schema";
      throw new ToolrackError("bad_schema", cause);
    }
  });

  const validate = ajv.compile(schema);
  return (value) => {
    code.atCheck = code.written;
    if (validate(value)) return VALID.faults;
    const faults = validate.errors?.slice(0, FAULTS_KEPT) ?? [];
    validate.errors = null;
    return faults;
  };
}

const COMBINATORS: Record<string, { fits(passed: number, all: number): boolean; message?: string }> = {
  allOf: { fits: (passed, all) => passed === all },
  anyOf: { fits: (passed) => passed > 0, message: "must match a schema in anyOf" },
  oneOf: { fits: (passed) => passed === 1, message: "must match exactly one schema in oneOf" },
};

/** Long lists of choices are often written as branches, each with a `const` and a title. */
function isOtherConstant(branch: unknown, value: unknown): boolean {
  return isObject(branch) && branch.const !== undefined && typeof branch.const !== "object" && branch.const !== value;
}

/** Writes the call of `check`, and hands its outcome to the code around it. */
function report(cxt: KeywordCxt, check: (value: unknown) => Outcome): void {
  const { gen, data, it } = cxt;
  const outcome = gen.const("outcome", callOf(cxt, check, data));
  if (it.opts.unevaluated) {
    // A copy, since the generated code adds to it.
    const own = gen.const("own", callOf(cxt, lookedAt, _`[${outcome}]`));
    // The code for `properties` runs for objects only, so a list would find its count unset.
    const items = cxt.keyword === "properties" ? undefined : gen.var("items", _`${own}.items`);
    cxt.mergeEvaluated({ ...it, props: gen.var("props", _`${own}.props`), items } as SchemaCxt);
  }
  const isValid: Code = _`${outcome}.faults.length === 0`;
  gen.if(_`!(${isValid})`, () => {
    gen.assign(FAULTS, callOf(cxt, withFaults, _`${FAULTS}, ${it.errorPath}, ${outcome}`));
    gen.assign(FAULT_COUNT, _`${FAULTS}.length`);
  });
  cxt.ok(isValid);
}

function withFaults(earlier: ErrorObject[] | null, path: string, { faults }: Outcome): ErrorObject[] {
  const all = earlier ?? [];
  all.push(...under(path, faults));
  return all;
}

function under(path: string, faults: readonly ErrorObject[]): readonly ErrorObject[] {
  spend(faults.length * STEPS_PER_PART + path.length);
  return path === "" ? faults : faults.map((fault) => ({ ...fault, instancePath: path + fault.instancePath }));
}

function lookedAt(outcomes: readonly Outcome[]): Outcome {
  let props: Outcome["props"] = {};
  let items = 0;
  for (const outcome of outcomes) {
    items = Math.max(items, outcome.items ?? 0);
    if (props === true || outcome.props === true) props = true;
    else Object.assign(props, outcome.props);
  }
  spend(Object.keys(props).length * STEPS_PER_PART);
  return { faults: [], props, items };
}

/** Counts no further than it must. */
export function isLarge(schema: unknown): boolean {
  let left = LARGE;
  const exceeds = (node: unknown): boolean =>
    typeof node === "boolean"
      ? --left < 0
      : typeof node === "object" && node !== null && (--left < 0 || Object.values(node).some(exceeds));
  return exceeds(schema);
}

/** The keywords that change how a schema is compiled, wherever they stand. */
function namesIn(node: unknown, found = new Set<string>()): Set<string> {
  if (Array.isArray(node)) for (const item of node) namesIn(item, found);
  else if (isObject(node)) {
    for (const name in node) {
      if (name.startsWith("unevaluated")) found.add(name);
      namesIn(node[name], found);
    }
  }
  return found;
}
