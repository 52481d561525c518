#!/usr/bin/env node
import { writeSync } from "node:fs";
import module from "node:module";
import { fileURLToPath } from "node:url";

// Node 22 and later. Beside the code, since whoever could write the cache elsewhere could change what runs.
const { enableCompileCache } = module as { enableCompileCache?(folder: string): unknown };
enableCompileCache?.(fileURLToPath(new URL("compiled", import.meta.url)));

// Node would print the line that threw, which in the bundle is a whole minified file.
process.on("uncaughtException", (error: unknown) => {
  try {
    const cause = (error as Error | undefined)?.stack ?? String(error);
    writeSync(2, `Toolrack stopped on an unexpected error. A tool that was called may have run.\n${cause}\n`);
  } finally {
    process.exit(2);
  }
});

void import("./start.ts");
