import { isDeepStrictEqual } from "node:util";
import type { Mode } from "../../config/model.ts";
import { ToolrackError } from "../../errors/index.ts";
import { waitFor } from "../../upstream/wait.ts";
import { loadOrTell } from "../local.ts";
import { tell } from "../output.ts";
import { PASSED_SIGNALS, type RunningCommand, startCommand, statusAfter } from "../run/command.ts";
import { commandEnvironment } from "../run/environment.ts";
import { openPrivateGateway } from "../run/private-gateway.ts";

interface RunFlags {
  readonly config?: string;
  readonly agent?: string;
  readonly mode?: Mode;
}

export async function run(words: string[], flags: RunFlags): Promise<void> {
  // Without "--", the -c of `sh -c` is read as --config.
  if (!words[0] || !isDeepStrictEqual(process.argv.slice(-words.length), words)) {
    throw new ToolrackError("usage", "Put the command last, after --: toolrack run [options] -- COMMAND");
  }
  const config = await loadOrTell(flags.config);
  const { gateway, key } = await openPrivateGateway(config, flags);
  const { runtime, url } = gateway;

  let command: RunningCommand | undefined;
  const early = new AbortController();
  for (const name of PASSED_SIGNALS) process.on(name, () => (command ? command.passOn(name) : early.abort(name)));
  try {
    await waitFor(runtime.servers.startAll(), { signal: early.signal });
    const failures = runtime.servers
      .status()
      .flatMap(({ name, error }) => (error ? [`${name} is unavailable: ${error}`] : []));
    for (const line of [...config.warnings, ...config.unresolved, ...failures])
      tell(`warning: ${runtime.redact(line)}`);
    command = startCommand(words, commandEnvironment(process.env, config, { url, key }), gateway.log);
    process.exitCode = await command.status;
  } catch (error) {
    if (!early.signal.aborted) throw error;
    process.exitCode = statusAfter(early.signal.reason);
  } finally {
    await gateway.close(AbortSignal.abort());
  }
}
