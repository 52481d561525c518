import { type Command, Option } from "commander";
import { argsFileOption, argsOption, modeOption } from "./options.ts";

export function declareExplain(program: Command): void {
  program
    .command("explain")
    .description("say what a call would meet, and which line decides it; calls nothing")
    .argument("<tool>", "server:tool, or a bare name that only one server has")
    .option("--agent <name>", "as this agent of the config")
    .addOption(new Option("--key <alias>", "as this key of the gateway, by its alias or id").conflicts("agent"))
    .addOption(modeOption())
    .addOption(argsOption())
    .addOption(argsFileOption())
    .option("--json", "print JSON")
    .action(async (tool: string, _, command: Command) =>
      (await import("../commands/explain.ts")).explain(tool, command.optsWithGlobals()),
    );
}
