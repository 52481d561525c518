/** A real API server judges the rendered objects. It has no nodes, so nothing runs. */

import { spawn } from "node:child_process";
import { generateKeyPairSync } from "node:crypto";
import { once } from "node:events";
import { existsSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { Agent, request } from "undici";
import { expect, it, onTestFinished } from "vitest";
import { parseAllDocuments } from "yaml";
import { runCli } from "../support/cli.ts";
import { scratch } from "../support/scratch.ts";
import { program } from "./installed.ts";

const EXAMPLE = fileURLToPath(new URL("../../examples/fleet/compose.yaml", import.meta.url));
const [ETCD, PEER, API] = ["http://127.0.0.1:23790", "http://127.0.0.1:23800", "https://127.0.0.1:26443"];

async function startApiServer() {
  const { privateKey } = generateKeyPairSync("rsa", { modulusLength: 2048 });
  const cwd = scratch({
    "key.pem": privateKey.export({ type: "pkcs1", format: "pem" }),
    tokens: "token,test,1,system:masters\n",
  });
  const start = (name: string, flags: string) => {
    const child = spawn(program(name), flags.split(/\s+/), { cwd, stdio: "ignore" });
    const exited = once(child, "exit");
    onTestFinished(async () => void (child.kill("SIGKILL") && (await exited)));
  };
  start(
    "etcd",
    `--data-dir=etcd --listen-client-urls=${ETCD} --advertise-client-urls=${ETCD} --listen-peer-urls=${PEER}`,
  );
  start(
    "kube-apiserver",
    `--etcd-servers=${ETCD} --cert-dir=certs --bind-address=127.0.0.1 --secure-port=${new URL(API).port}
     --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16
     --service-account-key-file=key.pem --service-account-signing-key-file=key.pem --service-account-issuer=${API}
     --token-auth-file=tokens --disable-admission-plugins=ServiceAccount`,
  );
  const certificate = join(cwd, "certs/apiserver.crt");
  await expect.poll(() => existsSync(certificate), { timeout: 90_000 }).toBe(true);
  const send = async (path: string, body?: object) => {
    const answer = await request(API + path, {
      dispatcher: new Agent({ connect: { ca: readFileSync(certificate) } }),
      method: body ? "POST" : "GET",
      headers: { authorization: "Bearer token", "content-type": "application/json" },
      body: JSON.stringify(body),
      reset: true,
    });
    return { status: answer.statusCode, text: await answer.body.text() };
  };
  await expect.poll(async () => (await send("/readyz")).status, { timeout: 90_000, interval: 250 }).toBe(200);
  const create = (object, namespace: string) => {
    const group = object.apiVersion === "v1" ? "/api/v1" : `/apis/${object.apiVersion}`;
    const plural = `${object.kind.toLowerCase().replace(/y$/, "ie")}s`;
    return send(`${group}/namespaces/${namespace}/${plural}?fieldValidation=Strict`, object);
  };
  return { send, create };
}

it("accepts every object strictly, the gateway's pod as restricted, and no broken one", async () => {
  const cwd = scratch();
  const flags = [
    "--file",
    EXAMPLE,
    "--out",
    cwd,
    "--namespace",
    "fleet",
    "--replicas",
    "2",
    "--llm-url",
    "http://models",
    "--llm-key-env",
    "KEY",
  ];
  const [{ send, create }, rendered] = await Promise.all([
    startApiServer(),
    runCli(["stack", "render", "--format", "kubernetes", ...flags], { cwd }),
  ]);
  expect(rendered.code, rendered.stderr).toBe(0);
  const objects = ["kubernetes-secrets.yaml", "kubernetes.yaml"]
    .flatMap((file) => parseAllDocuments(readFileSync(join(cwd, file), "utf8"), { version: "1.1" }))
    .map((document) => document.toJS());
  expect(objects).toHaveLength(15);
  await runCli(["stack", "render", "--format", "kubernetes", "--file", EXAMPLE, "--out", "lone", "--name", "lone"], {
    cwd,
  });
  const lone = parseAllDocuments(readFileSync(join(cwd, "lone/kubernetes.yaml"), "utf8")).map((one) => one.toJS());
  expect(lone.map(({ kind }) => kind)).toContain("PersistentVolumeClaim");
  objects.push(...lone);

  for (const [name, level] of Object.entries({ fleet: "baseline", strict: "restricted" })) {
    await send("/api/v1/namespaces", { metadata: { name, labels: { "pod-security.kubernetes.io/enforce": level } } });
  }
  for (const object of objects) expect(await create(object, "fleet")).toMatchObject({ status: 201 });

  const podOf = ({ metadata, spec }) => ({
    apiVersion: "v1",
    kind: "Pod",
    metadata: { name: metadata.name },
    spec: spec.template.spec,
  });
  const workloads = objects.filter(({ spec }) => spec?.template);
  for (const workload of workloads) expect(await create(podOf(workload), "fleet")).toMatchObject({ status: 201 });
  const [gateway, sidecar] = workloads;
  expect(await create(podOf(gateway), "strict")).toMatchObject({ status: 201 });
  expect(await create(podOf(lone.find(({ kind }) => kind === "Deployment")), "strict")).toMatchObject({ status: 201 });
  expect(await create(podOf(sidecar), "strict")).toMatchObject({
    status: 403,
    text: expect.stringContaining("PodSecurity"),
  });
  const broken = { ...gateway, spec: { ...gateway.spec, replica: 2 } };
  expect(await create(broken, "fleet")).toMatchObject({ status: 400, text: expect.stringContaining("unknown field") });
});
