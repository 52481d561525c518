import { join } from "node:path";
import { ToolrackError } from "../../errors/index.ts";
import type { Plan } from "../plan.ts";
import { findStackFile, readSettings, type StackOptions } from "../settings.ts";

/** Which stack the flags mean, without reading its configuration, which may be broken or gone by now. */
export function locateProject({ file, name, out }: StackOptions): Pick<Plan, "name" | "out" | "file"> {
  const faults: string[] = [];
  const path = name !== undefined && file === undefined ? join(process.cwd(), "compose.yaml") : findStackFile({ file });
  const settings = readSettings({ ...(name !== undefined && { name }), out }, path, [], faults);
  if (faults.length > 0) throw new ToolrackError("usage", faults.join("\n"));
  return settings;
}
