/** A Kubernetes cluster of the tests' own, with one node that runs pods. Only one can run on a machine at a time. */

import { execFile, spawn, spawnSync } from "node:child_process";
import { generateKeyPairSync, randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, openSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { vi } from "vitest";
import { BASE_IMAGE, type Engine } from "./docker.ts";
import { program } from "./installed.ts";

/** Where pods reach what the tests themselves serve. */
export const TESTS_ADDRESS = "10.77.0.254";
/** What a kubelet would set for the whole machine, by its path in /proc/sys. */
export const KERNEL_SETTINGS = {
  "vm/overcommit_memory": 1,
  "vm/panic_on_oom": 0,
  "kernel/panic": 10,
  "kernel/panic_on_oops": 1,
  "kernel/keys/root_maxkeys": 1_000_000,
  "kernel/keys/root_maxbytes": 25_000_000,
};

const [NODE, PODS, SERVICES] = ["10.77.0.1", "10.77.0.0/24", "10.78.0.0/24"];
const SANDBOX_IMAGE = "docker.io/library/sandbox:local";
const SCRIPT = fileURLToPath(new URL("cluster.sh", import.meta.url));
const PROGRAMS = "etcd containerd dnsmasq kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy";
const PATIENCE = { timeout: 180_000, interval: 500 };
const run = promisify(execFile);

export type Cluster = ReturnType<typeof startCluster>;

/** Returns at once, so that `stop` is at hand however the start goes. `kubectl` works in `namespace`. */
export function startCluster(namespace: string) {
  for (const name of PROGRAMS.split(" ")) program(name);
  const folder = mkdtempSync(join(tmpdir(), "cluster-"));
  const at = (name: string) => join(folder, name);
  for (const name of ["logs", "hosts", "cni"]) mkdirSync(at(name));
  for (const [name, content] of Object.entries(filesFor(folder, namespace))) {
    writeFileSync(at(name), typeof content === "string" ? content : JSON.stringify(content));
  }
  const log = openSync(at("logs/cluster.sh"), "w");
  const env = { PATH: process.env.PATH, HOME: folder, KUBECONFIG: at("kubeconfig") };
  // Detached, the script outlives an interrupted test run for long enough to clean up.
  const script = spawn("bash", [SCRIPT], {
    cwd: folder,
    detached: true,
    stdio: ["pipe", log, log],
    env: {
      ...env,
      NODE,
      PODS,
      SERVICES,
      TESTS: TESTS_ADDRESS,
      TESTS_NETWORK: `/proc/${process.pid}/ns/net`,
      KERNEL_SETTINGS: Object.entries(KERNEL_SETTINGS)
        .map((setting) => setting.join("="))
        .join(" "),
    },
  });
  script.stdin.on("error", () => {});
  const exited = once(script, "exit");

  /** Never rejects, so that a test can expect a refusal. */
  const attempt = (args: string[], input?: object) => {
    const running = run(program("kubectl"), args, { env, maxBuffer: 2 ** 24 });
    running.child.stdin.on("error", () => {}).end(input && JSON.stringify(input));
    return running.then(
      (output) => ({ code: 0, ...output }),
      ({ code, stdout, stderr }: { code: number; stdout: string; stderr: string }) => ({ code, stdout, stderr }),
    );
  };
  const succeed = async (args: string[], input?: object) => {
    const { code, stdout, stderr } = await attempt(args, input);
    if (code !== 0) throw new Error(`kubectl ${args.join(" ")}: ${stderr}`);
    return stdout.trim();
  };
  const kubectl = (...args: string[]) => succeed(args);
  const list = async (...args: string[]) => JSON.parse(await kubectl("get", ...args, "--output=json")).items;

  async function untilReady() {
    try {
      await vi.waitFor(() => kubectl("get", "--raw=/readyz", "--request-timeout=5s"), PATIENCE);
      script.stdin.write("\n");
      await vi.waitFor(() => kubectl("wait", "node/node", "--for=condition=Ready"), PATIENCE);
    } catch (cause) {
      const logs = readdirSync(at("logs")).map(
        (name) => `${name}: ${readFileSync(at(`logs/${name}`), "utf8").slice(-800)}`,
      );
      throw new Error(`The cluster did not start. It needs root.\n${logs.join("\n")}`, { cause });
    }
  }

  return {
    untilReady,
    attempt,
    kubectl,
    list,
    create: (...items: object[]) => succeed(["create", "--filename=-"], { apiVersion: "v1", kind: "List", items }),
    /** The node can pull nothing, so it also gets an image for the process that keeps a pod's namespaces. */
    async loadImages({ docker }: Engine, images: string[]) {
      await docker("commit", await docker("create", "--entrypoint=sleep", BASE_IMAGE, "2147483647"), SANDBOX_IMAGE);
      await docker("save", "--output", at("images.tar"), SANDBOX_IMAGE, ...images);
      const flags = ["--address", at("containerd.sock"), "--namespace=k8s.io"];
      await run(program("ctr"), [...flags, "images", "import", at("images.tar")]);
    },
    /** dnsmasq stands in for the cluster's DNS, and has to be told of new Services. */
    async publishServices() {
      const lines = (await list("services")).map(
        ({ spec, metadata }) => `${spec.clusterIP} ${metadata.name}.${namespace}.svc.cluster.local\n`,
      );
      writeFileSync(at("hosts/services"), lines.join(""));
    },
    /** The names of the running programs that were given a path in the cluster's folder. */
    processes() {
      const { stdout } = spawnSync(program("pgrep"), ["--list-name", "--full", folder], { encoding: "utf8" });
      return stdout.match(/(?<=^\d+ ).+/gm) ?? [];
    },
    async stop() {
      // The kernel would remove it only later, and the next test file would think that it is on a real network.
      await run("ip", ["link", "delete", "cluster"]).catch(() => {});
      script.stdin.end();
      await exited;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}

function filesFor(folder: string, namespace: string) {
  const token = randomUUID();
  const ipam = {
    type: "host-local",
    ranges: [[{ subnet: PODS, rangeEnd: "10.77.0.250", gateway: NODE }]],
    routes: [{ dst: "0.0.0.0/0" }],
  };
  return {
    "key.pem": generateKeyPairSync("rsa", { modulusLength: 2048 }).privateKey.export({ type: "pkcs1", format: "pem" }),
    tokens: `${token},tests,1,system:masters\n`,
    kubeconfig: {
      "current-context": "tests",
      contexts: [{ name: "tests", context: { cluster: "tests", user: "tests", namespace } }],
      clusters: [
        { name: "tests", cluster: { server: `https://${NODE}:6443`, "certificate-authority": "certs/apiserver.crt" } },
      ],
      users: [{ name: "tests", user: { token } }],
    },
    "cni/pods.conflist": {
      cniVersion: "1.0.0",
      name: "pods",
      plugins: [{ type: "bridge", bridge: "cni0", isGateway: true, hairpinMode: true, ipam }],
    },
    "containerd.toml": `version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
grpc.address = "${folder}/containerd.sock"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "${SANDBOX_IMAGE}"
restrict_oom_score_adj = true
disable_apparmor = true
disable_hugetlb_controller = true
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "/usr/lib/cni"
conf_dir = "${folder}/cni"
`,
    "kubelet.json": {
      apiVersion: "kubelet.config.k8s.io/v1beta1",
      kind: "KubeletConfiguration",
      containerRuntimeEndpoint: `unix://${folder}/containerd.sock`,
      authentication: { anonymous: { enabled: true }, webhook: { enabled: false } },
      authorization: { mode: "AlwaysAllow" },
      cgroupDriver: "cgroupfs",
      cgroupsPerQOS: false,
      enforceNodeAllocatable: [],
      failSwapOn: false,
      failCgroupV1: false,
      // It stops where it would otherwise change a setting of the kernel.
      protectKernelDefaults: true,
      oomScoreAdj: 0,
      imageGCHighThresholdPercent: 100,
      evictionHard: { "memory.available": "1Mi" },
      volumePluginDir: "/run/volume-plugins",
      clusterDNS: [NODE],
      clusterDomain: "cluster.local",
      resolvConf: "",
    },
  };
}
