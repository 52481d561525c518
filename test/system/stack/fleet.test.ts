/** The example fleet on a real engine. The tests follow one stack from `prepare` to `down`, in order. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { cpSync, mkdtempSync, readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { afterAll, beforeAll, expect, it, onTestFinished, vi } from "vitest";
import { parse, stringify } from "yaml";
import { createNetworks } from "../../../src/stack/docker/networks.ts";
import { runCli, startCli } from "../../support/cli.ts";
import { BASE_IMAGE, type Engine, startEngine } from "../docker.ts";
import { npmPackage, program } from "../installed.ts";

const EXAMPLE = fileURLToPath(new URL("../../../examples/fleet", import.meta.url));
const [SSE, HTTP] = ["mcp-bug-finder-ast_grep", "mcp-patcher-ast_report"];
const SOURCE = "source $HOME ${x}";
const MOUNTS = ["--target-source", SOURCE, "--build-out", "patcher=build", "--rebuild-out", "rebuilt"];
const REGISTRY = "127.0.0.1:5005";
const PLATFORM = `linux/${process.arch.replace("x64", "amd64")}`;
const PATTERN = "pattern=execSync($COMMAND)";
const MATCH = "lib/archive.js:5: execSync(`tar -cz ${folder}`)";

const cwd = mkdtempSync(join(tmpdir(), "fleet-"));
let engine: Engine;

// Building and pushing images takes minutes on a busy machine.
vi.setConfig({ testTimeout: 600_000, hookTimeout: 180_000 });

const stack = (...args: string[]) =>
  runCli(["stack", ...args, "--name", "fleet"], { cwd, env: { ...engine.env, FROM_SHELL: "a $b" } });
const container = (service: string) => `fleet-${service}-1`;
const inside = (service: string, ...command: string[]) => engine.attempt("exec", container(service), ...command);
const inspect = async (service: string) => JSON.parse(await engine.docker("inspect", container(service)))[0];
const read = (path: string) => readFileSync(join(cwd, path), "utf8");

beforeAll(async () => {
  cpSync(EXAMPLE, cwd, { recursive: true, filter: (path) => !/(node_modules|\.toolrack-stack)$/.test(path) });
  cpSync(npmPackage("fleet", "."), join(cwd, "registry/mcp/ast-grep/node_modules"), {
    recursive: true,
    verbatimSymlinks: true,
  });
  renameSync(join(cwd, "source"), join(cwd, SOURCE));
  // The gateway has to find out that this server speaks SSE.
  const entry = "registry/mcp/ast_grep.yaml";
  writeFileSync(join(cwd, entry), stringify({ ...parse(read(entry)), transport: undefined }));
  const configuration = parse(read("compose.yaml"));
  configuration.patcher.additional_env = { GIVEN: "${FROM_SHELL} ${UNSET:-default} $$" };
  writeFileSync(join(cwd, "compose.yaml"), stringify(configuration));
  engine = await startEngine();
});

afterAll(async () => {
  await engine?.stop();
  rmSync(cwd, { recursive: true, force: true });
});

it("asks for prepare when the gateway's image is missing", async () => {
  expect(await stack("up", ...MOUNTS)).toMatchObject({ code: 2, stderr: expect.stringContaining("stack prepare") });
});

it("prepares the gateway's image and one for each server, and pushes them", async () => {
  const storage = { filesystem: { rootdirectory: join(cwd, "pushed") } };
  writeFileSync(join(cwd, "registry.yml"), stringify({ version: 0.1, storage, http: { addr: REGISTRY } }));
  const registry = spawn(program("docker-registry"), ["serve", join(cwd, "registry.yml")], { stdio: "ignore" });
  onTestFinished(() => void registry.kill());
  writeFileSync(join(cwd, "compose.yaml"), stringify({ ...parse(read("compose.yaml")), docker_registry: REGISTRY }));
  const { code, stderr } = await stack("prepare", "--base-image", BASE_IMAGE, "--push", "--platform", PLATFORM);
  expect(code, stderr).toBe(0);
  expect(await (await fetch(`http://${REGISTRY}/v2/_catalog`)).json()).toEqual({
    repositories: ["oss-crs-mcp/ast_grep", "oss-crs-mcp/ast_report", "toolrack-gateway"],
  });
  expect(stderr).toContain(`the image is for ${PLATFORM}`);
  expect(stderr.match(/^\[\d\/3\] build/gm)).toHaveLength(3);
  const images = await engine.docker("images", "--format", "{{.Repository}}:{{.Tag}}");
  expect(images).toMatch(/^oss-crs-mcp\/ast_grep:[0-9a-f]{12}$/m);
  expect(images).toMatch(/^oss-crs-mcp\/ast_report:[0-9a-f]{12}$/m);
});

it("starts nothing for a CPU that the engine lacks, or a model upstream that is only on loopback", async () => {
  const configuration = read("compose.yaml");
  writeFileSync(join(cwd, "compose.yaml"), configuration.replace('cpuset: "1"', 'cpuset: "1000"'));
  const cpus = await stack("up", ...MOUNTS);
  writeFileSync(join(cwd, "compose.yaml"), configuration);
  expect(cpus).toMatchObject({ code: 2, stderr: expect.stringMatching(/patcher.cpuset: .*not available/) });

  const upstream = createServer().listen(0, "127.0.0.1");
  onTestFinished(() => void upstream.close());
  await once(upstream, "listening");
  const url = `http://host.docker.internal:${(upstream.address() as AddressInfo).port}`;
  const models = await stack("up", ...MOUNTS, "--llm-url", url);
  expect(models).toMatchObject({ code: 2, stderr: expect.stringMatching(/--llm-url: .*loopback.*\(\d+\./) });
  expect(await engine.docker("ps", "--all", "--quiet")).toBe("");
});

it("starts the agents only once their tools are listed, and publishes no port", async () => {
  const { code, stdout, stderr } = await stack("up", ...MOUNTS);
  expect(code, stderr).toBe(0);
  expect(stdout).toMatch(new RegExp(`${SSE} +1 tool\n${HTTP} +2 tools\n`));
  const { stdout: out, stderr: err } = await engine.attempt("logs", "--timestamps", container("toolrack-gateway"));
  const connected = `${out}${err}`.match(/^\S+(?=.*connected MCP server)/gm) ?? [];
  expect(connected).toHaveLength(2);
  const agentStart = Date.parse((await inspect("bug-finder")).State.StartedAt);
  expect(Math.max(...connected.map(Date.parse))).toBeLessThan(agentStart);
  expect(await engine.docker("port", container("toolrack-gateway"))).toBe("");
});

it.each([
  ["SSE", "bug-finder", "bug_finder_ast_grep", 1],
  ["HTTP", "patcher", "patcher_ast_report", 2],
])("lets an agent list, describe and call its %s sidecar, and find code", async (_, agent, alias, count) => {
  const servers = (await inside(agent, "toolrack", "list")).stdout.match(/^\w+(?=:)/gm);
  expect(servers).toEqual(Array(count).fill(alias));
  expect((await inside(agent, "toolrack", "describe", "find_code")).stdout).toContain("pattern");
  expect((await inside(agent, "toolrack", "call", `${alias}:find_code`, PATTERN)).stdout).toContain(MATCH);
});

it("lets an agent read the source and not change it, with its variables filled in", async () => {
  const seen = await inside("bug-finder", "sh", "-c", 'cd "$OSS_CRS_TARGET_SOURCE" && cat server.js && touch new');
  expect(seen).toMatchObject({ stdout: read(`${SOURCE}/server.js`), stderr: expect.stringContaining("Read-only") });
  const given = await inside("patcher", "sh", "-c", 'ls "$OSS_CRS_BUILD_OUT_DIR" && echo "$GIVEN"');
  expect(given.stdout).toBe("build-id.txt\na $b default $\n");
});

it("answers an agent at OSS-CRS's host name", async () => {
  const call = ["TOOLRACK_URL=http://litellm.oss-crs:4000", "toolrack", "call", "find_code", PATTERN];
  expect((await inside("bug-finder", "env", ...call)).stdout).toContain(MATCH);
});

it("refuses the other agent's tools", async () => {
  const refused = await inside("bug-finder", "toolrack", "call", "patcher_ast_report:find_code", PATTERN);
  expect(refused).toMatchObject({ code: 2, stdout: "", stderr: expect.stringMatching(/grant/) });
});

it("lets no agent, guest of the shared network or other agent's sidecar reach a sidecar directly", async () => {
  const networks = Object.values<{ IPAddress: string }>((await inspect(SSE)).NetworkSettings.Networks);
  const hosts = ["bug_finder_ast_grep", ...networks.map(({ IPAddress }) => IPAddress)];
  const knock = `net.connect(3101, process.argv[1], () => { console.log("open"); process.exit() }).on("error", () => {});
    setTimeout(() => { console.log("shut"); process.kill(process.pid, "SIGKILL") }, 1500)`;
  const from = (service: string) =>
    Promise.all(hosts.map(async (host) => (await inside(service, "node", "-e", knock, host)).stdout.trim()));
  expect(await from("toolrack-gateway")).toEqual(["open", "open"]);
  expect(await from("bug-finder")).toEqual(["shut", "shut"]);
  expect(await from(HTTP)).toEqual(["shut", "shut"]);
  const guest = (script: string, host: string) =>
    engine.attempt("run", "--rm", "--init", "--network", "fleet-network", BASE_IMAGE, "node", "-e", script, host);
  for (const host of hosts) expect((await guest(knock, host)).stdout).toBe("shut\n");
  expect((await guest(knock.replace("3101", "4000"), "toolrack-gateway")).stdout).toBe("open\n");
  expect((await inside("toolrack-gateway", "cat", "/proc/sys/net/ipv4/ip_forward")).stdout).toBe("0\n");
});

it("mounts the source and the build read-only, and the rebuild folder writable", async () => {
  for (const folder of ["/OSS_CRS_TARGET_SOURCE", "/OSS_CRS_BUILD_OUT_DIR"]) {
    expect((await inside(HTTP, "touch", `${folder}/new`)).stderr).toContain("Read-only file system");
  }
  await inside("patcher", "toolrack", "call", "write_report", "name=shell", PATTERN);
  expect(JSON.parse(read("rebuilt/shell.json"))).toMatchObject({ build: ["build-id.txt"], matches: [{}, {}] });
});

it.each([
  [SSE, "0", 256],
  ["bug-finder", "0", 256],
  [HTTP, "1", 384],
  ["toolrack-gateway", "0-1", 512],
])("shows the limits of %s in docker inspect", async (service, cpus, megabytes) => {
  expect((await inspect(service)).HostConfig).toMatchObject({
    CpusetCpus: cpus,
    Memory: megabytes * 2 ** 20,
    Init: true,
    SecurityOpt: ["no-new-privileges:true"],
  });
});

it("brings back sidecars that were killed", async () => {
  // From inside, since `docker kill` counts as a stop by hand. The init is process 1, and the server is its child.
  for (const service of [SSE, HTTP]) await inside(service, "sh", "-c", "kill -9 $(pidof node)");
  for (const [service, agent] of [
    [SSE, "bug-finder"],
    [HTTP, "patcher"],
  ] as const) {
    await expect.poll(async () => (await inspect(service)).RestartCount).toBe(1);
    const call = async () => (await inside(agent, "toolrack", "call", "find_code", PATTERN)).stdout;
    await expect.poll(call).toContain(MATCH);
  }
});

it("shows each service's state and tools", async () => {
  const { code, stdout } = await stack("status", "--json");
  expect(JSON.parse(stdout).services).toEqual({
    "toolrack-gateway": { role: "gateway", state: "running", restarts: 0 },
    [SSE]: { role: "sidecar", state: "running", restarts: 1, tool_count: 1 },
    [HTTP]: { role: "sidecar", state: "running", restarts: 1, tool_count: 2 },
    "bug-finder": { role: "agent", state: "running", restarts: 0 },
    patcher: { role: "agent", state: "running", restarts: 0 },
  });
  expect(code).toBe(0);
});

it("prints and follows logs", async () => {
  expect((await stack("logs", SSE, "--tail", "1")).stdout).toMatch(/^.*Searching .* on port 3101\n$/);
  expect((await stack("logs", "pacher")).stderr).toContain("Did you mean patcher?");
  const { child, output, finished } = startCli(["stack", "logs", "--follow", "--name", "fleet"], {
    cwd,
    env: engine.env,
  });
  await expect.poll(() => output.stdout).toContain("on port 3102");
  await inside("patcher", "sh", "-c", "echo written later >/proc/1/fd/1");
  await expect.poll(() => output.stdout).toContain("written later");
  child.kill("SIGTERM");
  await finished;
});

/** A request to the gateway, from inside its container. */
async function asAdmin(path: string, body?: object) {
  const headers = {
    authorization: `Bearer ${read(".toolrack-stack/admin.key").trim()}`,
    "content-type": "application/json",
  };
  const request = JSON.stringify({ headers, ...(body && { method: "POST", body: JSON.stringify(body) }) });
  const script = "fetch(process.argv[1], JSON.parse(process.argv[2])).then((r) => r.text()).then(console.log)";
  return (await inside("toolrack-gateway", "node", "-e", script, `http://127.0.0.1:4000${path}`, request)).stdout;
}

it("keeps its store through down and an edit, enforces the edit, and hides its files in a mounted folder", async () => {
  const { key } = JSON.parse(await asAdmin("/key/generate", { key_alias: "made-later", agent: "patcher" }));
  const ending = [SSE, HTTP, "bug-finder", "patcher"];
  await engine.docker("stop", ...ending.map(container));
  // 128 + SIGTERM. One that ignored it would be killed, with 137.
  for (const service of ending) expect((await inspect(service)).State.ExitCode, service).toBeOneOf([0, 143]);
  expect((await stack("down")).code).toBe(0);
  const configuration = parse(read("compose.yaml"));
  configuration.patcher.deny = ["ast_report:write_*"];
  // An upstream that containers do reach is no obstacle.
  const upstream = createServer((socket) => socket.destroy()).listen(0, "0.0.0.0");
  onTestFinished(() => void upstream.close());
  await once(upstream, "listening");
  const url = `http://host.docker.internal:${(upstream.address() as AddressInfo).port}`;
  writeFileSync(join(cwd, "compose.yaml"), stringify(configuration));
  const { code, stderr } = await stack("up", ...MOUNTS.map((word) => word.replace("=build", "=.")), "--llm-url", url);
  expect(code, stderr).toBe(0);

  const listed = await inside("patcher", "env", "-u", "TOOLRACK_KEY_FILE", `TOOLRACK_KEY=${key}`, "toolrack", "list");
  expect(listed.stdout.match(/^\w+:\w+/gm), listed.stderr).toEqual(["patcher_ast_report:find_code"]);
  const seen = "cd /OSS_CRS_BUILD_OUT_DIR && cat compose.yaml && find build .toolrack-stack registry -type f";
  for (const service of [HTTP, "patcher"]) {
    expect(await inside(service, "sh", "-c", seen)).toMatchObject({ code: 0, stdout: "build/build-id.txt\n" });
  }
});

it("gives its containers and store to no other stack of its name", async () => {
  writeFileSync(join(cwd, "twin.yaml"), read("compose.yaml"));
  for (const command of ["up", "down"]) {
    const run = await stack(command, "--file", "twin.yaml", "--out", "twin", ...MOUNTS);
    expect(run).toMatchObject({ code: 2, stderr: expect.stringContaining("belong to the stack") });
  }
  expect((await inspect("toolrack-gateway")).State.Running).toBe(true);
});

/** Adds an agent, `unlucky`, with these servers. */
function addUnluckyAgent(servers: Record<string, object>) {
  for (const [name, entry] of Object.entries(servers)) {
    writeFileSync(join(cwd, `registry/mcp/${name}.yaml`), stringify({ name, url: "http://x:3101/mcp", ...entry }));
  }
  const configuration = parse(read("compose.yaml"));
  configuration.unlucky = { ...configuration.patcher, deny: [], mcp_servers: Object.keys(servers) };
  writeFileSync(join(cwd, "compose.yaml"), stringify(configuration));
}

// Only the timeout ends this wait, so nothing else that is checked here may depend on being in time.
it("gives up on a sidecar that never listens", async () => {
  addUnluckyAgent({ deaf: { image: BASE_IMAGE, command: ["sleep", "600"] } });
  const { code, stderr } = await stack("up", ...MOUNTS, "--timeout", "1");
  expect(stderr).toMatch(/mcp-unlucky-deaf failed: no tools within 1 s .*port 3101/);
  expect(code).toBe(2);
});

it("names each sidecar that fails, with its last lines, while the rest serve", async () => {
  const said = "costs $5, ${HOME} and $$";
  addUnluckyAgent({
    crashes: { image: BASE_IMAGE, command: ["sh", "-c", 'echo "$0" >&2; exit 3', said] },
    typo: { image: BASE_IMAGE, command: ["no-such-program"] },
    unbuilt: { image: "./ast-grep/Dockerfile" },
  });

  const { code, stdout, stderr } = await stack("up", ...MOUNTS);
  expect(stderr).toContain(`mcp-unlucky-crashes failed: it exited with code 3, and keeps restarting\n  | ${said}\n`);
  expect(stderr).toMatch(/mcp-unlucky-typo failed: .*\n.*no-such-program/);
  expect(stderr).toMatch(/mcp-unlucky-unbuilt failed: The image .* is missing/);
  expect(stderr).toContain("\nunlucky failed: not started");
  expect(stdout, stderr).toMatch(new RegExp(`${SSE} +1 tool\n${HTTP} +2 tools\n`));
  expect(code).toBe(2);
  expect((await inside("bug-finder", "toolrack", "call", "find_code", PATTERN)).stdout).toContain(MATCH);
  expect(await stack("status")).toMatchObject({ code: 2, stdout: expect.stringMatching(/^unlucky +agent +absent/m) });
});

it("leaves no container or network after down, even with a broken configuration, and keeps the keys", async () => {
  const key = read(".toolrack-stack/keys/patcher.key");
  writeFileSync(join(cwd, "compose.yaml"), "{ broken");
  const { code, stderr } = await stack("down");
  expect(code, stderr).toBe(0);
  expect(await engine.docker("ps", "--all", "--quiet")).toBe("");
  expect(await engine.docker("network", "ls", "--quiet", "--filter", "type=custom")).toBe("");
  expect(read(".toolrack-stack/keys/patcher.key")).toBe(key);
});

it("makes more networks than Docker's default pools have blocks", async () => {
  for (const [name, value] of Object.entries(engine.env)) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());
  await createNetworks(
    "fleet",
    Array.from({ length: 33 }, (_, index) => `many-${index}`),
  );
  expect((await stack("down")).stdout).toContain("networks: 33");
});

it("spares another Compose project of the same name", async () => {
  const id = await engine.docker("create", "--label", "com.docker.compose.project=fleet", BASE_IMAGE, "true");
  expect(await stack("down")).toMatchObject({ code: 2, stderr: expect.stringContaining("is not this stack") });
  expect(await engine.docker("ps", "--all", "--quiet", "--no-trunc")).toBe(id);
});

it("uses a local image that cannot be pulled, and fails for one that is nowhere", async () => {
  // Nothing listens on this port of the tests' own loopback.
  const [local, nowhere] = ["127.0.0.1:1/local", "127.0.0.1:1/nowhere"];
  await engine.docker("tag", BASE_IMAGE, local);
  const limits = { cpuset: "0", memory: "64M" };
  const agents = { one: { ...limits, image: local }, two: { ...limits, image: nowhere } };
  const configuration = { run_env: "local", docker_registry: "local", oss_crs_infra: limits, ...agents };
  writeFileSync(join(cwd, "compose.yaml"), stringify(configuration));
  const { code, stderr } = await stack("prepare", "--base-image", BASE_IMAGE);
  expect(stderr).toContain(`note: ${local} cannot be pulled, so the local image is used`);
  expect(stderr.match(/^Docker could not .*?\. /gm)).toEqual([`Docker could not pull ${nowhere}. `]);
  expect(code).toBe(2);
});

it("says so when Docker is not installed, or no engine runs", async () => {
  const down = (env: Record<string, string | undefined>) => runCli(["stack", "down"], { cwd, env });
  expect((await down({ PATH: cwd })).stderr).toContain("Install Docker");
  const stopped = await down({ ...engine.env, DOCKER_HOST: `unix://${cwd}/none.sock` });
  expect(stopped).toMatchObject({ code: 2, stderr: expect.stringContaining("No Docker engine answers") });
});
