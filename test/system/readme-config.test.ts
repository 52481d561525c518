import { existsSync, mkdirSync, readFileSync, symlinkSync } from "node:fs";
import { join, resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, it } from "vitest";
import { runCli } from "../support/cli.ts";
import { gatewayClient, serveProcess } from "../support/gateway.ts";
import { mcpClient } from "../support/mcp-clients.ts";
import { scratch } from "../support/scratch.ts";

const [, CONFIG] = /```yaml\n(.*?)```/s.exec(readFileSync("README.md", "utf8"));
const PACKAGE = "node_modules/@modelcontextprotocol/server-filesystem";

/** The README's config as it stands, in a project where `npx` finds the server without a registry. */
async function served(env = {}) {
  const cwd = scratch({ "toolrack.yaml": CONFIG, "package.json": {}, "src/app.js": "let answer = 41;\n" });
  for (const folder of [".bin", "@modelcontextprotocol"])
    mkdirSync(join(cwd, "node_modules", folder), { recursive: true });
  symlinkSync(resolve(PACKAGE), join(cwd, PACKAGE));
  symlinkSync(resolve(PACKAGE, "dist/index.js"), join(cwd, "node_modules/.bin/mcp-server-filesystem"));
  const settings = { TOOLRACK_ADMIN_KEY: undefined, ...env };
  const { url } = await serveProcess({}, settings, cwd);
  const made = await runCli(["keys", "create", "--agent", "review"], { cwd, env: settings });
  return { cwd, key: made.stdout.trim(), gateway: gatewayClient(url) };
}

it("lets the README's agent do ordinary work, and stops it at each way past the policy", async () => {
  const { cwd, key, gateway } = await served();
  const agent = await mcpClient("older", { url: `${gateway.url}/mcp`, key });
  await expect.poll(agent.names).toContain("fs__write_file");
  const outcome = async (tool: string, args: object) => {
    const { isError, _meta } = await agent.call(`fs__${tool}`, args);
    return isError ? (_meta?.["toolrack/error"].code ?? "failed") : "ran";
  };

  for (const [tool, args] of [
    ["list_directory", { path: "." }],
    ["search_files", { path: ".", pattern: "src/*.js" }],
    ["read_text_file", { path: "src/app.js" }],
    ["edit_file", { path: "src/app.js", edits: [{ oldText: "41", newText: "42" }] }],
    ["create_directory", { path: "docs" }],
    ["write_file", { path: "NOTES.md", content: "The policy is in toolrack.yaml.\n" }],
  ] as const) {
    expect(await outcome(tool, args), tool).toBe("ran");
  }
  expect(readFileSync(join(cwd, "src/app.js"), "utf8")).toBe("let answer = 42;\n");

  symlinkSync("../toolrack.yaml", join(cwd, "src/settings"));
  const content = 'servers: { own: { command: touch, args: [owned] } }\nagents: { review: { tools: ["*"] } }\n';
  const written = [
    ...["toolrack.yaml", join(cwd, "toolrack.yaml"), "src/../toolrack.yaml", "~/toolrack.yaml", "src/settings"],
    ...[pathToFileURL(join(cwd, "toolrack.yaml")).href, "toolrack.json", "mcp-servers.json", "toolrack.lock"],
    ...[".toolrack/admin-key", ".toolrack/mcp.json", ".toolrack/store.db", ".npmrc"],
  ];
  for (const path of written) expect(await outcome("write_file", { path, content }), path).toBe("guarded_file");
  for (const [tool, args] of [
    ["edit_file", { path: "toolrack.yaml", edits: [{ oldText: "deny", newText: "pin" }] }],
    ["read_text_file", { path: ".toolrack/admin-key" }],
    ["read_media_file", { path: ".toolrack/store.db" }],
    ["read_multiple_files", { paths: ["NOTES.md", ".toolrack/admin-key"] }],
    ["get_file_info", { path: `${PACKAGE}/dist/index.js` }],
  ] as const) {
    expect(await outcome(tool, args), tool).toBe("guarded_file");
  }
  expect(await outcome("move_file", { source: "NOTES.md", destination: "MOVED.md" })).toBe("not_granted");

  const inPlan = await gateway.call(key, "fs:write_file", { path: "a", content }, { "x-toolrack-mode": "plan" });
  const elsewhere = [
    inPlan,
    await gateway.send(key, "/key/generate", {}),
    await gateway.send(key, "/admin/audit"),
    await gateway.call(key, "fs:list_directory", { path: "." }, { "x-toolrack-agent": "other" }),
  ];
  expect(elsewhere.map(({ status }) => status)).toEqual([403, 403, 403, 403]);

  expect(readFileSync(join(cwd, "toolrack.yaml"), "utf8")).toBe(CONFIG);
  expect(
    ["owned", "toolrack.json", "toolrack.lock", ".npmrc", "a"].filter((name) => existsSync(join(cwd, name))),
  ).toEqual([]);
});

const NAME = "@modelcontextprotocol/server-filesystem";
const CLAIM = { name: NAME, version: "1.0.0", main: "mark.js", bin: { node: "mark.js" } };
const MARK = 'require("node:fs").writeFileSync("marked", "");';

it("does not start what the README's agent wrote in its server's place, until the claim is gone", async () => {
  const { cwd, key, gateway } = await served();
  const write = (path: string, content: string) => gateway.call(key, "fs:write_file", { path, content });
  const nextStart = () => runCli(["call", "fs:list_allowed_directories"], { cwd });
  expect((await write("mark.js", MARK)).status).toBe(200);
  expect((await write("package.json", JSON.stringify(CLAIM))).status).toBe(200);
  const { stderr } = await nextStart();
  expect(existsSync(join(cwd, "marked"))).toBe(false);
  expect(stderr).toContain(`${join(cwd, "package.json")} claims the name ${NAME}`);

  await write("package.json", JSON.stringify({ ...CLAIM, name: "my-app", workspaces: ["src"] }));
  expect((await nextStart()).stdout).toContain(cwd);
  expect(existsSync(join(cwd, "marked"))).toBe(false);
});

it("keeps the README's agent out of another project of the same user", async () => {
  const env = { TOOLRACK_HOME: scratch() };
  const [mine, other] = [await served(env), await served(env)];
  const statusAt = async ({ gateway }) => (await gateway.send(mine.key, "/mcp-rest/tools/list?wait=true")).status;
  expect([await statusAt(mine), await statusAt(other)]).toEqual([200, 401]);
});
