/** A server's tools as the operator has renamed them, reworded them and fixed their arguments. */

import type { Override, ServerConfig } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";
import { isObject, type JsonObject, oncePer } from "../json/value.ts";
import type { Entry } from "./catalog.ts";
import type { InputSchema, ToolDefinition } from "./definition.ts";
import { branchesOf } from "./schema-types.ts";

type Overridden = Pick<Entry, "definition" | "original" | "fixed">;

/** Each group goes whole where it names a fixed argument, since a part of it would mean something else. */
const CONDITIONAL = ["not", "if then else", "dependentSchemas", "discriminator", "default", "examples", "example"].map(
  (group) => group.split(" "),
);

const byNewName = oncePer(
  (overrides: ReadonlyMap<string, Override>) => new Map([...overrides.values()].map((one) => [one.name, one])),
);

/** The override of the tool that callers know by this name. */
export function overrideNamed({ overrides }: ServerConfig, name: string): Override | undefined {
  return overrides && byNewName(overrides).get(name);
}

/**
 * What callers and policy call a server's tool. It has no name where an override has given its own to another tool,
 * whose grants it must not inherit.
 */
export function nameOf(server: ServerConfig, served: string): string | undefined {
  return server.overrides?.get(served)?.name ?? (overrideNamed(server, served) ? undefined : served);
}

export function overridden(server: ServerConfig, original: ToolDefinition): Overridden | undefined {
  const override = server.overrides?.get(original.name);
  if (!override) return nameOf(server, original.name) === undefined ? undefined : { definition: original };
  const { name, description, args: fixed } = override;
  const inputSchema = fixed ? withoutArguments(original.inputSchema, fixed) : original.inputSchema;
  const definition = { ...original, name, inputSchema, ...(description !== undefined && { description }) };
  return { definition, original, fixed };
}

/** The definition from the server, by which a call is checked and sent, and which the lockfile judges. */
export function originalOf({ original, definition }: Overridden): ToolDefinition {
  return original ?? definition;
}

/** An argument's name as the most lenient server reads it: in any case, with or without accents and separators. */
function foldedName(name: string): string {
  // Accents go first, since the time to normalize a run of them grows with its square.
  const letters = (text: string): string => text.replace(/[^\p{L}\p{N}]+/gu, "");
  return letters(letters(name).normalize("NFKD").toUpperCase().toLowerCase()) || name;
}

/** Some servers read `filter[id]` and `filter.id` as a part of `filter`. */
const wholeOf = (name: string): string => /^[^[.\0]*/.exec(name)?.[0] || name;

const foldedNames = oncePer((fixed: JsonObject) => {
  const by = (read: (name: string) => string) => new Map(Object.keys(fixed).map((one) => [foldedName(read(one)), one]));
  return { names: by((name) => name), wholes: by(wholeOf) };
});

/** The fixed argument that a server may take this name for, or for a part or the whole of. */
function fixedAs(fixed: JsonObject, name: string): string | undefined {
  const [{ names, wholes }, folded] = [foldedNames(fixed), foldedName(name)];
  return names.get(folded) ?? wholes.get(folded) ?? names.get(foldedName(wholeOf(name)));
}

/** A caller that sets one is refused and not overruled, since it would believe that its own value had been used. */
export function withFixed(given: JsonObject, fixed: JsonObject): JsonObject {
  for (const [name, value] of Object.entries(given)) {
    const meant = value === undefined ? undefined : fixedAs(fixed, name);
    if (meant === undefined) continue;
    const what = name === meant ? `"${name}"` : `"${name.slice(0, 100)}" may be read as "${meant}", which`;
    throw new ToolrackError("invalid_arguments", `${what} is fixed by the operator. Leave it out.`);
  }
  return { ...given, ...fixed };
}

/** For showing only. It refuses no call that the server's schema allows once the fixed arguments are added. */
function withoutArguments(original: InputSchema, fixed: JsonObject): InputSchema {
  const schema = structuredClone(original);
  const isFixed = (name: unknown): boolean => typeof name === "string" && fixedAs(fixed, name) !== undefined;
  const mentions = (node: unknown): boolean =>
    typeof node === "object" && node !== null
      ? Object.entries(node).some(([key, member]) => isFixed(key) || mentions(member))
      : isFixed(node);
  const others = (names: unknown): unknown => (Array.isArray(names) ? names.filter((name) => !isFixed(name)) : names);
  const isReferredTo = (name: string): boolean => JSON.stringify(original).includes(`"#/properties/${name}`);
  const moved = Object.entries(schema.properties ?? {}).filter(([name]) => isFixed(name) && isReferredTo(name));

  for (const branch of branchesOf(schema, schema)) {
    // Branches that differed only in a fixed argument are now alike.
    if (Array.isArray(branch.oneOf) && !branch.anyOf && mentions(branchesOf({ oneOf: branch.oneOf }, schema))) {
      branch.anyOf = branch.oneOf;
      delete branch.oneOf;
    }
    for (const keywords of CONDITIONAL) {
      if (keywords.some((keyword) => mentions(branch[keyword]))) for (const keyword of keywords) delete branch[keyword];
    }
    for (const keyword of ["properties", "dependentRequired", "dependencies"]) {
      if (!isObject(branch[keyword])) continue;
      const kept = Object.entries(branch[keyword]).filter(([name]) => !isFixed(name));
      branch[keyword] = Object.fromEntries(kept.map(([name, member]) => [name, others(member)]));
    }
    if (branch.required) branch.required = others(branch.required);
    delete branch.minProperties;
  }
  // Zod writes a schema that two arguments share once, and refers to it from the second.
  let text = JSON.stringify(moved.length > 0 ? withDefinitions(schema, moved) : schema);
  for (const [at, [name]] of moved.entries()) {
    for (const end of ['"', "/"]) text = text.replaceAll(`"#/properties/${name}${end}`, `"#/$defs/shared${at}${end}`);
  }
  return JSON.parse(text);
}

function withDefinitions(schema: InputSchema, moved: readonly [string, unknown][]): InputSchema {
  const added = Object.fromEntries(moved.map(([, member], at) => [`shared${at}`, member]));
  return { ...schema, $defs: { ...(isObject(schema.$defs) && schema.$defs), ...added } };
}
