import { Hono } from "hono";
import * as z from "zod";
import type { Runtime } from "../../call/runtime.ts";
import { differences } from "../../lock/differences.ts";
import { scanRunning } from "../../servers/lock-scan.ts";
import { jsonResponse } from "../http/respond.ts";

export const LockResponse = z.object({
  locked: z.boolean().describe("Whether a lockfile holds."),
  problem: z.string().optional().describe("Why the lockfile cannot be used. Every tool is then withheld."),
  differences: z.array(
    z.object({
      server: z.string(),
      tool: z.string(),
      kind: z.enum(["added", "removed", "changed"]),
      diff: z.array(z.string()).readonly().describe("Lines that begin with +, - or a space. @@ marks a gap."),
    }),
  ),
  unchecked: z.array(z.string()).describe("Servers whose tools are unknown: down, switched off or not started."),
});

export function lockRoutes(runtime: Runtime): Hono {
  return new Hono().get("/admin/lock", () => jsonResponse(JSON.stringify(stateOf(runtime))));
}

function stateOf(runtime: Runtime): z.infer<typeof LockResponse> {
  const { file } = runtime.servers.lock;
  if (!file || file.problem) return { locked: !!file, problem: file?.problem, differences: [], unchecked: [] };
  const { seen, unchecked } = scanRunning(runtime.servers, file.servers);
  return { locked: true, differences: differences(file.servers, seen), unchecked };
}
