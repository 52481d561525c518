import { readdirSync, readFileSync, statSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { scratch } from "../../test/support/scratch.ts";
import { fileLogger, MAX_LOG_BYTES } from "./writers.ts";

it("keeps the newest lines in two files of bounded size", () => {
  const folder = scratch();
  const log = fileLogger(join(folder, "log"));
  for (let count = 1; count <= 70; count += 1) log.info({ count }, "é".repeat(50_000));
  expect(readdirSync(folder)).toEqual(["log", "log.1"]);
  const files = ["log.1", "log"].map((name) => readFileSync(join(folder, name)));
  for (const file of files) expect(file.length).toBeLessThanOrEqual(MAX_LOG_BYTES);
  const lines = files.join("").trimEnd().split("\n");
  expect(lines.map((line) => JSON.parse(line).count)).toEqual(Array.from({ length: 30 }, (_, index) => 41 + index));
});

it.skipIf(process.platform === "win32")("makes a folder and a file that only their owner can read", () => {
  const home = join(scratch(), "home");
  fileLogger(join(home, "log")).warn({}, "hello");
  expect([home, join(home, "log")].map((path) => statSync(path).mode & 0o777)).toEqual([0o700, 0o600]);
});

it("does not throw where it cannot write", () => {
  const log = fileLogger(join(scratch({ file: "" }), "file", "log"));
  expect(() => log.error({}, "lost")).not.toThrow();
});
