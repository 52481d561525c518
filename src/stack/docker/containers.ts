/** What runs is found by Compose's labels, so none of this depends on a file that may have changed since. */

import { existsSync } from "node:fs";
import { join } from "node:path";
import { isSameFile } from "../../config/files.ts";
import { ToolrackError } from "../../errors/index.ts";
import { COMPOSE_FILE, GATEWAY_SERVICE, HOME_VOLUME, type Plan } from "../plan.ts";
import { attempt, docker } from "./client.ts";

export interface Container {
  readonly id: string;
  readonly service: string;
  /** Docker's word: created, running, restarting, exited and so on. */
  readonly state: string;
  readonly restarts: number;
  readonly exitCode: number;
  readonly outOfMemory: boolean;
  /** The Compose file that it was made from. */
  readonly file: string | undefined;
}

interface Inspected {
  readonly Id: string;
  readonly RestartCount: number;
  readonly State: { readonly Status: string; readonly ExitCode: number; readonly OOMKilled: boolean };
  readonly Config: { readonly Labels: Record<string, string> };
}

const LOG_LINES = 15;
const CRASH_LOOP_RESTARTS = 3;
export const PROJECT_LABEL = "com.docker.compose.project";
const ONE_OFF_LABEL = "com.docker.compose.oneoff";
const OWNER_LABEL = "toolrack.stack-file";

const ofProject = (project: string): string[] => ["--filter", `label=${PROJECT_LABEL}=${project}`];
const words = (text: string): string[] => text.match(/\S+/g) ?? [];
const containerIds = async (project: string): Promise<string[]> =>
  words(await docker("ps", "--all", "--quiet", ...ofProject(project)));

export async function containersOf(project: string): Promise<Container[]> {
  const ids = await containerIds(project);
  if (ids.length === 0) return [];
  // One that has gone in between fails the command, and the others are still printed.
  const inspected: Inspected[] = JSON.parse((await attempt(["docker", "container", "inspect", ...ids])).stdout || "[]");
  return inspected
    .filter(({ Config }) => Config.Labels[ONE_OFF_LABEL] !== "True")
    .map(({ Id, RestartCount, State, Config }) => ({
      id: Id,
      service: Config.Labels["com.docker.compose.service"] ?? Id,
      state: State.Status,
      restarts: RestartCount,
      exitCode: State.ExitCode,
      outOfMemory: State.OOMKilled,
      file: Config.Labels["com.docker.compose.project.config_files"],
    }))
    .sort((one, other) => one.service.localeCompare(other.service));
}

/** Flags of `docker run` for a container that is no service, and that `removeProject` finds all the same. */
export function oneOffLabels(project: string): string[] {
  return ["--label", `${PROJECT_LABEL}=${project}`, "--label", `${ONE_OFF_LABEL}=True`];
}

/** A stack is named after its folder, and so is a user's own Compose project there, which must come to no harm. */
export async function requireOwnProject({ name, out }: Pick<Plan, "name" | "out">): Promise<void> {
  const containers = await containersOf(name);
  const isOurs = ({ service, file }: Container): boolean =>
    service === GATEWAY_SERVICE || file === join(out, COMPOSE_FILE);
  if (containers.length === 0 || containers.some(isOurs)) return;
  const message = `The Compose project ${name} runs from ${containers[0]?.file} and is not this stack. Choose another --name.`;
  throw new ToolrackError("usage", message);
}

/** Folders of one name give their stacks one name, and so one store. A stack that has moved keeps its own. */
export async function requireOwnStore({ name, file }: Pick<Plan, "name" | "file">): Promise<void> {
  const format = `{{index .Labels "${OWNER_LABEL}"}}`;
  const { stdout } = await attempt(["docker", "volume", "inspect", "--format", format, `${name}_${HOME_VOLUME}`]);
  const owner = stdout.trim();
  if (!existsSync(owner) || isSameFile(owner, file)) return;
  throw new ToolrackError(
    "usage",
    `The name ${name} and its store belong to the stack ${owner}. Choose another --name.`,
  );
}

/** Makes the volume as Compose would, with its owner noted. Docker leaves one that exists as it is. */
export async function createStore({ name, file }: Pick<Plan, "name" | "file">): Promise<void> {
  const labels = [`${PROJECT_LABEL}=${name}`, `com.docker.compose.volume=${HOME_VOLUME}`, `${OWNER_LABEL}=${file}`];
  await docker("volume", "create", ...labels.flatMap((label) => ["--label", label]), `${name}_${HOME_VOLUME}`);
}

/** Nothing for a container that runs, or may still come up. */
export function whyDead(container: Container | undefined): string | undefined {
  if (!container) return "it has no container";
  const { state, restarts, exitCode, outOfMemory } = container;
  const how = outOfMemory ? "ran out of memory" : `exited with code ${exitCode}`;
  if (state === "restarting" && restarts >= CRASH_LOOP_RESTARTS) return `it ${how}, and keeps restarting`;
  return state === "exited" || state === "dead" ? `it ${how}` : undefined;
}

export async function lastLogLines({ id }: Container): Promise<string> {
  return (await attempt(["docker", "logs", "--tail", String(LOG_LINES), id])).all.trimEnd();
}

/** Returns how many of each were removed. */
export async function removeProject(project: string): Promise<{ containers: number; networks: number }> {
  const containers = await containerIds(project);
  if (containers.length > 0) {
    await attempt(["docker", "stop", ...containers]);
    await attempt(["docker", "rm", "--force", "--volumes", ...containers]);
    // A one-off container removes itself when stopped, so only what is still there is a failure.
    const left = await containerIds(project);
    if (left.length > 0) await docker("rm", "--force", "--volumes", ...left);
  }
  const networks = words(await docker("network", "ls", "--quiet", ...ofProject(project)));
  for (const network of networks) {
    // An agent that was started elsewhere and joined is not the stack's to end, but it would keep the network.
    const guests = await docker("network", "inspect", "--format", "{{range .Containers}}{{.Name}} {{end}}", network);
    for (const guest of words(guests)) await docker("network", "disconnect", "--force", network, guest);
    await docker("network", "rm", network);
  }
  return { containers: containers.length, networks: networks.length };
}
