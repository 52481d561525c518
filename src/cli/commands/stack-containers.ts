import { didYouMean, ToolrackError } from "../../errors/index.ts";
import { attempt, findCompose, requireEngine } from "../../stack/docker/client.ts";
import { containersOf, removeProject, requireOwnProject, requireOwnStore } from "../../stack/docker/containers.ts";
import { locateProject } from "../../stack/settings.ts";
import { print } from "../output.ts";
import type { StackFlags } from "./stack.ts";

export async function down(flags: StackFlags): Promise<void> {
  const project = locateProject(flags);
  await requireEngine();
  await requireOwnProject(project);
  // A name alone says which stack is meant, from any folder.
  if (flags.name === undefined || flags.file !== undefined) await requireOwnStore(project);
  const { containers, networks } = await removeProject(project.name);
  if (containers + networks === 0) print(`No stack named ${project.name} is up.`);
  else
    print(
      `Removed the stack ${project.name} (containers: ${containers}, networks: ${networks}). Its keys and store are kept.`,
    );
}

interface LogsFlags extends StackFlags {
  readonly services: readonly string[];
  readonly follow?: boolean;
  readonly tail?: number;
}

export async function logs({ services, follow, tail, ...flags }: LogsFlags): Promise<void> {
  const { name } = locateProject(flags);
  await requireEngine();
  const known = (await containersOf(name)).map(({ service }) => service);
  if (known.length === 0) throw new ToolrackError("usage", `No stack named ${name} is up. Run toolrack stack up.`);
  const unknown = services.find((service) => !known.includes(service));
  if (unknown !== undefined) {
    const hint = didYouMean(unknown, known) || ` It has ${known.join(", ")}.`;
    throw new ToolrackError("usage", `The stack ${name} has no container for ${unknown}.${hint}`);
  }
  const options = [...(follow ? ["--follow"] : []), "--tail", String(tail ?? "all")];
  const { ok } = await attempt([...(await findCompose()), "-p", name, "logs", ...options, "--", ...services], "result");
  if (!ok) process.exitCode = 2;
}
