/** Docker's default pools have about 30 large blocks, one to a network. A stack's many small networks share one. */
import { ToolrackError } from "../../errors/index.ts";
import { attempt, docker } from "./client.ts";
import { PROJECT_LABEL } from "./containers.ts";

const PREFIX = 24;

/** Makes the missing ones as Compose would. Docker picks each block, so it clashes with nothing that Docker knows of. */
export async function createNetworks(project: string, names: readonly string[]): Promise<void> {
  const existing = (await docker("network", "ls", "--format", "{{.Name}}")).split("\n");
  let free: string[] = [];
  for (const name of names.filter((wanted) => !existing.includes(wanted))) {
    const labels = ["--label", `${PROJECT_LABEL}=${project}`, "--label", `com.docker.compose.network=${name}`];
    const create = (...flags: string[]) => attempt(["docker", "network", "create", ...labels, ...flags, name]);
    const createInBlock = async (): Promise<boolean> => {
      const subnet = free.shift();
      return subnet !== undefined && (await create("--subnet", subnet)).ok;
    };
    const createFromPool = async (): Promise<void> => {
      const { ok, stderr } = await create();
      if (ok) return;
      const way = "If no address is left, run docker network prune, or widen default-address-pools in daemon.json.";
      throw new ToolrackError("docker_failed", `Docker cannot make the network ${name}: ${stderr.trim()}\n${way}`);
    };
    if (await createInBlock()) continue;
    await createFromPool();
    free = divide(await docker("network", "inspect", "--format", "{{range .IPAM.Config}}{{.Subnet}} {{end}}", name));
    if (free.length === 0) continue;
    await docker("network", "rm", name);
    // Another program may have taken the block in between.
    if (!(await createInBlock())) await createFromPool();
  }
}

/** Up to 256 subnets of the IPv4 block in the text. None where the block is already small. */
function divide(subnets: string): string[] {
  const [, start, third, prefix = PREFIX] = /(\d+\.\d+)\.(\d+)\.\d+\/(\d+)/.exec(subnets) ?? [];
  const spare = Math.min(PREFIX - Number(prefix), 8);
  return Array.from({ length: spare > 0 ? 2 ** spare : 0 }, (_, at) => `${start}.${Number(third) + at}.0/${PREFIX}`);
}
