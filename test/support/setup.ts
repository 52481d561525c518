import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import fc from "fast-check";
import { afterAll } from "vitest";

fc.configureGlobal({ seed: 20260728, numRuns: 200 });

// No test may see the developer's own config, gateway or proxy.
for (const name of Object.keys(process.env)) {
  if (/^(TOOLRACK_|RUSTY_MCP_|RUNE_|OSS_CRS_|OTEL_|(https?|no)_proxy$)/i.test(name)) delete process.env[name];
}
const home = mkdtempSync(join(tmpdir(), "toolrack-home-"));
process.env.TOOLRACK_HOME = home;
afterAll(() => rmSync(home, { recursive: true, force: true }));
