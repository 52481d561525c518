import { readFileSync } from "node:fs";
import { expect, it } from "vitest";
import { compile } from "../support/compile.ts";
import { BLOCKS, CODE } from "./manual.ts";

/** What a snippet may use without making it. */
const GIVEN = `
declare const rack: import("toolrack").Rack;
declare const view: import("toolrack").View;
declare const model: string;
declare const prompt: string;
`;

it("type-checks every TypeScript snippet against the built package", () => {
  const snippets = BLOCKS.filter(({ lang }) => /^(ts|typescript)$/.test(lang));
  const files = Object.fromEntries(snippets.map(({ value }, index) => [`${index}.ts`, value]));
  const { program, pathOf } = compile({ ...files, "given.d.ts": GIVEN });
  const faults = snippets.flatMap(({ place }, index) => {
    const path = pathOf(`${index}.ts`);
    const found = [...program.getSyntacticDiagnostics(path), ...program.getSemanticDiagnostics(path)];
    return found.map(({ text }) => `${place}  ${text}`);
  });
  expect(snippets).not.toEqual([]);
  expect(faults).toEqual([]);
});

it("documents every entry of the package, and every value and type that it exports", () => {
  const { exports } = JSON.parse(readFileSync("package.json", "utf8"));
  const entries = Object.keys(exports)
    .filter((key) => exports[key].types)
    .map((key) => key.replace(".", "toolrack"));
  const { program, checker, pathOf } = compile({ "entries.ts": entries.map((name) => `import "${name}";`).join("\n") });
  const names = program
    .getSourceFile(pathOf("entries.ts"))
    .statements.flatMap(({ moduleSpecifier }) =>
      checker.getExportsOfModule(checker.getSymbolAtLocation(moduleSpecifier)),
    )
    .map(({ name }) => name);
  const reference = CODE.filter(({ page }) => page.startsWith("docs/"));
  const shown = new Set(reference.flatMap(({ value }) => value.match(/toolrack\/[\w-]+|\w+/g) ?? []));
  expect(names).toEqual(expect.arrayContaining(["openRack", "View", "mastraTools"]));
  expect([...entries, ...names].filter((name) => !shown.has(name))).toEqual([]);
});
