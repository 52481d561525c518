import type { ErrorObject, Options } from "ajv";
import { Ajv2020 } from "ajv/dist/2020.js";
import { didYouMean, ToolrackError } from "../errors/index.ts";
import { ExactInteger, type JsonObject, mapLeaves, oncePer } from "../json/value.ts";
import { schemaPattern } from "../patterns/dialects.ts";
import { inStage, Postponed, postponeCheck } from "../patterns/pattern.ts";
import type { InputSchema } from "./definition.ts";
import { asSent } from "./json-arguments.ts";
import { LOOP_REQUIRED } from "./validation/bounds.ts";
import { type Conditions, checkable } from "./validation/checkable.ts";
import { converted } from "./validation/conversion.ts";
import { type Check, compileInParts, isLarge } from "./validation/parts.ts";
import { beginCheck, endCheck } from "./validation/work.ts";

/** Of the undeclared names in a call, how many are tried as a misspelling of a missing one. */
const NAMES_TRIED = 100;
/** With more values than this, each stage of a check waits for its turn on the event loop. */
const MANY_VALUES = 50_000;
const LONGEST_PATH = 200;
const LONGEST_CHOICES = 500;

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

const readingOf = oncePer((schema: InputSchema): { readonly conditions: Conditions; check?: Check } => {
  if (isLarge(schema) && postponeCheck("unless in a long turn")) throw new Postponed();
  return { conditions: checkable(schema) };
});

/** The arguments as they will be sent, or a coded error that lists what is wrong with them. */
export function checkArguments(schema: InputSchema, args: unknown): JsonObject {
  let { sent, faults } = checked(schema, args);
  if (faults.length === 0) return sent;
  if (faults.some(({ data }) => typeof data === "string" || data === null)) {
    const mended = convertArguments(schema, sent);
    if (mended !== sent) ({ sent, faults } = checked(schema, mended));
    if (faults.length === 0) return sent;
  }
  throw new ToolrackError("invalid_arguments", [...new Set(faults.map(describe))].join(" "));
}

/** Arguments that take too much work to convert stay as they are, for the check to refuse. */
export function convertArguments(schema: InputSchema, sent: JsonObject): JsonObject {
  return inStage([converted, schema, sent], () => {
    const { conditions } = readingOf(schema);
    beginCheck();
    try {
      return converted(conditions, sent);
    } catch (error) {
      if (error instanceof ToolrackError || error instanceof RangeError) return sent;
      throw error;
    }
  });
}

function checked(schema: InputSchema, args: unknown): { sent: JsonObject; faults: readonly ErrorObject[] } {
  const { sent, hasLargeIntegers, values } = inStage([asSent, args], () => asSent(args));
  if (values > MANY_VALUES && postponeCheck("unless in a long turn")) throw new Postponed();
  const rounded = hasLargeIntegers
    ? inStage([mapLeaves, sent], () =>
        mapLeaves(sent, (leaf) => (leaf instanceof ExactInteger ? Number(leaf.digits) : leaf)),
      )
    : sent;
  return { sent, faults: inStage([schema, rounded], () => faultsOf(schema, rounded)) };
}

function faultsOf(schema: InputSchema, value: unknown): readonly ErrorObject[] {
  const reading = readingOf(schema);
  beginCheck();
  try {
    reading.check ??= compile(reading.conditions);
    return reading.check(value);
  } catch (error) {
    // The call has reached a part that refers to itself without end, which only the server can judge.
    if (error instanceof RangeError) return [];
    throw error;
  } finally {
    endCheck();
  }
}

function compile(conditions: Conditions): Check {
  if (isLarge(conditions) && postponeCheck("unless in a long turn")) throw new Postponed();
  try {
    // An instance for each schema, since an instance keeps all that it has compiled.
    return compileInParts(new Ajv2020(OPTIONS), conditions);
  } catch (error) {
    return () => {
      throw error;
    };
  }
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
