import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { scratch } from "../../test/support/scratch.ts";
import { stampOf } from "./files.ts";
import { loadConfig } from "./load.ts";
import { watchConfig } from "./watch.ts";

it("sees an edit that was saved after the load and before the watch", async () => {
  const path = join(scratch({ "toolrack.json": { agents: { before: {} } } }), "toolrack.json");
  const loaded = await loadConfig({ config: path });
  writeFileSync(path, JSON.stringify({ agents: { after: {} } }));
  const heard = [];
  const watch = watchConfig(
    { ...loaded, path },
    ({ agents }) => heard.push(...agents.keys()),
    (error) => heard.push(error),
  );
  onTestFinished(watch.close);
  await expect.poll(() => heard).toEqual(["after"]);
});

it("does not take the filling of a pipe for an edit", async () => {
  const path = join(scratch(), "toolrack.json");
  execFileSync("mkfifo", [path]);
  const loading = loadConfig({ config: path });
  await writeFile(path, "{}");
  expect((await loading).stamp).toBe(stampOf(path));
});
