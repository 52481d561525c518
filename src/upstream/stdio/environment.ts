import type { Environment } from "../../config/model.ts";

const SAFE_ON_UNIX = ["HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"];
const SAFE_ON_WINDOWS = [
  ...["APPDATA", "COMSPEC", "HOMEDRIVE", "HOMEPATH", "LOCALAPPDATA", "PATH", "PATHEXT", "PROCESSOR_ARCHITECTURE"],
  ...["PROGRAMDATA", "PROGRAMFILES", "PROGRAMFILES(X86)", "PROGRAMW6432", "SYSTEMDRIVE", "SYSTEMROOT", "TEMP"],
  ...["USERNAME", "USERPROFILE", "WINDIR"],
];

/** A child gets the safe variables and its own, and nothing else of the host's. */
export function childEnvironment(
  own: Readonly<Record<string, string>>,
  host: Environment = process.env,
  platform: NodeJS.Platform = process.platform,
): Record<string, string> {
  const windows = platform === "win32";
  const replaced = new Set(Object.keys(own).map((name) => (windows ? name.toUpperCase() : name)));
  const inherited = (windows ? SAFE_ON_WINDOWS : SAFE_ON_UNIX).flatMap((name) => {
    const value = host[name];
    // A value that starts with "()" is an exported shell function.
    return value === undefined || value.startsWith("()") || replaced.has(name) ? [] : [[name, value]];
  });
  return { ...Object.fromEntries(inherited), ...own };
}
