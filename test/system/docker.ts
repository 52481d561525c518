/** A Docker engine of the tests' own, in their network namespace, with a base image made from this machine's Node. */

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import {
  cpSync,
  mkdirSync,
  mkdtempSync,
  openSync,
  readFileSync,
  realpathSync,
  rmSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { vi } from "vitest";
import { program } from "./installed.ts";

export const BASE_IMAGE = "toolrack-test-base:latest";

/** What the native addons of SQLite and ast-grep link to, beyond what Node does. */
const ADDON_LIBRARIES = ["librt.so.1", "libutil.so.1", "libdl.so.2", "libpthread.so.0"];

export type Engine = Awaited<ReturnType<typeof startEngine>>;

export async function startEngine() {
  program("docker-compose");
  const folder = mkdtempSync(join(tmpdir(), "dockerd-"));
  const at = (name: string) => join(folder, name);
  const env = { PATH: process.env.PATH, DOCKER_HOST: `unix://${at("docker.sock")}`, DOCKER_CONFIG: at("client") };

  /** Never rejects, so that a test can expect a refusal. */
  const attempt = (...args: string[]) =>
    promisify(execFile)(program("docker"), args, { env }).then(
      (output) => ({ code: 0, ...output }),
      ({ code, stdout, stderr }: { code: number; stdout: string; stderr: string }) => ({ code, stdout, stderr }),
    );
  const docker = async (...args: string[]) => {
    const { code, stdout, stderr } = await attempt(...args);
    if (code !== 0) throw new Error(`docker ${args.join(" ")}: ${stderr}`);
    return stdout.trim();
  };

  const settings = {
    hosts: [env.DOCKER_HOST],
    "data-root": at("data"),
    "exec-root": at("run"),
    pidfile: at("docker.pid"),
    "shutdown-timeout": 1,
  };
  writeFileSync(at("daemon.json"), JSON.stringify(settings));
  const log = openSync(at("log"), "w");
  // In a mount namespace of its own, the engine's mounts end with it.
  const daemon = spawn("unshare", ["--mount", program("dockerd"), "--config-file", at("daemon.json")], {
    stdio: ["ignore", log, log],
  });
  const exited = once(daemon, "exit");
  const stop = async () => {
    daemon.kill("SIGTERM");
    await exited;
    // It would make the next test file think that it is on a real network.
    await promisify(execFile)("ip", ["link", "delete", "docker0"]).catch(() => {});
    rmSync(folder, { recursive: true, force: true });
  };

  try {
    packBaseImage(at("base"), at("base.tar"));
    await vi.waitFor(() => docker("version"), { timeout: 30_000, interval: 200 });
    await docker("import", "--change", "ENV PATH=/usr/local/bin:/usr/bin:/bin", at("base.tar"), BASE_IMAGE);
  } catch (cause) {
    const lastLines = readFileSync(at("log"), "utf8").slice(-2000);
    await stop();
    throw new Error(`The Docker engine did not start. It needs root.\n${lastLines}`, { cause });
  }
  return { env, docker, attempt, stop };
}

function packBaseImage(root: string, archive: string) {
  const copy = (from: string, to = from) => cpSync(realpathSync(from), join(root, to));
  const linked = execFileSync("ldd", [process.execPath], { encoding: "utf8" }).match(/\/\S+/g) ?? [];
  const libc = linked.find((path) => path.includes("/libc.so")) ?? "";
  for (const library of [...linked, ...ADDON_LIBRARIES.map((name) => join(libc, "..", name))]) {
    // A Node that brings libraries of its own finds them by their place beside it.
    copy(library, library.replace(`${dirname(process.execPath)}/`, "usr/local/bin/"));
  }
  copy(process.execPath, "usr/local/bin/node");

  const busybox = program("busybox");
  copy(busybox, "bin/busybox");
  for (const folder of ["usr/bin", "etc", "tmp", "root"]) mkdirSync(join(root, folder), { recursive: true });
  for (const applet of execFileSync(busybox, ["--list"], { encoding: "utf8" }).trim().split("\n")) {
    if (applet !== "busybox") symlinkSync("/bin/busybox", join(root, applet === "env" ? "usr/bin" : "bin", applet));
  }
  writeFileSync(join(root, "etc/passwd"), "root:x:0:0::/root:/bin/sh\nnode:x:1000:1000::/tmp:/bin/sh\n");
  writeFileSync(join(root, "etc/group"), "root:x:0:\nnode:x:1000:\n");
  execFileSync("chmod", ["1777", join(root, "tmp")]);
  execFileSync("tar", ["-C", root, "-cf", archive, "."]);
}
