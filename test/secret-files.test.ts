import { readFileSync, renameSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished, vi } from "vitest";
import { remoteView } from "../src/remote/view.ts";
import { startCli } from "./support/cli.ts";
import { ADMIN_KEY, serveProcess, testGateway } from "./support/gateway.ts";
import { scratch } from "./support/scratch.ts";

const [OLD, NEW] = ["sk-the-key-that-leaked", "sk-the-key-that-replaces-it"];

async function serveWithKeyFile() {
  const config = { agents: { review: { tools: ["*"], key: { file: "review.key" } } } };
  const gateway = await serveProcess(config, {}, scratch({ "toolrack.json": config, "review.key": `${OLD}\n` }));
  const statuses = () =>
    Promise.all([OLD, NEW].map(async (key) => (await gateway.send(key, "/mcp-rest/tools/list")).status));
  expect(await statuses()).toEqual([200, 401]);
  return { ...gateway, statuses, keyFile: join(gateway.cwd, "review.key") };
}

it("accepts only the new key once an agent's key file is replaced", async () => {
  const { statuses, keyFile } = await serveWithKeyFile();
  writeFileSync(`${keyFile}.new`, NEW);
  renameSync(`${keyFile}.new`, keyFile);
  await expect.poll(statuses).toEqual([401, 200]);
});

it.each([
  ["removed", (file: string) => rmSync(file)],
  ["emptied", (file: string) => writeFileSync(file, "")],
])("ends an agent's key whose file is %s, and takes the next one that is saved there", async (_, spoil) => {
  const { statuses, keyFile } = await serveWithKeyFile();
  spoil(keyFile);
  await expect.poll(statuses).toEqual([401, 401]);
  writeFileSync(keyFile, NEW);
  await expect.poll(statuses).toEqual([401, 200]);
});

it("replaces a key while an edit of the config is broken, and still reports the edit", async () => {
  const { statuses, keyFile, configPath, admin } = await serveWithKeyFile();
  const warnings = async () => (await admin("/admin/servers")).text;
  writeFileSync(configPath, "{");
  await expect.poll(warnings).toContain("The edited config is broken");
  writeFileSync(keyFile, NEW);
  await expect.poll(statuses).toEqual([401, 200]);
  expect(await warnings()).toContain("The edited config is broken");
});

it("keeps a remote view working when its key file is replaced", async () => {
  const { statuses, keyFile, url } = await serveWithKeyFile();
  vi.stubEnv("TOOLRACK_URL", url).stubEnv("TOOLRACK_KEY_FILE", keyFile);
  onTestFinished(() => void vi.unstubAllEnvs());
  const view = remoteView();
  writeFileSync(keyFile, NEW);
  await expect.poll(statuses).toEqual([401, 200]);
  expect(await view.list()).toEqual([]);
});

it.each([
  ["the home's", ".toolrack/admin-key", {}],
  ["a named", "admin.key", { TOOLRACK_ADMIN_KEY_FILE: "admin.key" }],
])("follows %s admin key file, and has no admin while it is gone", async (_, name, env) => {
  const cwd = scratch({ "toolrack.json": {}, [name]: OLD });
  const { send } = await serveProcess({}, { TOOLRACK_ADMIN_KEY: undefined, ...env }, cwd);
  const statuses = () => Promise.all([OLD, NEW].map(async (key) => (await send(key, "/key/list")).status));
  expect(await statuses()).toEqual([200, 401]);
  writeFileSync(join(cwd, name), NEW);
  await expect.poll(statuses).toEqual([401, 200]);
  rmSync(join(cwd, name));
  await expect.poll(statuses).toEqual([401, 401]);
  writeFileSync(join(cwd, name), NEW);
  await expect.poll(statuses).toEqual([401, 200]);
});

it("ends a stream that the old admin key opened", async () => {
  const { send, url, gateway } = await testGateway({});
  const accept = "application/json, text/event-stream";
  const hello = { jsonrpc: "2.0", id: 1, method: "initialize", params: HELLO };
  const session = (await send(ADMIN_KEY, "/mcp", hello, { accept })).headers.get("mcp-session-id");
  const headers = { authorization: `Bearer ${ADMIN_KEY}`, accept, "mcp-session-id": session };
  const stream = await fetch(`${url}/mcp`, { headers });
  expect([stream.status, gateway.admission.openRequests]).toEqual([200, 1]);
  gateway.keys.setAdminKey(NEW);
  await expect.poll(() => gateway.admission.openRequests).toBe(0);
});

it("keeps an agent that was given the admin key away from the admin routes", async () => {
  const { admin, logs } = await testGateway({ agents: { a: { tools: ["*"], key: { env: "K" } } } }, { K: ADMIN_KEY });
  expect((await admin("/key/generate", {})).status).toBe(403);
  expect(logs).toContainEqual(expect.objectContaining({ level: "error", agent: "a" }));
});

const HELLO = { protocolVersion: "2025-06-18", capabilities: {}, clientInfo: { name: "test", version: "1" } };
const reporter = { command: process.execPath, args: ["-e", "fs.writeFileSync(process.env.REPORT, process.env.TOKEN)"] };

it.each([
  ["a secret's file", "", (env) => ({ servers: { a: { ...reporter, env: { ...env, TOKEN: { file: "secret" } } } } })],
  [
    "an env file",
    "TOKEN=",
    (env) => ({ inputs: [], servers: { a: { type: "stdio", ...reporter, env, envFile: "secret" } } }),
  ],
])("gives a server behind serve --stdio the new value in %s", async (_, prefix, configWith) => {
  const report = join(scratch({ report: "" }), "report");
  const cwd = scratch({ "mcp.json": configWith({ REPORT: report }), secret: prefix + OLD });
  const { child } = startCli(["serve", "--stdio", "--config", "mcp.json"], { cwd });
  for (const [id, method] of ["initialize", "tools/list"].entries()) {
    child.stdin.write(`${JSON.stringify({ jsonrpc: "2.0", id, method, params: id === 0 ? HELLO : {} })}\n`);
  }
  const reported = () => readFileSync(report, "utf8");
  await expect.poll(reported).toBe(OLD);
  writeFileSync(join(cwd, "secret"), prefix + NEW);
  await expect.poll(reported).toBe(NEW);
});
