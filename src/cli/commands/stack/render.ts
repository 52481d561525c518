import { ToolrackError } from "../../../errors/index.ts";
import type { ClusterOptions } from "../../../stack/kubernetes/cluster.ts";
import { type Format, MOUNT_CHECKS } from "../../../stack/render/index.ts";
import { print, visible } from "../../output.ts";
import { renderFrom, type StackFlags } from "./flags.ts";

const CLUSTER_FLAGS: Record<keyof ClusterOptions, string> = {
  namespace: "--namespace",
  replicas: "--replicas",
  databaseSecret: "--database-secret",
  storeClaim: "--store-claim",
  sourceClaim: "--source-claim",
  buildClaim: "--build-claim",
  rebuildClaim: "--rebuild-claim",
};

export async function render(flags: StackFlags & ClusterOptions & { readonly format: Format }): Promise<void> {
  const [, stray] = Object.entries(CLUSTER_FLAGS).find(([option]) => option in flags) ?? [];
  if (stray && flags.format !== "kubernetes") {
    throw new ToolrackError("usage", `${stray} goes with --format kubernetes. Nothing was written.`);
  }
  const { written } = await renderFrom(flags, flags.format, MOUNT_CHECKS[flags.format]);
  print(visible(written.join("\n")));
}
