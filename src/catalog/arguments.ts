import { Ajv, type ErrorObject, type Options, type ValidateFunction } from "ajv";
import { Ajv2019 } from "ajv/dist/2019.js";
import { Ajv2020 } from "ajv/dist/2020.js";
import draft04 from "ajv-draft-04";
import { didYouMean, messageOf, ToolrackError, unlessThrown } from "../errors/index.ts";
import { ExactInteger, type JsonObject, mapLeaves, oncePer } from "../json/value.ts";
import type { InputSchema } from "./definition.ts";
import { asSent } from "./json-arguments.ts";

const FAULTS_SHOWN = 10;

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
  allErrors: true,
  verbose: true,
  ownProperties: true,
  multipleOfPrecision: 9,
  logger: false,
  code: { optimize: false, regExp: Object.assign(lenientPattern, { code: "lenientPattern" }) },
};

const validatorOf = oncePer(compile);

/** The arguments as they will be sent, or a coded error that lists what is wrong with them. */
export function checkArguments(schema: InputSchema, args: unknown): JsonObject {
  const { sent, hasLargeIntegers } = asSent(args);
  const validate = validatorOf(schema);
  if (validate instanceof Error) throw unusable(validate);
  const rounded = hasLargeIntegers
    ? mapLeaves(sent, (leaf) => (leaf instanceof ExactInteger ? Number(leaf.digits) : leaf))
    : sent;
  try {
    if (validate(rounded)) return sent;
  } catch (error) {
    throw unusable(error);
  }
  const faults = [...new Set(validate.errors?.slice(0, FAULTS_SHOWN).map(describe))];
  throw new ToolrackError("invalid_arguments", faults.join(" "));
}

function compile(schema: InputSchema): ValidateFunction | Error {
  const { $schema, $async, ...rest } = schema;
  const named = DRAFTS.filter((draft) => draft.named.test(String($schema)));
  let first: Error | undefined;
  for (const { Validator } of new Set([...named, ...DRAFTS])) {
    try {
      // An instance for each schema, since an instance keeps all that it has compiled.
      return new Validator(OPTIONS).compile(rest);
    } catch (error) {
      first ??= error as Error;
    }
  }
  return first as Error;
}

/** A pattern in another language's syntax, such as Python's, is left for the server to check. */
function lenientPattern(pattern: string): RegExp {
  return unlessThrown(() => new RegExp(pattern, "u")) ?? unlessThrown(() => new RegExp(pattern)) ?? /(?:)/;
}

function unusable(error: unknown): ToolrackError {
  return new ToolrackError("bad_schema", `its input schema cannot be used to check a call: ${messageOf(error)}`);
}

function describe({ keyword, instancePath, params, message, parentSchema, data }: ErrorObject): string {
  const path = instancePath.split("/").slice(1);
  const named = (...more: string[]): string => `"${[...path, ...more].join(".").slice(0, 200)}"`;
  const declared = Object.keys(parentSchema?.properties ?? {});
  if (keyword === "additionalProperties") {
    return `${named(params.additionalProperty)} is not an argument.${didYouMean(params.additionalProperty, declared)}`;
  }
  if (keyword === "required") {
    const given = Object.keys(data as JsonObject).filter((name) => !declared.includes(name));
    const typo = given.find((name) => didYouMean(name, [params.missingProperty]) !== "");
    const hint = typo === undefined ? "" : ` Did you mean ${params.missingProperty} for "${typo}"?`;
    return `${named(params.missingProperty)} is required.${hint}`;
  }
  const allowed = keyword === "enum" ? `: ${JSON.stringify(params.allowedValues).slice(0, 500)}` : "";
  return `${path.length === 0 ? "The arguments" : named()} ${message}${allowed}.`;
}
