import { requireEngine } from "../../../stack/docker/client.ts";
import { removeProject, requireOwnProject, requireOwnStore } from "../../../stack/docker/containers.ts";
import { locateProject } from "../../../stack/docker/project.ts";
import { print } from "../../output.ts";
import type { StackFlags } from "./flags.ts";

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
