import { loadMiddleware } from "../call/middleware.ts";
import type { Runtime } from "../call/runtime.ts";
import { PIPE, stampOf } from "../config/files.ts";
import type { Config } from "../config/model.ts";
import { watchConfig, watchFiles } from "../config/watch.ts";
import { messageOf } from "../errors/index.ts";
import type { Gateway } from "../gateway/context.ts";
import { findAdminKey } from "../gateway/keys/admin-key.ts";

/** Reloads when the config or a file that it refers to changes, and on SIGHUP. Returns the function that stops it. */
export function reloadOnEdit(runtime: Runtime, reload: (config: Config) => Promise<void>): () => void {
  const { path } = runtime.config;
  if (path === undefined) return () => {};
  const onBroken = (error: unknown): void => {
    runtime.reloadError = messageOf(error);
    runtime.log.error({ cause: runtime.reloadError }, "the edited config is broken; the last good one still serves");
  };
  let queue = Promise.resolve();
  // In turn, so that an older config whose middleware loads slowly cannot replace a newer one.
  const onConfig = (config: Config): void => {
    const takeOn = async (): Promise<void> => {
      await loadMiddleware(config);
      reload(config).catch(onBroken);
      runtime.log.info({ path }, "reloaded the config");
    };
    queue = queue.then(takeOn).catch(onBroken);
  };
  const watch = watchConfig({ ...runtime.config, path }, onConfig, onBroken);
  process.on("SIGHUP", watch.reread);
  return watch.close;
}

/** While the file holds no key, nobody is the admin. Returns the function that stops it. */
export function followAdminKey({ keys, runtime, log }: Gateway, file: string): () => void {
  if (stampOf(file) === PIPE) return () => {};
  const reread = async (): Promise<void> => {
    try {
      const admin = await findAdminKey({ TOOLRACK_ADMIN_KEY_FILE: file });
      if (admin) runtime.secrets.add([admin.key]);
      keys.setAdminKey(admin?.key);
    } catch (error) {
      keys.setAdminKey(undefined);
      log.error({ cause: messageOf(error) }, "no admin key is accepted until its file holds one");
    }
  };
  let queue = Promise.resolve();
  // With no stamp, the first look reads the file, and so sees a key that was replaced during the start.
  return watchFiles([[file, undefined]], () => {
    queue = queue.then(reread);
  }).close;
}
