import { homedir } from "node:os";
import { join, resolve } from "node:path";
import type { Environment } from "./model.ts";

export function userHome(env: Environment): string {
  return (process.platform === "win32" ? env.USERPROFILE : env.HOME) || homedir();
}

export function toolrackHome(env: Environment = process.env): string {
  return env.TOOLRACK_HOME ? resolve(env.TOOLRACK_HOME) : join(userHome(env), ".toolrack");
}

/** Makes a path absolute. No shell has seen a path that comes from a file, so `~` is read here. */
export function resolvePath(path: string, folder: string, env: Environment): string {
  return /^~($|[\\/])/.test(path) ? join(userHome(env), path.slice(1)) : resolve(folder, path);
}

/** Whether a path is one of the folders, or lies below one. Links are not followed. */
export function isWithin(path: string, folders: readonly string[]): boolean {
  return folders.some((folder) => join(path, "/").startsWith(join(folder, "/")));
}
