import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { chownSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import pg from "pg";
import { program } from "./installed.ts";

export const DATABASE_PASSWORD = "password-of-the-tests";
const RELEASES = "/usr/lib/postgresql";
const NOBODY = 65534;

// PostgreSQL and PgBouncer refuse to run as root. A user who is root only in a namespace has no other id, so nests another.
const isRealRoot = readFileSync("/proc/self/uid_map", "utf8").includes("4294967295");
const asNobody = isRealRoot
  ? ["setpriv", `--reuid=${NOBODY}`, `--regid=${NOBODY}`, "--clear-groups", "--pdeathsig=QUIT"]
  : ["unshare", `--map-user=${NOBODY}`, `--map-group=${NOBODY}`];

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
    const rules =
      "hostssl plain_only all all reject\nhostnossl tls_only all all reject\nhost all all all scram-sha-256\n";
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
    await untilLogged(started, "ready to accept connections");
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

/** A PgBouncer in transaction mode before every database of the server at `url`, with `poolSize` sessions for each. */
export async function startPgBouncer(url: string, poolSize: number) {
  const [folder, port] = [mkdtempSync(join(tmpdir(), "toolrack-pgbouncer-")), await freePort()];
  if (isRealRoot) chownSync(folder, NOBODY, NOBODY);
  const settings = `[databases]
* = host=127.0.0.1 port=${new URL(url).port}
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = ${port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users
pool_mode = transaction
default_pool_size = ${poolSize}
server_round_robin = 1
`;
  writeFileSync(join(folder, "pgbouncer.ini"), settings, { mode: 0o644 });
  writeFileSync(join(folder, "users"), `"toolrack" "${DATABASE_PASSWORD}"\n`, { mode: 0o644 });
  const args = [...asNobody.slice(1), program("pgbouncer"), "pgbouncer.ini"];
  const pooler = spawn(asNobody[0], args, { cwd: folder, stdio: ["ignore", "ignore", "pipe"] });
  await untilLogged(pooler, "process up");
  return {
    /** The URL of the same database, through the pooler. */
    before: (direct: string) => Object.assign(new URL(direct), { port }).href,
    async remove() {
      if (pooler.kill("SIGKILL")) await once(pooler, "exit");
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

async function untilLogged(server: ReturnType<typeof spawn>, words: string) {
  let log = "";
  server.stderr.on("data", (text) => {
    log += text;
  });
  while (!log.includes(words)) {
    if (server.exitCode !== null) throw new Error(`The server did not start: ${log}`);
    await sleep(20);
  }
}

async function freePort() {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address();
  await once(probe.close(), "close");
  return port;
}
