import { symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { API } from "typescript/sync";
import { onTestFinished } from "vitest";
import { scratch } from "./scratch.ts";

const compilerOptions = {
  strict: true,
  noEmit: true,
  skipLibCheck: true,
  target: "ES2023",
  lib: ["ES2023", "ESNext.Disposable"],
  module: "NodeNext",
  moduleDetection: "force",
  types: ["node"],
};

/** A user's project with these files, in which `toolrack` is the built package. */
export function compile(files: Record<string, string>) {
  const folder = scratch({
    ...Object.fromEntries(Object.entries(files).map(([name, text]) => [`app/${name}`, text])),
    "app/package.json": { type: "module" },
    "app/tsconfig.json": { compilerOptions, files: Object.keys(files) },
    "app/node_modules/.keep": "",
  });
  symlinkSync(resolve("node_modules"), join(folder, "node_modules"), "junction");
  symlinkSync(resolve("."), join(folder, "app/node_modules/toolrack"), "junction");
  const api = new API({ cwd: folder });
  onTestFinished(() => api.close());
  const [project] = api.createSnapshot({ openProjects: [join(folder, "app/tsconfig.json")] }).getProjects();
  return { program: project.program, checker: project.checker, pathOf: (name: string) => join(folder, "app", name) };
}
