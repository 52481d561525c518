import type { Config } from "../config/model.ts";
import { watchConfig } from "../config/watch.ts";
import { messageOf } from "../errors/index.ts";
import type { Fleet } from "../rack/fleet.ts";

/** Reloads when the config or a file that it refers to changes, and on SIGHUP. Returns the function that stops it. */
export function reloadOnEdit(fleet: Fleet, reload: (config: Config) => Promise<void>): () => void {
  const { path } = fleet.config;
  if (path === undefined) return () => {};
  const onBroken = (error: unknown): void => {
    fleet.reloadError = messageOf(error);
    fleet.log.error({ cause: fleet.reloadError }, "the edited config is broken; the last good one still serves");
  };
  const onConfig = (config: Config): void => {
    reload(config).catch(onBroken);
    fleet.log.info({ path }, "reloaded the config");
  };
  const watch = watchConfig({ ...fleet.config, path }, onConfig, onBroken);
  process.on("SIGHUP", watch.reread);
  return watch.close;
}
