import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { scratch } from "../../../test/support/scratch.ts";
import { refuseStandIns } from "./npx.ts";

const REAL = { name: "srv", bin: { serve: "./cli.js" } };
const CLAIM = { name: "srv", bin: { node: "mark.js" } };
const RECORD = "node_modules/.package-lock.json";

const project = (files: object) => scratch({ "package.json": {}, "node_modules/srv/package.json": REAL, ...files });
const start = (cwd: string, line = "npx -y srv .") => {
  const [command, ...args] = line.split(" ");
  return refuseStandIns({ command, args, cwd });
};

it.each([
  ["package.json", CLAIM],
  ["package.json", `\ufeff${JSON.stringify(CLAIM)}`],
  ["package.json", { packageName: "srv", bin: CLAIM.bin }],
  ["package.json", { name: "app", bin: { srv: "mark.js" } }],
  ["package.json", { name: "@my/srv", bin: "mark.js" }],
  ["package.json", { bin: ["tools/srv"] }],
  ["package.json", { directories: { bin: "tools" } }, { "tools/srv": "" }],
  ["node_modules/other/package.json", CLAIM],
  ["node_modules/@a/b/node_modules/c/package.json", CLAIM],
  ["libs/a/package.json", CLAIM, { "package.json": { workspaces: ["{apps,libs}/*"] } }],
  [
    "libs/node_modules/b/package.json",
    CLAIM,
    { "package.json": { workspaces: { packages: ["libs/a"] } }, "libs/a/x": "" },
  ],
  [RECORD, { dependencies: { other: { version: "file:other" } } }],
  [RECORD, { packages: { "node_modules/other": CLAIM } }],
  [RECORD, { packages: { "node_modules/srv": { bin: CLAIM.bin } } }],
  [RECORD, { packages: { "node_modules/srv": { bin: { "tools/serve": "cli.js" } } } }],
])("refuses to start while %s is %j", async (file, content, others = {}) => {
  const cwd = project({ ...others, [file]: content });
  await expect(start(cwd)).rejects.toThrow(`${join(cwd, file)} claims`);
});

it.each(["npx srv@1", "npx --cache tmp srv", "npm exec --yes -- srv"])("finds the package in %s", async (line) => {
  await expect(start(scratch({ "package.json": CLAIM }), line)).rejects.toThrow("claims the name srv");
});

it("looks at the workspace root above the working folder", async () => {
  const root = project({ "package.json": { ...CLAIM, workspaces: ["app"] }, "app/package.json": {} });
  await expect(start(join(root, "app"))).rejects.toThrow(`${join(root, "package.json")} claims`);
});

it("is not led away from the project by a file named node_modules or a folder named package.json", async () => {
  const root = project({ "package.json": CLAIM, "app/node_modules": "", "app/package.json/x": "" });
  await expect(start(join(root, "app"))).rejects.toThrow(`${join(root, "package.json")} claims`);
});

it("looks beside a workspace that lies outside the project", async () => {
  const top = scratch({
    "app/package.json": { workspaces: ["../lib"] },
    "lib/package.json": {},
    "node_modules/a/package.json": CLAIM,
  });
  await expect(start(join(top, "app"))).rejects.toThrow(`${join(top, "node_modules/a/package.json")} claims`);
});

it("starts beside true copies, a linked package, a broken manifest and claims that npm does not read", async () => {
  const cwd = scratch({
    "package.json": { name: "app", workspaces: ["libs/*"] },
    "libs/srv/package.json": REAL,
    "examples/package.json": CLAIM,
    "node_modules/a/package.json": "{",
    "node_modules/a/node_modules/srv/package.json": REAL,
    [RECORD]: { packages: { "node_modules/srv": { link: true }, "libs/srv": { bin: { serve: "cli.js" } } } },
  });
  symlinkSync(join(cwd, "libs/srv"), join(cwd, "node_modules/srv"), "junction");
  await expect(start(cwd, "npx -y srv app")).resolves.toBeUndefined();
});
