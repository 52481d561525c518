/** Spoils JSON in the ways that serialisers do. */

import fc from "fast-check";

type Path = (string | number)[];
const isComposite = (value: unknown) => typeof value === "object" && value !== null;

function pathsIn(value: unknown, path: Path = []): Path[] {
  if (!isComposite(value)) return [path];
  return [path, ...Object.entries(value).flatMap(([key, one]) => pathsIn(one, [...path, key]))];
}

const FOREIGN_MEMBERS = [
  ...["\\A[a-z]+\\z", "(?P<n>a)", "(?i)a", "[[:alpha:]]+", "a\\-b", "a++"].flatMap((pattern) => [
    { pattern },
    { patternProperties: { [pattern]: {} } },
  ]),
  ...["#/$defs/Gone", "#/required", "Other.json", "https://example.com/a.json", "#a", "#/%", "#/$defs/row"].map(
    ($ref) => ({ $ref }),
  ),
  ...["draft-04/", "draft-07/", ""].map((draft) => ({ $schema: `http://json-schema.org/${draft}schema#` })),
  ...[{ $id: "https://example.com/same" }, { $id: "1" }, { id: "a" }, { $anchor: "1" }, { $async: true }],
  ...[{ required: false }, { required: true }, { nullable: true }, { exclusiveMinimum: true }, { enum: [] }],
  ...[{ anyOf: [] }, { items: [{ type: "int" }] }, { type: "any" }, { format: "int32" }, { formatMinimum: "1" }],
  ...[{ annotations: null }, { _meta: null }, { _meta: [] }, { icons: "a.png" }, { unknown: { kept: null } }],
];

const SPOILERS: ((value: unknown) => unknown)[] = [
  ...[null, undefined, [], {}, true, false, "", 0, -1.5, "true"].map((other) => () => structuredClone(other)),
  (value) => JSON.stringify(value),
  (value) => [value],
  (value) => (Array.isArray(value) ? value[0] : typeof value === "string" ? value.toUpperCase() : value),
  (value) => (Array.isArray(value) ? { ...value } : value),
];

const change = fc.oneof(
  fc.constantFrom(...SPOILERS).map((apply) => ({ apply, fits: () => true })),
  fc.constantFrom(...FOREIGN_MEMBERS).map((more) => ({
    apply: (value) => ({ ...value, ...structuredClone(more) }),
    fits: (value) => isComposite(value) && !Array.isArray(value),
  })),
);

/** The object with one to four changes below its root, at none of the paths that `isSpared` names. */
export function spoiled(healthy: object, isSpared: (path: string) => boolean = () => false) {
  return fc.array(fc.tuple(fc.nat(), change), { minLength: 1, maxLength: 4 }).map((changes) => {
    const copy = JSON.parse(JSON.stringify(healthy));
    const at = (path: Path) => path.reduce((node, key) => node[key], copy);
    for (const [pick, { apply, fits }] of changes) {
      const paths = pathsIn(copy).filter((path) => path.length > 0 && !isSpared(path.join(".")) && fits(at(path)));
      const path = paths[pick % paths.length];
      if (path) at(path.slice(0, -1))[path.at(-1)] = apply(at(path));
    }
    return JSON.parse(JSON.stringify(copy));
  });
}
