import type { Environment } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";

/** By libpq's mode, the driver's. `require` and `verify-ca` check more than libpq's do, as the driver has them. */
const DRIVER_MODES = new Map([
  ["disable", "disable"],
  ["allow", "no-verify"],
  ["prefer", "no-verify"],
  ["no-verify", "no-verify"],
  ["require", "verify-full"],
  ["verify-ca", "verify-full"],
  ["verify-full", "verify-full"],
]);
const FILE_VARIABLES = { sslrootcert: "PGSSLROOTCERT", sslcert: "PGSSLCERT", sslkey: "PGSSLKEY" };
/** PostgreSQL's code for a connection that no line of pg_hba.conf admits. */
const NOT_ADMITTED = "28000";

export interface ConnectionUrls {
  readonly url: string;
  /** To try next, where TLS is only preferred. The driver has no such mode. */
  readonly plainUrl?: string;
}

export function connectionUrls(url: string, env: Environment): ConnectionUrls {
  const settings = new URL(url).searchParams;
  const written = settings.get("sslmode") || undefined;
  // These are the driver's own ways to choose.
  if (written ? settings.has("uselibpqcompat") && written !== "prefer" : settings.has("ssl")) return { url };
  const implies = [...Object.keys(FILE_VARIABLES), "sslnegotiation"].some((name) => settings.has(name));
  const mode = written ?? (implies ? "verify-full" : env.PGSSLMODE || "prefer");
  const driverMode = DRIVER_MODES.get(mode);
  if (driverMode === undefined) {
    const source = written ? "The database URL's sslmode" : "PGSSLMODE";
    throw new ToolrackError("usage", `${source} must be one of ${[...DRIVER_MODES.keys()].join(", ")}.`);
  }
  const inMode = (sslmode: string): string => {
    const changed = new URL(url);
    changed.searchParams.delete("uselibpqcompat");
    changed.searchParams.set("sslmode", sslmode);
    for (const [name, variable] of Object.entries(FILE_VARIABLES)) {
      const file = env[variable];
      // libpq reads "system" as the machine's own authorities, which are the driver's default.
      if (file && file !== "system" && sslmode !== "disable" && !settings.has(name))
        changed.searchParams.set(name, file);
    }
    return changed.href;
  };
  return { url: inMode(driverMode), ...((mode === "prefer" || mode === "allow") && { plainUrl: inMode("disable") }) };
}

export function lacksTls(error: unknown): boolean {
  return error instanceof Error && error.message === "The server does not support SSL connections";
}

/** A wrong password is not sent again without TLS. */
export function mayWorkWithoutTls(error: unknown): boolean {
  const code = String((error as { code?: unknown } | undefined)?.code);
  const isFailedHandshake = code === "EPROTO" || code.startsWith("ERR_SSL_");
  return lacksTls(error) || isFailedHandshake || code === NOT_ADMITTED;
}
