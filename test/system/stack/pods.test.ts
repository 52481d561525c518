/** The example fleet under a real kubelet. The tests follow one stack from `prepare` to the cluster's end, in order. */

import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, cpSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { connect, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pipeline } from "node:stream";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, beforeEach, expect, it, vi } from "vitest";
import { parse, stringify } from "yaml";
import { runCli } from "../../support/cli.ts";
import { type Cluster, KERNEL_SETTINGS, startCluster, TESTS_ADDRESS } from "../cluster.ts";
import { BASE_IMAGE, type Engine, startEngine } from "../docker.ts";
import { npmPackage } from "../installed.ts";
import { query, startPostgres } from "../postgres.ts";

const EXAMPLE = fileURLToPath(new URL("../../../examples/fleet", import.meta.url));
const [GATEWAY, FINDER, PATCHER, QUITTER] = ["toolrack-gateway", "bug-finder", "patcher", "quitter"].map(
  (part) => `fleet-${part}`,
);
const PATTERN = "pattern=execSync($COMMAND)";
const MATCH = "lib/archive.js:5: execSync(`tar -cz ${folder}`)";
const PATIENCE = { timeout: 180_000, interval: 500 };
const [ENDED_BY_SIGTERM, ENDED_BY_SIGKILL] = [143, 137];

const cwd = mkdtempSync(join(tmpdir(), "pods-"));
const machineBefore = machineState();
let cluster: Cluster;
let engine: Engine;
let postgres: Awaited<ReturnType<typeof startPostgres>>;
/** PostgreSQL listens on the tests' loopback, which pods do not have. */
const relay = createServer((pod) =>
  pipeline(pod, connect(Number(new URL(postgres.url).port), "127.0.0.1"), pod, () => {}),
);

// Building images takes minutes on a busy machine.
vi.setConfig({ testTimeout: 600_000, hookTimeout: 180_000 });

const read = (path: string) => readFileSync(join(cwd, path), "utf8");
const podsOf = (name: string) => cluster.list("pods", `--selector=app.kubernetes.io/name=${name}`);
const inside = (agent: string, ...command: string[]) =>
  cluster.attempt(["exec", `job/${agent}`, "--container=agent", "--", ...command]);
const findCode = async (agent: string) => (await inside(agent, "toolrack", "call", "find_code", PATTERN)).stdout;

function machineState() {
  const settings = [...Object.keys(KERNEL_SETTINGS), "net/netfilter/nf_conntrack_max", "kernel/hostname"];
  return {
    settings: settings.map((path) => `${path}=${readFileSync(`/proc/sys/${path}`, "utf8")}`),
    mounts: readFileSync("/proc/self/mounts", "utf8").match(/^.*(kubelet|containerd|cluster-|\/proc\/sys).*$/gm),
  };
}

async function stack(...args: string[]) {
  const { code, stderr } = await runCli(["stack", ...args, "--name=fleet"], { cwd, env: engine.env });
  expect(code, stderr).toBe(0);
}

async function renderAndApply(...flags: string[]) {
  await stack("render", "--format=kubernetes", "--namespace=agents", ...flags);
  const files = ["kubernetes-secrets.yaml", "kubernetes.yaml"].map(
    (name) => `--filename=${cwd}/.toolrack-stack/${name}`,
  );
  await cluster.kubectl("apply", "--validate=strict", ...files);
  await cluster.publishServices();
}

/** A rollout counts as done while its old pods are still stopping, so this waits for them too. */
async function untilGatewaysAre(replicas: number) {
  await cluster.kubectl("rollout", "status", `deployment/${GATEWAY}`, "--timeout=240s");
  await expect.poll(() => podsOf(GATEWAY), PATIENCE).toHaveLength(replicas);
}

const namespace = (name: string, level: string) => ({
  apiVersion: "v1",
  kind: "Namespace",
  metadata: { name, labels: { "pod-security.kubernetes.io/enforce": level } },
});

/** A folder of the fleet as a volume, for one claim. */
function volume(claim: string, folder: string) {
  mkdirSync(join(cwd, folder), { recursive: true });
  const onTheNode = { matchExpressions: [{ key: "kubernetes.io/hostname", operator: "Exists" }] };
  const spec = {
    capacity: { storage: "5Gi" },
    accessModes: ["ReadWriteOnce"],
    local: { path: join(cwd, folder) },
    claimRef: { namespace: "agents", name: claim },
    nodeAffinity: { required: { nodeSelectorTerms: [onTheNode] } },
  };
  return { apiVersion: "v1", kind: "PersistentVolume", metadata: { name: claim }, spec };
}

const claim = (name: string) => ({
  apiVersion: "v1",
  kind: "PersistentVolumeClaim",
  metadata: { name },
  spec: { volumeName: name, accessModes: ["ReadWriteOnce"], resources: { requests: { storage: "1Gi" } } },
});

beforeAll(async () => {
  cpSync(EXAMPLE, cwd, { recursive: true, filter: (path) => !/(node_modules|\.toolrack-stack)$/.test(path) });
  cpSync(npmPackage("fleet", "."), join(cwd, "registry/mcp/ast-grep/node_modules"), {
    recursive: true,
    verbatimSymlinks: true,
  });
  const { cpuset, memory, image } = parse(read("compose.yaml")).patcher;
  const failing = { cpuset, memory, image, entrypoint: ["sh", "-c"], command: ["echo gave up; exit 3"] };
  appendFileSync(join(cwd, "compose.yaml"), stringify({ quitter: failing }));
  cluster = startCluster("agents");
  engine = await startEngine();
  postgres = await startPostgres();
});

afterAll(async () => {
  relay.close();
  await Promise.all([cluster?.stop(), engine?.stop(), postgres?.remove()]);
  rmSync(cwd, { recursive: true, force: true });
});

// Each later test would otherwise wait minutes for pods that never came.
beforeEach(({ task }) => {
  const [start] = task.file.tasks;
  if (start.result?.state === "fail") throw new Error("The fleet did not start.");
});

it("starts every pod at the baseline security level, with the store on the rendered claim", async () => {
  await Promise.all([cluster.untilReady(), stack("prepare", `--base-image=${BASE_IMAGE}`)]);
  const images = await engine.docker("images", "--format={{.Repository}}:{{.Tag}}", "--filter=dangling=false");
  await cluster.loadImages(engine, images.split("\n"));
  const folders = { "fleet-source": "source", "fleet-patcher-build": "build", "fleet-rebuild": "rebuilt" };
  await cluster.create(
    namespace("agents", "baseline"),
    namespace("strict", "restricted"),
    volume("fleet-store", "store"),
    ...Object.entries(folders).flatMap(([name, folder]) => [volume(name, folder), claim(name)]),
  );
  await renderAndApply();
  const states = async () =>
    (await cluster.kubectl("get", "pods", "--no-headers"))
      .split("\n")
      .map((line) => line.split(/ +/).slice(1, 3).join(" "));
  await expect.poll(states, PATIENCE).toEqual([...Array(4).fill("1/1 Running"), "0/1 Error", "1/1 Running"]);
});

it.each([
  [FINDER, "bug_finder_ast_grep", "patcher_ast_report"],
  [PATCHER, "patcher_ast_report", "bug_finder_ast_grep"],
])("lets %s call its own tools, and refuses it the other agent's", async (agent, own, other) => {
  expect([...new Set((await inside(agent, "toolrack", "list")).stdout.match(/^\w+(?=:)/gm))]).toEqual([own]);
  expect((await inside(agent, "toolrack", "call", `${own}:find_code`, PATTERN)).stdout).toContain(MATCH);
  const refused = await inside(agent, "toolrack", "call", `${other}:find_code`, PATTERN);
  expect(refused).toMatchObject({ code: 2, stdout: "", stderr: expect.stringMatching(/grant/) });
});

it("gives an agent the source to read and not to change, and a sidecar the rebuild claim to write", async () => {
  const file = "/OSS_CRS_TARGET_SOURCE/lib/archive.js";
  expect((await inside(FINDER, "cat", file)).stdout).toBe(read("source/lib/archive.js"));
  expect((await inside(FINDER, "touch", file)).stderr).toContain("Read-only file system");
  await inside(PATCHER, "toolrack", "call", "write_report", "name=shell", PATTERN);
  expect(JSON.parse(read("rebuilt/shell.json"))).toMatchObject({ build: ["build-id.txt"], matches: [{}, {}] });
});

it("answers under the gateway's full names", async () => {
  for (const zone of ["agents", "agents.svc", "agents.svc.cluster.local"]) {
    const { stdout, stderr } = await inside(
      FINDER,
      "env",
      `TOOLRACK_URL=http://${GATEWAY}.${zone}:4000`,
      "toolrack",
      "list",
    );
    expect(stdout, stderr).toContain("find_code");
  }
});

it("refuses a name that is not the gateway's", async () => {
  const request = {
    host: GATEWAY,
    port: 4000,
    path: "/mcp-rest/tools/list",
    headers: { host: `${GATEWAY}.example:4000` },
  };
  const script = `require("http").get(${JSON.stringify(request)}, (answer) => console.log(answer.resume().statusCode))`;
  expect((await inside(FINDER, "node", "-e", script)).stdout.trim()).toBe("403");
});

it("runs on an API server that refuses an unknown field", async () => {
  const file = `${cwd}/broken.json`;
  writeFileSync(file, JSON.stringify({ apiVersion: "v1", kind: "ConfigMap", metadata: { name: "broken" }, dta: {} }));
  await expect(cluster.kubectl("apply", "--validate=strict", `--filename=${file}`)).rejects.toThrow("unknown field");
});

it("runs an agent that fails only once, and keeps its log", async () => {
  await cluster.kubectl("wait", `job/${QUITTER}`, "--for=condition=Failed");
  const ran = { restartCount: 0, state: { terminated: { exitCode: 3 } } };
  expect(await podsOf(QUITTER)).toMatchObject([{ status: { containerStatuses: [ran] } }]);
  expect(await cluster.kubectl("logs", `job/${QUITTER}`, "--container=agent")).toBe("gave up");
});

it("brings back sidecars that were killed", async () => {
  const sidecars = async () => (await cluster.list("pods")).filter(({ spec }) => spec.containers[0].name === "server");
  for (const { metadata } of await sidecars())
    await cluster.attempt(["exec", metadata.name, "--", "sh", "-c", "kill -9 $(pidof node)"]);
  const back = { ready: true, restartCount: 1, lastState: { terminated: { exitCode: ENDED_BY_SIGKILL } } };
  await expect.poll(sidecars, PATIENCE).toMatchObject(Array(2).fill({ status: { containerStatuses: [back] } }));
  for (const agent of [FINDER, PATCHER]) await expect.poll(() => findCode(agent), PATIENCE).toContain(MATCH);
});

/** Calls until /tmp/stop exists, and prints how often it got each outcome. Like the CLI, it connects for each call. */
const CALLER = `
const key = fs.readFileSync(process.env.TOOLRACK_KEY_FILE, "utf8").trim();
const headers = { authorization: "Bearer " + key, "content-type": "application/json", connection: "close" };
const body = JSON.stringify({ tool: "find_code", arguments: { pattern: "execSync($COMMAND)" } });
const outcomes = {};
(async () => {
  while (!fs.existsSync("/tmp/stop")) {
    const outcome = await fetch(process.env.TOOLRACK_URL + "/mcp-rest/tools/call", { method: "POST", headers, body })
      .then((answer) => answer.text())
      .then((text) => (text.includes("archive.js:5") ? "found" : text), (error) => String(error.cause));
    outcomes[outcome] = (outcomes[outcome] ?? 0) + 1;
    fs.writeFileSync("/tmp/calling", "");
    await new Promise((resolve) => setTimeout(resolve, 50));
  }
  console.log(JSON.stringify(outcomes));
})();`;

it("loses no call while two replicas on PostgreSQL are restarted", async () => {
  await once(relay.listen(5432, TESTS_ADDRESS), "listening");
  const url = Object.assign(new URL(postgres.url), { host: `${TESTS_ADDRESS}:5432` });
  await cluster.kubectl("create", "secret", "generic", "fleet-database", `--from-literal=url=${url}`);
  await renderAndApply("--replicas=2");
  await untilGatewaysAre(2);
  const tables = await query(
    postgres.url,
    "select from pg_tables where schemaname not in ('pg_catalog', 'information_schema')",
  );
  expect(tables, "the gateway's tables").not.toEqual([]);
  const before = (await podsOf(GATEWAY)).map(({ metadata }) => metadata.name);

  const callers = [FINDER, PATCHER].map((agent) => inside(agent, "node", "-e", CALLER));
  for (const agent of [FINDER, PATCHER]) await inside(agent, "sh", "-c", "until [ -e /tmp/calling ]; do sleep 1; done");
  await cluster.kubectl("rollout", "restart", `deployment/${GATEWAY}`);
  await untilGatewaysAre(2);
  for (const agent of [FINDER, PATCHER]) await inside(agent, "touch", "/tmp/stop");

  for (const { metadata } of await podsOf(GATEWAY)) expect(before).not.toContain(metadata.name);
  for (const { stdout, stderr } of await Promise.all(callers)) {
    expect(stdout, stderr).toMatch(/^\{"found":\d+\}\n$/);
  }
});

it("admits the gateway's pod at the restricted security level, unlike an agent's", async () => {
  const admit = async (name: string) => {
    const [{ spec }] = await podsOf(name);
    const pod = { apiVersion: "v1", kind: "Pod", metadata: { name }, spec };
    return cluster.attempt(["create", "--namespace=strict", "--dry-run=server", "--filename=-"], pod);
  };
  expect(await admit(GATEWAY)).toMatchObject({ code: 0 });
  expect(await admit(FINDER)).toMatchObject({ code: 1, stderr: expect.stringContaining("PodSecurity") });
});

it("ends every pod on SIGTERM, with no need to kill it", async () => {
  const names = (await cluster.list("pods", "--field-selector=status.phase=Running")).map(
    ({ metadata }) => metadata.name,
  );
  // A finalizer keeps the record of a deleted pod, which says how it ended.
  const keep = JSON.stringify([{ op: "add", path: "/metadata/finalizers", value: ["example.com/keep"] }]);
  await cluster.kubectl("patch", "pods", ...names, "--type=json", `--patch=${keep}`);
  await cluster.kubectl("delete", `--filename=${cwd}/.toolrack-stack/kubernetes.yaml`, "--wait=false");
  const endings = async () =>
    (await cluster.list("pods", ...names)).map(
      ({
        status: {
          containerStatuses: [{ name, state }],
        },
      }) => [name, state.terminated?.exitCode],
    );
  await expect.poll(async () => (await endings()).every(([, code]) => code !== undefined), PATIENCE).toBe(true);
  expect((await endings()).sort()).toEqual([
    ...Array(2).fill(["agent", ENDED_BY_SIGTERM]),
    ...Array(2).fill(["gateway", 0]),
    ...Array(2).fill(["server", ENDED_BY_SIGTERM]),
  ]);
});

it("changes no setting of the machine, and leaves no process, mount or cgroup, even of a pod that still runs", async () => {
  await cluster.kubectl("run", "left", `--image=${BASE_IMAGE}`, "--image-pull-policy=Never", "--", "sleep", "600");
  await cluster.kubectl("wait", "pod/left", "--for=condition=Ready", "--timeout=120s");
  const cgroups = () =>
    execFileSync("find", ["/sys/fs/cgroup", "-maxdepth", "2", "-name", "k8s.io"], { encoding: "utf8" });
  expect([cgroups(), cluster.processes().join()]).toEqual([
    expect.stringContaining("k8s.io"),
    expect.stringMatching(/kubelet.*containerd-shim|containerd-shim.*kubelet/),
  ]);
  await cluster.stop();
  expect([cgroups(), cluster.processes(), machineState()]).toEqual(["", [], machineBefore]);
});
