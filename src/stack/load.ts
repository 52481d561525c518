import { ToolrackError } from "../errors/index.ts";
import { buildPlan } from "./build-plan.ts";
import { readConfiguration } from "./configuration.ts";
import { reviewBuildContexts } from "./guarded.ts";
import { reviewModels } from "./models.ts";
import type { Plan } from "./plan.ts";
import { readRegistry } from "./registry.ts";
import { type MountCheck, reviewMounts, reviewNames, reviewServerLists, reviewVariables } from "./review.ts";
import { findStackFile, readSettings, type StackOptions } from "./settings.ts";
import { SourceFile } from "./source-file.ts";

const LOOPBACK_URL = /^https?:\/\/(localhost|127(\.\d+){3}|\[::1\])([:/]|$)/i;

/** The plan, or one error that lists every fault. */
export async function loadStack(options: StackOptions = {}, mounts: MountCheck = "none"): Promise<Plan> {
  const file = await SourceFile.open(findStackFile(options));
  const configuration = readConfiguration(file);
  const { agents } = configuration;
  const flagFaults: string[] = [];
  const settings = readSettings(options, file.path, agents, flagFaults);
  const used = new Set(agents.flatMap(({ servers }) => servers));
  const registry = await readRegistry(settings.registry, used, options.env ?? process.env);
  if (options.registry && !registry.exists)
    flagFaults.push(`--registry: ${registry.folder} is not a folder that can be read`);
  const models = await reviewModels(file, agents, options);
  const plan = {
    ...buildPlan({ ...configuration, agents: models.agents }, registry, settings),
    modelsFile: models.file,
  };

  reviewServerLists(file, agents, registry);
  reviewNames(file, agents);
  reviewVariables(file, agents);
  reviewMounts(file, agents, plan, settings.sourceOnly, mounts);
  if (options.format !== "litellm") flagFaults.push(...reviewBuildContexts(plan));
  const faults = [...file.faults, ...registry.faults, ...models.faults, ...flagFaults];
  if (faults.length > 0) throw new ToolrackError("config_invalid", faults.join("\n"));

  const warnings = [...file.warnings, ...registry.warnings];
  if (LOOPBACK_URL.test(settings.llm?.url ?? "")) {
    warnings.push("--llm-url: loopback is the gateway's own container; this machine is host.docker.internal");
  }
  return { ...plan, warnings };
}
