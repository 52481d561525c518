import { type Command, Option } from "commander";
import { readSeconds, repeated, wholeNumber } from "./options.ts";

export function declareStackCommands(program: Command): void {
  const stack = program.command("stack").description("run a container for each agent and server, behind a gateway");
  const subcommand = (name: string, description: string): Command =>
    withStackFlags(stack.command(name).description(description));

  subcommand("check", "report every fault of the configuration and the registry").action(async (flags) =>
    (await import("../commands/stack.ts")).checkStack(flags),
  );
  subcommand("prepare", "build or pull each image")
    .option("--push", "also push the built ones to docker_registry")
    .option("--platform <os/arch>", "what the images are for, such as linux/amd64 (default: the engine's own)")
    .action(async (flags) => (await import("../commands/stack.ts")).prepare(flags));
  subcommand("render", "write the stack's files, without Docker")
    .addOption(
      new Option("--format <format>", "what to write").choices(["compose", "litellm", "kubernetes"]).default("compose"),
    )
    .optionsGroup("For Kubernetes:")
    .option("--namespace <name>", "the objects' namespace")
    .option("--replicas <count>", "how many gateways (default: 1)", wholeNumber(1, 9999))
    .option("--database-secret <name>", 'the Secret whose "url" is that of PostgreSQL')
    .option("--store-claim <name>", "a claim of your own for the gateway's store, where there is no database")
    .option("--source-claim <name>", "the claim that holds the source")
    .option("--build-claim <agent=name>", "the claim that holds an agent's build output; repeatable", repeated)
    .option("--rebuild-claim <name>", "the shared claim for rebuilds")
    .action(async (flags) => (await import("../commands/stack.ts")).render(flags));
  subcommand("up", "start the stack, and wait for every sidecar's tools")
    .option("--timeout <seconds>", "how long to wait for them", readSeconds, 120)
    .action(async (flags) => (await import("../commands/stack.ts")).up(flags));
  subcommand("down", "remove the stack's containers and networks").action(async (flags) =>
    (await import("../commands/stack-containers.ts")).down(flags),
  );
  subcommand("status", "show each container's state")
    .option("--json", "print JSON")
    .action(async (flags) => (await import("../commands/stack.ts")).showStack(flags));
  subcommand("logs", "print the containers' logs")
    .argument("[services...]", "only these")
    .option("--follow", "keep printing")
    .option("--tail <lines>", "only the last lines of each", wholeNumber())
    .action(async (services, flags) => (await import("../commands/stack-containers.ts")).logs({ ...flags, services }));
}

function withStackFlags(command: Command): Command {
  return command
    .option("-f, --file <file>", "the compose configuration (default: crs-compose.yaml or compose.yaml)")
    .option("--registry <dir>", "the server definitions (default: registry/mcp beside the file)")
    .option("--name <name>", "the stack's name (default: that of the file's folder)")
    .option("--out <dir>", "where rendered files and keys go (default: .toolrack-stack beside the file)")
    .option("--target-source <dir>", "the source that agents and sidecars read")
    .option("--build-out <agent=dir>", "an agent's build output; repeatable", repeated)
    .option("--rebuild-out <dir>", "the shared folder for rebuilds (default: rebuild-out in --out)")
    .option("--source-only", "the run has no build output")
    .option("--cgroup-parent <agent=path>", "a cgroup in place of the agent's limits; repeatable", repeated)
    .option("--llm-url <url>", "the model upstream")
    .option("--llm-key-env <name>", "the variable that holds the model upstream's key")
    .option("--llm-cli <command>", "the command that the prompt note names")
    .option("--share-networks", "put every sidecar on the shared networks, where it is reached without a key")
    .option("--publish <[host:]port>", "publish the gateway's port, on loopback unless a host is given")
    .option(
      "--base-image <image>",
      "the base of the gateway's image (default: node:22-slim), and BASE_IMAGE in builds",
    );
}
