import { ToolrackError } from "../errors/index.ts";
import { IMAGE_REFERENCE } from "./fields.ts";
import type { Plan } from "./plan.ts";

/** The tags that `prepare` makes. Every other image is pulled. */
export function builtImages({ gateway, servers }: Plan): string[] {
  return [gateway.image, ...servers.filter(({ build }) => build).map(({ image }) => image)];
}

/** Where `prepare --push` puts a built image. Nowhere, if `docker_registry` is `local`. */
export function pushedAs({ dockerRegistry, file }: Plan, image: string): string | undefined {
  if (!dockerRegistry || dockerRegistry === "local") return undefined;
  // Docker takes only lowercase paths, and an owner's name on a registry is often written with capitals.
  const pushed = `${dockerRegistry.replace(/\/+$/, "").toLowerCase()}/${image}`;
  if (IMAGE_REFERENCE.test(pushed)) return pushed;
  // Not quoted, since a pasted address may hold a password.
  const rule = "must be local, or a host and a path with no scheme or login, such as registry.example/team";
  throw new ToolrackError("config_invalid", `${file}  docker_registry: ${rule}`);
}
