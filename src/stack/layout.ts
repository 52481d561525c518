/** Files within the output folder. The gateway sees its own under `GATEWAY_FOLDER`, by the same names. */
export const COMPOSE_FILE = "compose.yaml";
export const GATEWAY_CONFIG_FILE = "gateway.yaml";
export const ADMIN_KEY_FILE = "admin.key";
export const KEYS_FOLDER = "keys";
/** Names the configuration that the folder was rendered from. */
export const OWNER_NOTE = ".rendered-from";
export const REBUILD_FOLDER = "rebuild-out";
/** Mounted where no source was named. */
export const SOURCE_FOLDER = "target-source";

export function keyFile(agent: string): string {
  return `${KEYS_FOLDER}/${agent}.key`;
}

/** The Docker volume that has the gateway's store. Compose puts the stack's name before it. */
export const HOME_VOLUME = "gateway-home";

/** Paths within containers. */
export const GATEWAY_FOLDER = "/etc/toolrack";
export const GATEWAY_HOME = "/var/lib/toolrack";
export const AGENT_KEY_PATH = "/run/secrets/toolrack.key";
