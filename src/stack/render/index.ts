import type { ClusterOptions } from "../kubernetes/cluster.ts";
import type { MountCheck } from "../load.ts";
import type { Plan } from "../plan.ts";
import type { StackOptions } from "../settings.ts";
import { renderCompose } from "./compose.ts";
import { renderKubernetes } from "./kubernetes.ts";
import { renderLitellm } from "./litellm.ts";

/** What a format wants on disk. */
export interface Rendering {
  /** Text by path within the output folder. */
  readonly files: Readonly<Record<string, string>>;
  /** Paths within the output folder that get a random key, unless they have one. */
  readonly keys: readonly string[];
  /** Files that hold those keys, so that they can be written only once the keys exist. */
  readonly withKeys?: Readonly<Record<string, (keyIn: (file: string) => string) => string>>;
  /** Absolute paths that must exist. */
  readonly folders: readonly string[];
  /** What the format cannot express, or had to assume. */
  readonly warnings: readonly string[];
}

export const RENDERERS = {
  compose: renderCompose,
  litellm: renderLitellm,
  kubernetes: renderKubernetes,
} satisfies Record<string, (plan: Plan, options?: ClusterOptions & StackOptions) => Rendering>;

export type Format = keyof typeof RENDERERS;

/** What each format needs of the mounted folders. */
export const MOUNT_CHECKS: Record<Format, MountCheck> = { compose: "render", litellm: "none", kubernetes: "none" };
