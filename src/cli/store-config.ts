/** Which config's rows a command works on, when it opens the store itself. */

import { findConfigFile } from "../config/find.ts";
import type { Config } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";
import type { Entrant } from "../store/configs.ts";
import type { Store } from "../store/store.ts";
import { tell } from "./output.ts";

/** `loaded` is absent where the config is broken. With no config in reach, the command sees the whole store. */
export async function visitConfig(
  store: Store,
  named: string | undefined,
  loaded: Config | undefined,
): Promise<Entrant | undefined> {
  const entrant = loaded ?? { path: findConfigFile({ named, env: process.env, cwd: process.cwd() }), secrets: [] };
  if (entrant.path === undefined) return undefined;
  await store.configs.visit(entrant);
  return entrant;
}

/** Without a config, the key is for the only one that the store knows, or for the first that it is used with. */
export async function enterForNewKey(store: Store, entrant: Entrant | undefined): Promise<void> {
  if (entrant) return entrant.gateway && store.configs.enter(entrant);
  const [only, ...others] = await store.configs.list();
  if (!only) return;
  if (others.length > 0) {
    const paths = [only, ...others].map(({ path }) => `\n  ${path || "(no file: set TOOLRACK_URL to its gateway)"}`);
    throw new ToolrackError(
      "usage",
      `A key belongs to one config, and none was found here. Name one with --config. The store knows these:${paths.join("")}`,
    );
  }
  store.configs.owner = only.id;
  if (only.path) tell(`No config was found here, so the key is for ${only.path}.`);
}
