import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";

export const DATABASE_PASSWORD = "password-of-the-tests";
const RELEASES = "/usr/lib/postgresql";
const NOBODY = 65534;

/** One statement, on a connection of its own. */
export async function query(url: string, text: string) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  try {
    return (await client.query(text)).rows;
  } finally {
    await client.end();
  }
}

/** A PostgreSQL of its own, on loopback. Start it in `beforeAll`, and call `remove` in `afterAll`. */
export async function startPostgres({ tls = false } = {}) {
  const bin = join(RELEASES, String(Math.max(...readdirSync(RELEASES).map(Number))), "bin");
  const folder = mkdtempSync(join(tmpdir(), "toolrack-postgres-"));
  // PostgreSQL refuses to run as root. A user who is root only in a namespace has no other id, so nests another.
  const isRealRoot = readFileSync("/proc/self/uid_map", "utf8").includes("4294967295");
  const asNobody = isRealRoot
    ? ["setpriv", `--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups", "--pdeathsig=QUIT"]
    : ["unshare", `--map-user=${NOBODY}`, `--map-group=${NOBODY}`];
  const command = (program: string, ...args: string[]) =>
    [asNobody[0], [...asNobody.slice(1), join(bin, program), "-D", "data", ...args]] as const;
  if (isRealRoot) chownSync(folder, NOBODY, NOBODY);
  writeFileSync(join(folder, "password"), DATABASE_PASSWORD, { mode: 0o644 });
  const setUp = ["--username=toolrack", "--pwfile=password", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"];
  execFileSync(...command("initdb", ...setUp, "--no-sync"), { cwd: folder, stdio: "pipe" });

  if (tls) {
    const subject = ["-subj", "/CN=127.0.0.1", "-addext", "subjectAltName=IP:127.0.0.1"];
    const request = ["req", "-x509", "-newkey", "rsa:2048", "-nodes", "-keyout", "server.key", "-out", "server.crt"];
    execFileSync("openssl", [...request, ...subject], { cwd: join(folder, "data"), stdio: "pipe" });
    if (isRealRoot) chownSync(join(folder, "data", "server.key"), NOBODY, NOBODY);
    const rules = "hostssl plain_only all all reject\nhost all all all scram-sha-256\n";
    writeFileSync(join(folder, "data", "pg_hba.conf"), rules);
  }

  const port = await freePort();
  const urlOf = (database: string) => `postgres://toolrack:${DATABASE_PASSWORD}@127.0.0.1:${port}/${database}`;
  const url = urlOf("postgres");
  let server: ReturnType<typeof spawn> | undefined;
  let databases = 0;

  async function start() {
    if (server) return;
    const settings = ["-h", "127.0.0.1", "-p", String(port), "-k", "", "-c", "fsync=off", "-c", `ssl=${tls}`];
    // Longer than any test, so that a client which leaves a login unfinished hangs it.
    settings.push("-c", "authentication_timeout=600");
    const started = spawn(...command("postgres", ...settings), { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
    server = started;
    let log = "";
    started.stderr.on("data", (text) => {
      log += text;
    });
    while (!log.includes("ready to accept connections")) {
      if (started.exitCode !== null) throw new Error(`PostgreSQL did not start: ${log}`);
      await sleep(20);
    }
  }

  /** SIGINT drops every client and shuts down cleanly. SIGQUIT is a crash, which the next start recovers from. */
  async function stop(signal: "SIGINT" | "SIGQUIT" = "SIGINT") {
    const running = server;
    server = undefined;
    if (running?.kill(signal)) await once(running, "exit");
  }

  await start();
  return {
    url,
    /** With `tls`. It is its own issuer. */
    certificate: join(folder, "data", "server.crt"),
    start,
    stop,
    /** The URL of a new, empty database. */
    async newDatabase() {
      databases += 1;
      const name = `store_${databases}`;
      await query(url, `create database ${name}`);
      return urlOf(name);
    },
    async remove() {
      await stop("SIGQUIT");
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}
