import { createHash } from "node:crypto";
import { mkdir, readdir, readFile, rm, stat, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { toolrackHome } from "../config/home.ts";
import { expiredBefore, type Kept, type OutputStore, overLimits } from "./store.ts";

/** Under the home, for callers that have no gateway. Text is kept as JSON, which holds even half a character. */
export function fileOutputs(scope: string, folder = join(toolrackHome(), "outputs")): OutputStore {
  const prefix = `${createHash("sha256").update(scope).digest("hex").slice(0, 16)}-`;
  return {
    async save(id, text) {
      await mkdir(folder, { recursive: true, mode: 0o700 });
      await writeFile(join(folder, prefix + id), JSON.stringify(text), { mode: 0o600, flag: "wx" });
      const all = (await Promise.all((await readdir(folder)).map((name) => look(folder, name)))).flat();
      const expired = all.filter(({ savedAt }) => savedAt < expiredBefore());
      const crowdedOut = overLimits(all.filter((file) => file.id.startsWith(prefix)));
      await Promise.all([...expired, ...crowdedOut].map((file) => rm(join(folder, file.id), { force: true })));
    },
    async load(id) {
      const [file] = await look(folder, prefix + id);
      if (!file || file.savedAt < expiredBefore()) return undefined;
      return JSON.parse(await readFile(join(folder, file.id), "utf8"));
    },
  };
}

/** Another process may have removed it. */
function look(folder: string, name: string): Promise<Kept[]> {
  return stat(join(folder, name)).then(
    ({ mtimeMs, size }) => [{ id: name, savedAt: mtimeMs, bytes: size }],
    () => [],
  );
}
