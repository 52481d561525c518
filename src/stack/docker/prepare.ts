import { ToolrackError } from "../../errors/index.ts";
import { builtImages, pushedAs } from "../images.ts";
import type { Plan, Server } from "../plan.ts";
import { attempt, type Command, docker, hasImage } from "./client.ts";
import { buildGatewayImage } from "./gateway-image.ts";

interface Step {
  readonly title: string;
  run(): Promise<boolean>;
}

export interface ImageOptions {
  readonly baseImage?: string;
  /** Such as `linux/arm64`. Without it, the engine's own. */
  readonly platform?: string;
}

function buildCommand(image: string, build: NonNullable<Server["build"]>, flags: readonly string[]): Command {
  return ["docker", "build", "-f", build.dockerfile, "-t", image, ...flags, build.context];
}

/** Builds or pulls every image, going on past a failure. Returns the titles of the steps that failed. */
export async function prepareImages(
  plan: Plan,
  { baseImage, platform }: ImageOptions,
  tell: (line: string) => void,
): Promise<string[]> {
  const base = baseImage === undefined ? [] : ["--build-arg", `BASE_IMAGE=${baseImage}`];
  const target = platform === undefined ? [] : [`--platform=${platform}`];
  const builds = plan.servers.flatMap(({ name, image, build }): Step[] => {
    if (!build) return [];
    const run = async (): Promise<boolean> =>
      (await attempt(buildCommand(image, build, [...base, ...target]), "progress")).ok;
    return [{ title: `build ${name} as ${image}`, run }];
  });
  const built = builtImages(plan);
  const used = [...plan.servers.map(({ image }) => image), ...plan.agents.flatMap((a) => a.container?.image ?? [])];
  const pulled = [...new Set(used)].filter((image) => !built.includes(image));
  const steps: Step[] = [
    // First, since the other images may be based on it.
    {
      title: `build the gateway as ${plan.gateway.image}`,
      run: () => buildGatewayImage(plan.gateway.image, baseImage, target),
    },
    ...builds,
    ...pulled.map((image) => ({ title: `pull ${image}`, run: () => pull(image, target, tell) })),
  ];
  return runSteps(steps, tell);
}

/** Checks at once that there is a registry, and returns the work to do once the images are built. */
export function planPush(plan: Plan, tell: (line: string) => void): () => Promise<string[]> {
  const steps = builtImages(plan).map((image): Step => {
    const target = pushedAs(plan, image);
    if (!target)
      throw new ToolrackError(
        "usage",
        `--push needs a registry, but ${plan.file} has no docker_registry other than local.`,
      );
    const run = async (): Promise<boolean> => {
      const built = await docker("image", "inspect", "--format", "{{.Os}}/{{.Architecture}}", "--", image);
      tell(`note: the image is for ${built}; for nodes of another kind, give --platform`);
      return (
        (await attempt(["docker", "tag", "--", image, target], "progress")).ok &&
        (await attempt(["docker", "push", "--", target], "progress")).ok
      );
    };
    return { title: `push ${target}`, run };
  });
  return () => runSteps(steps, tell);
}

async function runSteps(steps: readonly Step[], tell: (line: string) => void): Promise<string[]> {
  const failed: string[] = [];
  for (const [index, { title, run }] of steps.entries()) {
    tell(`[${index + 1}/${steps.length}] ${title}`);
    if (!(await run())) failed.push(title);
  }
  return failed;
}

async function pull(image: string, flags: readonly string[], tell: (line: string) => void): Promise<boolean> {
  if ((await attempt(["docker", "pull", ...flags, "--", image], "progress")).ok) return true;
  const isLocal = await hasImage(image);
  if (isLocal) tell(`note: ${image} cannot be pulled, so the local image is used`);
  return isLocal;
}
