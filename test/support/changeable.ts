import { renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import type { Era } from "./mcp-clients.ts";
import { scratch } from "./scratch.ts";
import { fixtureServer, journal } from "./servers.ts";

/** A server whose instructions and tools a test can change, without the server announcing it. */
export function changeable(behaviour: object, era: Era = "older") {
  const [script, received] = [join(scratch(), "script"), journal()];
  const change = (next: object) => {
    writeFileSync(`${script}.new`, JSON.stringify({ ...behaviour, ...next }));
    renameSync(`${script}.new`, script);
  };
  change({});
  const entry = fixtureServer("changeable.mjs", { era, script, journal: received.path });
  return { entry, change, count: (method: string) => received.of(method).length };
}
