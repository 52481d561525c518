/**
 * An edit can narrow in ways that no check can apply, as with a new sandbox or middleware, and half a file must restart
 * nothing. So a call that such an edit concerns waits until the edit is taken on.
 */

import { isDeepStrictEqual } from "node:util";
import type { Config } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";
import { connectionSettings } from "../servers/pool.ts";
import { pollUntil } from "../upstream/wait.ts";
import { type Call, idOf, serverNameOf } from "./call.ts";
import { PATIENCE_SECONDS } from "./listing.ts";
import { lookUp, secondsLeft } from "./resolve.ts";

const POLL_MS = 50;

/** A doubt may last for hours, and the last good config serves through it. */
export function awaitsReload({ runtime: { config, servers, doubt }, target }: Call): boolean {
  const wayUnder = (one: Config): unknown => {
    const server = one.servers.get(serverNameOf(target) ?? "");
    return [server && connectionSettings(server), one.middleware.map((file) => [file, one.fileStamps.get(file)])];
  };
  return !doubt && (servers.newer ?? []).some((newer) => !isDeepStrictEqual(wayUnder(newer), wayUnder(config)));
}

export async function reloaded(call: Call): Promise<void> {
  const { runtime, options, target } = call;
  const began = performance.now();
  const isOver = (): boolean => options.signal?.aborted === true || runtime.closing.aborted || !awaitsReload(call);
  if (!(await pollUntil(isOver, Math.min(PATIENCE_SECONDS, secondsLeft(call)) * 1000, POLL_MS))) {
    const cause = "the config is still being saved, and changes how this call is made. Try again in a few seconds";
    throw new ToolrackError("server_unavailable", `${idOf(target)}: ${cause}. Nothing was called.`);
  }
  if (options.signal?.aborted) throw new ToolrackError("aborted", `${idOf(target)}: aborted before it was sent.`);
  call.waitedMs += performance.now() - began;
  call.hasWaited = true;
  await lookUp(call);
}
