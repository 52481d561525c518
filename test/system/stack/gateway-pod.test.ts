/** With no kubelet at hand, bubblewrap runs the gateway as its pod describes: the user, the mounts and the arguments. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { chmodSync, chownSync, mkdirSync, readFileSync, realpathSync, symlinkSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { request } from "undici";
import { expect, it, onTestFinished } from "vitest";
import { parse, parseAllDocuments } from "yaml";
import { runCli } from "../../support/cli.ts";
import { scratch } from "../../support/scratch.ts";
import { program } from "../installed.ts";

const PACKAGE = fileURLToPath(new URL("../../..", import.meta.url));
/** Mounted too, since the checkout may hold only a link to it. */
const MODULES = realpathSync(join(PACKAGE, "node_modules"));

/** As a kubelet lays out a projected volume: root's files, in the pod's group, behind symbolic links. */
function project(folder: string, files: [path: string, text: string][], mode: number, group: number) {
  for (const [path, text] of files) {
    const file = join(folder, "..first", path);
    mkdirSync(dirname(file), { recursive: true, mode: 0o755 });
    writeFileSync(file, text, { mode });
    chownSync(file, 0, group);
  }
  symlinkSync("..first", join(folder, "..data"));
  for (const top of new Set(files.map(([path]) => path.split("/")[0]))) symlinkSync(`..data/${top}`, join(folder, top));
}

it("serves as the pod's user on a read-only root, under each of its cluster names", async () => {
  const limits = { cpuset: "0", memory: "512M" };
  const cwd = scratch({ "compose.yaml": { oss_crs_infra: limits, finder: limits } });
  const flags = ["--format=kubernetes", "--name=demo", "--namespace=agents", "--out=out"];
  expect(await runCli(["stack", "render", ...flags], { cwd })).toMatchObject({ code: 0 });
  const read = (name: string) => readFileSync(join(cwd, "out", name), "utf8");
  const [config, deployment] = parseAllDocuments(read("kubernetes.yaml")).map((document) => document.toJS());
  const keys = parse(read("kubernetes-secrets.yaml")).stringData;
  const { securityContext: user, containers, volumes } = deployment.spec.template.spec;
  const [container] = containers;

  const { defaultMode, sources } = volumes[0].projected;
  const secrets = sources[1].secret.items.map(({ key, path }) => [path, keys[key]]);
  project(join(cwd, "config"), [...Object.entries(config.data), ...secrets], defaultMode, user.fsGroup);
  mkdirSync(join(cwd, "home"));
  chownSync(join(cwd, "home"), 0, user.fsGroup);
  chmodSync(join(cwd, "home"), 0o2770);

  const mount = (flag: string, from: string, to: string) => ["--dir", dirname(to), flag, from, to];
  const pod = spawn(
    program("bwrap"),
    [
      ...["/usr", "/lib", "/lib64"].flatMap((folder) => ["--ro-bind-try", folder, folder]),
      ...mount("--ro-bind", join(process.execPath, "../.."), "/opt/node"),
      ...mount("--ro-bind", PACKAGE, "/opt/toolrack"),
      ...mount("--ro-bind", MODULES, MODULES),
      ...container.volumeMounts.flatMap(({ name, mountPath, readOnly }) =>
        mount(readOnly ? "--ro-bind" : "--bind", join(cwd, name), mountPath),
      ),
      ..."--dev /dev --unshare-pid --proc /proc --remount-ro / --chdir / --die-with-parent".split(" "),
      ...[program("setpriv"), `--reuid=${user.runAsUser}`, `--regid=${user.runAsGroup}`, "--clear-groups"],
      ...["--pdeathsig=KILL", "/opt/node/bin/node", "/opt/toolrack/dist/cli/main.js", ...container.args],
    ],
    { env: { HOME: "/", ...Object.fromEntries(container.env.map(({ name, value }) => [name, value])) } },
  );
  const closed = once(pod, "close");
  onTestFinished(async () => void (pod.kill("SIGKILL") && (await closed)));
  let output = "";
  for (const stream of [pod.stdout, pod.stderr]) stream.on("data", (text) => (output += text));
  await expect.poll(() => output).toContain("Toolrack is serving");

  const statusOf = async (path: string, headers = {}) => {
    const url = `http://127.0.0.1:${container.ports[0].containerPort}${path}`;
    const { statusCode, body } = await request(url, { headers, reset: true });
    await body.dump();
    return statusCode;
  };
  for (const { httpGet } of [container.startupProbe, container.readinessProbe, container.livenessProbe]) {
    await expect.poll(() => statusOf(httpGet.path)).toBe(200);
  }
  const listAs = (key: string, zone: string) =>
    statusOf("/mcp-rest/tools/list", {
      host: `demo-toolrack-gateway${zone}:4000`,
      authorization: `Bearer ${keys[key]}`,
    });
  for (const zone of ["", ".agents", ".agents.svc", ".agents.svc.cluster.local"]) {
    expect([await listAs("keys.finder.key", zone), await listAs("admin.key", zone)]).toEqual([200, 200]);
  }
  expect(await listAs("admin.key", ".example")).toBe(403);
});
