import { setTimeout as sleep } from "node:timers/promises";
import { ToolrackError } from "../errors/index.ts";
import { PIPE, stampOf } from "./files.ts";
import { readConfigText } from "./load.ts";
import type { Config } from "./model.ts";
import { readConfigFile } from "./read.ts";

const POLL_MS = 250;
const SETTLE_MS = 100;

interface ConfigWatch {
  /** Reads it now, changed or not. */
  reread(): void;
  close(): void;
}

/** Follows the config's file and each file that it refers to. */
export function watchConfig(
  loaded: Pick<Config, "stamp" | "fileStamps" | "text"> & { readonly path: string },
  onConfig: (config: Config) => void,
  onBroken: (error: unknown) => void,
): ConfigWatch {
  const { path, stamp } = loaded;
  let good: Pick<Config, "fileStamps" | "text"> = loaded;
  let queue = Promise.resolve();
  let isClosed = false;

  const takeOn = (config: Config): void => {
    if (isClosed) return;
    good = config;
    referred.close();
    referred = watchFiles(config.fileStamps, reread);
    onConfig(config);
  };
  // A key that was replaced after a leak must not go on working because the config has a typo.
  const renewSecrets = async (): Promise<void> => {
    const hasChanged = [...good.fileStamps].some(([file, seen]) => stampOf(file) !== seen);
    if (hasChanged && good.text !== undefined) takeOn(await readConfigText(good.text, path));
  };
  const read = async (): Promise<void> => {
    if (stamp === PIPE) return renewSecrets();
    try {
      takeOn(await readSettled(path));
    } catch (error) {
      await renewSecrets();
      throw error;
    }
  };
  const reread = (): void => {
    queue = queue.then(read).catch(onBroken);
  };

  const own = watchFiles([[path, stamp]], reread);
  let referred = watchFiles(loaded.fileStamps, reread);
  return {
    reread,
    close() {
      isClosed = true;
      own.close();
      referred.close();
    },
  };
}

/**
 * Polls, which sees a save by rename, a swapped link and a file in a container's mount alike. It starts from the given
 * stamps: `fs.watchFile` starts from a file as it finds it, and would miss an edit made since the file was read.
 */
export function watchFiles(
  stamps: Iterable<readonly [path: string, stamp: string | undefined]>,
  onChange: () => void,
): { close(): void } {
  const seen = new Map(stamps);
  const timer = setInterval(() => {
    let hasChanged = false;
    for (const [path, before] of seen) {
      const now = stampOf(path);
      hasChanged ||= now !== before;
      seen.set(path, now);
    }
    if (hasChanged) onChange();
  }, POLL_MS).unref();
  return { close: () => clearInterval(timer) };
}

/** Half of a YAML file is often valid, and may lack its deny list. */
async function readSettled(path: string): Promise<Config> {
  const text = await readConfigFile(path);
  await sleep(SETTLE_MS);
  if (text !== (await readConfigFile(path))) return readSettled(path);
  if (text.trim() === "") throw new ToolrackError("config_syntax", `${path} is empty`);
  return readConfigText(text, path);
}
