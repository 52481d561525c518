import { symlinkSync } from "node:fs";
import { join, relative } from "node:path";
import { expect, it } from "vitest";
import { scratch } from "../../../test/support/scratch.ts";
import { productionTree } from "./gateway-image.ts";

const needs = (...names: string[]) => ({ dependencies: Object.fromEntries(names.map((name) => [name, "*"])) });
const treeOf = (folder: string, root: string) =>
  Object.fromEntries([...productionTree(join(folder, root))].map(([place, from]) => [place, relative(folder, from)]));

it("leaves out development dependencies, optional peers and binaries for other platforms", () => {
  const folder = scratch({
    "package.json": { ...needs("a"), devDependencies: { dev: "*" } },
    "node_modules/a/package.json": {
      optionalDependencies: { "@a/here": "*", "@a/elsewhere": "*" },
      peerDependencies: { peer: "*", dev: "*" },
      peerDependenciesMeta: { dev: { optional: true } },
    },
    "node_modules/@a/here/package.json": {},
    "node_modules/peer/package.json": needs("a"),
    "node_modules/dev/package.json": {},
  });
  expect(Object.keys(treeOf(folder, "."))).toEqual(["node_modules/a", "node_modules/@a/here", "node_modules/peer"]);
});

it("keeps two versions apart when the package is hoisted in someone's node_modules", () => {
  const folder = scratch({
    "node_modules/app/package.json": needs("a", "b"),
    "node_modules/app/node_modules/b/package.json": {},
    "node_modules/a/package.json": needs("b"),
    "node_modules/b/package.json": {},
  });
  expect(treeOf(folder, "node_modules/app")).toEqual({
    "node_modules/a": "node_modules/a",
    "node_modules/b": "node_modules/app/node_modules/b",
    "node_modules/a/node_modules/b": "node_modules/b",
  });
});

it("follows the links that pnpm makes", () => {
  const folder = scratch({
    "app/package.json": needs("a"),
    "app/node_modules/.keep": "",
    "store/node_modules/a/package.json": needs("b"),
    "store/node_modules/b/package.json": {},
  });
  symlinkSync(join(folder, "store/node_modules/a"), join(folder, "app/node_modules/a"), "junction");
  expect(treeOf(folder, "app")).toEqual({
    "node_modules/a": "store/node_modules/a",
    "node_modules/b": "store/node_modules/b",
  });
});

it("names a dependency that is missing", () => {
  expect(() => productionTree(scratch({ "package.json": needs("gone") }))).toThrow(
    "needs gone, which is not installed",
  );
});
