import { CommanderError } from "commander";
import { messageOf } from "../errors/index.ts";
import { tell, watchOutput } from "./output.ts";
import { createProgram } from "./program.ts";

const LINGER_MS = 2000;

watchOutput();

// Node would exit with 0 from a command that waits for something that can no longer happen.
const onStranded = (): void => fail(new Error("The command stopped before it had finished."));
process.once("beforeExit", onStranded);

const run = (): Promise<unknown> => createProgram(process.argv[2]).parseAsync();

run()
  .catch(async (error: unknown) => {
    const canAsk = process.stdin.isTTY && process.stderr.isTTY;
    // A command looks for its config before it does anything, so it can start over.
    if (canAsk && (await (await import("./commands/trust.ts")).askToTrust(error))) return run();
    throw error;
  })
  .catch(fail)
  .finally(() => {
    process.off("beforeExit", onStranded);
    // Middleware may have left a timer or a socket open. It gets a moment to flush, once the output has been taken.
    process.stdout.write("", () => setTimeout(() => process.exit(), LINGER_MS).unref());
  });

function fail(error: unknown): void {
  const alreadyPrinted = error instanceof CommanderError;
  if (!alreadyPrinted) tell(messageOf(error));
  // Setting the code, where `process.exit` would not wait, lets a slow reader have all of the output.
  process.exitCode = alreadyPrinted && error.exitCode === 0 ? 0 : 2;
}
