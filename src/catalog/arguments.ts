import { Ajv, type ErrorObject, type Options } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import draft04 from "ajv-draft-04";
import { didYouMean, messageOf, ToolrackError } from "../errors/index.ts";
import { ExactInteger, type JsonObject, mapLeaves, oncePer } from "../json/value.ts";
import { inStage, Postponed, postponeCheck, schemaPattern } from "../patterns/pattern.ts";
import type { InputSchema } from "./definition.ts";
import { asSent } from "./json-arguments.ts";
import { LOOP_REQUIRED } from "./validation/bounds.ts";
import { type Check, compileInParts, isLarge, TooManyConditions, Uncompilable } from "./validation/parts.ts";
import { beginCheck, endCheck } from "./validation/work.ts";

/** Of the undeclared names in a call, how many are tried as a misspelling of a missing one. */
const NAMES_TRIED = 100;
/** With more values than this, each stage of a check waits for its turn on the event loop. */
const MANY_VALUES = 50_000;
const LONGEST_PATH = 200;
const LONGEST_CHOICES = 500;

/** A schema that names no draft is 2020-12 by the specification, and often older in fact. */
const DRAFTS = [
  { named: /2020-12/, Validator: Ajv2020 },
  { named: /2019-09/, Validator: Ajv2019 },
  { named: /draft-0[67]/, Validator: Ajv },
  { named: /draft-04/, Validator: draft04.default },
];

const OPTIONS: Options = {
  strict: false,
  meta: false,
  validateSchema: false,
  validateFormats: false,
  // `boundKeywords` ends each loop once it has enough faults to show.
  allErrors: true,
  inlineRefs: false,
  loopRequired: LOOP_REQUIRED,
  verbose: true,
  ownProperties: true,
  multipleOfPrecision: 9,
  logger: false,
  code: { optimize: false, regExp: Object.assign(schemaPattern, { code: "schemaPattern" }) },
};

/** The drafts that a schema may be in, the likeliest first. Each is compiled when those before it have failed. */
const readingsOf = oncePer((schema: InputSchema) => {
  const named = DRAFTS.filter((draft) => draft.named.test(String(schema.$schema)));
  return [...new Set([...named, ...DRAFTS])].map(({ Validator }): Reading => ({ Validator }));
});

interface Reading {
  readonly Validator: (typeof DRAFTS)[number]["Validator"];
  check?: Check | Uncompilable;
}

/** The arguments as they will be sent, or a coded error that lists what is wrong with them. */
export function checkArguments(schema: InputSchema, args: unknown): JsonObject {
  const { sent, hasLargeIntegers, values } = inStage([asSent, args], () => asSent(args));
  if (values > MANY_VALUES && postponeCheck("unless in a long turn")) throw new Postponed();
  const rounded = hasLargeIntegers
    ? inStage([mapLeaves, sent], () =>
        mapLeaves(sent, (leaf) => (leaf instanceof ExactInteger ? Number(leaf.digits) : leaf)),
      )
    : sent;
  const faults = inStage([schema, rounded], () => faultsOf(schema, rounded));
  if (faults.length === 0) return sent;
  throw new ToolrackError("invalid_arguments", [...new Set(faults.map(describe))].join(" "));
}

function faultsOf(schema: InputSchema, value: unknown): readonly ErrorObject[] {
  let first: Uncompilable | undefined;
  beginCheck();
  for (const reading of readingsOf(schema)) {
    try {
      reading.check ??= compile(schema, reading);
      if (!(reading.check instanceof Uncompilable)) return reading.check(value);
      if (reading.check instanceof TooManyConditions) throw reading.check;
      first ??= reading.check;
    } catch (error) {
      if (error instanceof ToolrackError || error instanceof Postponed) throw error;
      if (!(error instanceof Uncompilable) || error instanceof TooManyConditions) throw unusable(error);
      first ??= error;
    } finally {
      endCheck();
    }
  }
  throw unusable(first);
}

function compile(schema: InputSchema, { Validator }: Reading): Check | Uncompilable {
  const { $schema, $async, ...rest } = schema;
  if (isLarge(rest) && postponeCheck("unless in a long turn")) throw new Postponed();
  try {
    // An instance for each schema, since an instance keeps all that it has compiled.
    return compileInParts(new Validator(OPTIONS), rest);
  } catch (error) {
    return Uncompilable.from(error);
  }
}

function unusable(error: unknown): ToolrackError {
  return new ToolrackError("bad_schema", `its input schema cannot be used to check a call: ${messageOf(error)}`);
}

const namesOf = oncePer((object: JsonObject) => Object.keys(object));
const choicesOf = oncePer((values: unknown[]) =>
  JSON.stringify(values.slice(0, LONGEST_CHOICES)).slice(0, LONGEST_CHOICES),
);

function describe({ keyword, instancePath, params, message, parentSchema, data }: ErrorObject): string {
  const path = instancePath.split("/").slice(1);
  const named = (...more: string[]): string => `"${[...path, ...more].join(".").slice(0, LONGEST_PATH)}"`;
  const declared: JsonObject = parentSchema?.properties ?? {};
  if (keyword === "additionalProperties") {
    return `${named(params.additionalProperty)} is not an argument.${didYouMean(params.additionalProperty, namesOf(declared))}`;
  }
  if (keyword === "required") {
    const given = namesOf(data as JsonObject)
      .filter((name) => !Object.hasOwn(declared, name))
      .slice(0, NAMES_TRIED);
    const typo = given.find((name) => didYouMean(name, [params.missingProperty]) !== "");
    const hint = typo === undefined ? "" : ` Did you mean ${params.missingProperty} for "${typo}"?`;
    return `${named(params.missingProperty)} is required.${hint}`;
  }
  const allowed = keyword === "enum" ? `: ${choicesOf(params.allowedValues)}` : "";
  return `${path.length === 0 ? "The arguments" : named()} ${message}${allowed}.`;
}
