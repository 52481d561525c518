import { loadMiddleware } from "../call/middleware.ts";
import type { Runtime } from "../call/runtime.ts";
import { PIPE, stampOf } from "../config/files.ts";
import type { Config } from "../config/model.ts";
import { messageOf } from "../errors/index.ts";
import type { Gateway } from "../gateway/context.ts";
import { findAdminKey } from "../gateway/keys/admin-key.ts";
import { POLL_MS } from "../lock/watch.ts";

/** Reloads when the config or a file that goes with it changes, and on SIGHUP. Returns the function that stops it. */
export function reloadOnEdit({ watch, log }: Runtime, reload: (config: Config) => Promise<void>): () => void {
  if (!watch) return () => {};
  watch.followConfig({
    prepare: loadMiddleware,
    takeOn(snapshot) {
      reload(snapshot).catch((error) => log.error({ cause: messageOf(error) }, "the reload did not finish"));
      log.info({ path: snapshot.path }, "reloaded the config");
    },
  });
  process.on("SIGHUP", () => void watch.look({ isDone: true }));
  return () => watch.close();
}

/** While the file holds no key, nobody is the admin. Returns the function that stops it. */
export function followAdminKey({ keys, runtime, log }: Gateway, file: string): () => void {
  if (stampOf(file) === PIPE) return () => {};
  // With no stamp, the next look reads the file: it sees a key that was replaced during the start, and repeats a failed read.
  let accepted: string | undefined;
  let reported: string | undefined;
  const look = async (): Promise<void> => {
    const stamp = stampOf(file);
    if (stamp === accepted) return;
    try {
      const admin = await findAdminKey({ TOOLRACK_ADMIN_KEY_FILE: file });
      if (admin) runtime.secrets.add([admin.key]);
      keys.setAdminKey(admin?.key);
      [accepted, reported] = [stamp, undefined];
    } catch (error) {
      const cause = messageOf(error);
      if (cause === reported) return;
      [accepted, reported] = [undefined, cause];
      keys.setAdminKey(undefined);
      log.error({ cause }, "no admin key is accepted until its file holds one");
    }
  };
  let queue = Promise.resolve();
  const timer = setInterval(() => {
    queue = queue.then(look);
  }, POLL_MS).unref();
  return () => clearInterval(timer);
}
