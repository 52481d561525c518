/** An agent of OSS-CRS, which has `libCRS` and sees no more of a failed request than its status line. */

import { execFile } from "node:child_process";
import { once } from "node:events";
import { chmodSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { describe, expect, it, onTestFinished } from "vitest";
import { parse } from "yaml";
import { whyNoTools } from "../src/stack/docker/up.ts";
import { loadStack } from "../src/stack/load.ts";
import { RENDERERS } from "../src/stack/render/index.ts";
import { writeRendering } from "../src/stack/write.ts";
import { CLI } from "./support/cli.ts";
import { testGateway } from "./support/gateway.ts";
import { modernServer, sseServer } from "./support/http-servers.ts";
import { mcpClient } from "./support/mcp-clients.ts";
import { scriptedModel } from "./support/models.ts";
import { scratch } from "./support/scratch.ts";
import { puppet } from "./support/servers.ts";

const PROGRAMS = { libCRS: fileURLToPath(new URL("fixtures/libcrs.mjs", import.meta.url)), toolrack: CLI };

/** The shell of a container that has one program, and the variables and key file that OSS-CRS gives it. */
function shellWith(program: keyof typeof PROGRAMS, url: string, key: string) {
  const home = scratch({
    key: `${key}\n`,
    [program]: `#!/bin/sh\nexec '${process.execPath}' '${PROGRAMS[program]}' "$@"\n`,
  });
  chmodSync(join(home, program), 0o755);
  const env = { PATH: home, HOME: home, OSS_CRS_LLM_API_URL: url, OSS_CRS_LLM_API_KEY_FILE: join(home, "key") };
  return (line: string) =>
    new Promise<{ code: unknown; stdout: string; stderr: string }>((resolve) =>
      execFile("/bin/sh", ["-c", line], { env, cwd: home }, (error, stdout, stderr) =>
        resolve({ code: error?.code ?? 0, stdout, stderr }),
      ),
    );
}

/** The gateway that a stack of one agent renders, with its sidecar and its model on loopback. */
async function stackGateway(image: string | undefined) {
  const [sidecar, model] = await Promise.all([sseServer(), scriptedModel("chat", ["done"])]);
  const limits = { cpuset: "0", memory: "1G" };
  const cwd = scratch({
    "crs-compose.yaml": {
      oss_crs_infra: limits,
      llm_config: { litellm: { mode: "internal" } },
      finder: { ...limits, image, mcp_servers: ["grep"] },
    },
    "registry/mcp/grep.yaml": { name: "grep", image: "example/grep:1", url: "http://grep:3101/sse", transport: "sse" },
  });
  const plan = await loadStack({ cwd, name: "demo", llmUrl: model.origin }, "render");
  await writeRendering(plan, RENDERERS.compose(plan));
  const config = parse(readFileSync(join(plan.out, "gateway.yaml"), "utf8"));
  const keyFile = join(plan.out, config.agents.finder.key.file);
  config.agents.finder.key.file = keyFile;
  config.servers.finder_grep.url = sidecar.url;
  return { ...(await testGateway(config)), model, key: readFileSync(keyFile, "utf8").trim() };
}

describe.skipIf(process.platform === "win32")("an agent of OSS-CRS", () => {
  it.each([
    ["libCRS", "example/crs:1"],
    ["libCRS", undefined],
    ["toolrack", "example/crs:1"],
    ["toolrack", "toolrack-gateway:0.1.0"],
  ] as const)("follows its prompt note to a result with only %s, in the image %s", async (program, image) => {
    const { url, key, send, model } = await stackGateway(image);
    await send(key, "/v1/chat/completions", { model: "m", messages: [{ role: "user", content: "Find a bug." }] });
    const note: string = model.bodies[0].messages[0].content;
    const shell = shellWith(program, url, key);
    const [, instead = "", usual = ""] = /write `(.+)` in place of `(.+)`/.exec(note) ?? [];
    const follow = async (line: string) => {
      const filled = line.replace("TOOL", "echo").replace('"name": "value"', '"text": "found"');
      const first = await shell(filled);
      return first.code === 127 ? shell(filled.replace(usual, instead)) : first;
    };

    const commands = [...note.matchAll(/^- `(.+?)`/gm)].map(([, line]) => line);
    const [list, schema, call] = await Promise.all(commands.map(follow));
    expect(list).toMatchObject({ code: 0, stdout: expect.stringContaining("echo") });
    expect(schema.code, schema.stderr).toBe(0);
    expect([call.code, call.stdout.trim()]).toEqual([0, "found"]);
  });

  it("reads in the status line why a call failed", async () => {
    const find = { name: "find", inputSchema: { type: "object", required: ["pattern"] } };
    const { url, key } = await testGateway({
      servers: {
        grep: puppet({ tools: [find] }),
        slow: { ...puppet(), timeout_seconds: 0.2 },
        frail: puppet(),
        other: puppet(),
      },
      rules: [
        { tools: ["frail:env"], effect: "deny", reason: "the environment is private" },
        { tools: ["frail:pid"], effect: "ask" },
      ],
      approvals: { wait_seconds: 0.1 },
    });
    const shell = shellWith("libCRS", url, await key(["grep", "slow", "frail"]));
    const limited = shellWith("libCRS", url, await key({ object_permission: { mcp_servers: ["grep"] }, rpm_limit: 1 }));
    await limited(`libCRS mcp call find --args '{"pattern": "x"}'`);

    const rows = [
      [shell, "call find --args '{}'", /^400 invalid_arguments: .*pattern.*Nothing was called/],
      [shell, "call hang --server slow", /^504 timeout: .*slow:hang/],
      [shell, "call env --server frail", /^403 rule_denied: .*the environment is private/],
      [shell, "call pid --server frail", /^403 approval_pending: .*apr_\w+/],
      [shell, "call echo --server other", /^403 not_granted: .*no grant for server other/],
      [shell, "call fnd --server grep", /^404 unknown_tool: .*Did you mean grep:find/],
      [shell, "call crash --server frail", /^502 connection_lost: .*frail/],
      [shell, "list --server other", /^403 not_granted: /],
      [limited, `call find --args '{"pattern": "x"}'`, /^429 rate_limited: .*minute/],
      [shellWith("libCRS", url, "sk-not-a-key"), "list", /^401 unauthorized: The key is unknown/],
    ] as const;
    for (const [run, words, line] of rows) expect((await run(`libCRS mcp ${words}`)).stderr).toMatch(line);
  });

  it("is told that a sidecar is restarting, whether or not it has another", async () => {
    const sidecar = await modernServer();
    const { url, key, send, gateway } = await testGateway({
      servers: {
        grep: { url: sidecar.url, isolation: "shared" },
        notes: puppet({ tools: [{ name: "note", inputSchema: { type: "object" } }] }),
      },
      agents: { narrow: { tools: ["grep:hold", "notes:*"] } },
    });
    const both = await key(["grep", "notes"]);
    const [withOne, withTwo] = [shellWith("libCRS", url, await key(["grep"])), shellWith("libCRS", url, both)];
    const call = `libCRS mcp call echo --args '{"text": "back"}'`;
    sidecar.stop();
    await withTwo(call);
    await expect.poll(() => gateway.runtime.servers.pools.get("grep").main.state).toBe("failed");

    expect((await withOne(call)).stderr).toMatch(/^502 server_unavailable: Server grep is unavailable/);
    expect((await withTwo(call)).stderr).toMatch(/^502 server_unavailable: .*grep .*is restarting/);
    const toolrack = shellWith("toolrack", url, both);
    expect((await toolrack("toolrack call echo")).stderr).toMatch(/grep .*is restarting/);
    expect((await toolrack("toolrack list")).stdout).not.toContain("echo");

    const narrow = await key({ agent: "narrow" });
    expect((await shellWith("libCRS", url, narrow)("libCRS mcp list")).stdout).toBe("note\nhold");
    expect((await send(narrow, "/mcp-rest/tools/call", { tool: "echo" })).json.detail.error).toBe("unknown_tool");

    await sidecar.resume();
    gateway.runtime.servers.pools.get("grep").main.retryNow();
    await expect.poll(async () => (await withTwo(call)).stdout).toBe("back");
    expect((await withTwo("libCRS mcp list")).stdout).toBe("echo\nhold\nnote");
  });

  it("gets a whole result from toolrack mcp with a negative limit, and nothing for an empty result", async () => {
    const { url, key } = await testGateway({ servers: { p: puppet() } });
    const shell = shellWith("toolrack", url, await key(["p"]));
    const whole = await shell(`toolrack mcp call repeat --args '{"times": 30000}' --max-output-chars -1`);
    expect(whole.stdout).toBe(`${"x".repeat(30_000)}\n`);
    const empty = await shell(`toolrack mcp call reply --args '{"result": {"content": []}}'`);
    expect(empty).toMatchObject({ code: 0, stdout: "" });
  });
});

it("keeps a reason phrase to one short line of ASCII without secrets, and leaves a good call's alone", async () => {
  const secret = "a-secret-of-the-server";
  const { url, key } = await testGateway(
    { servers: { p: { ...puppet(), env: { TOKEN: { env: "TOKEN" } } } } },
    { TOKEN: secret },
  );
  const authorization = `Bearer ${await key(["p"])}`;
  const post = (name: string, args: object) =>
    fetch(`${url}/mcp-rest/tools/call`, {
      method: "POST",
      headers: { authorization, "content-type": "application/json" },
      body: JSON.stringify({ server_id: "p", name, arguments: args }),
    });

  const failed = await post("reject", { message: `größe\r\nX-Split: 1\0 ${secret} ${"long ".repeat(300)}the end` });
  expect(failed.statusText).toMatch(/^server_error: [ -~]{1,486}$/);
  expect(failed.statusText).toMatch(/gr\?\?e X-Split: 1.*\[redacted\].*\.\.\..*the end/);
  expect(failed.headers.has("x-split")).toBe(false);
  expect([failed.status, (await failed.json()).detail.message]).toEqual([502, expect.stringContaining("größe")]);
  expect((await post("echo", {})).statusText).toBe("OK");
});

it.each(["http", "sse", undefined])(
  "points to url and transport when a sidecar of type %s answers 404",
  async (type) => {
    const sidecar = createServer((_, response) => response.writeHead(404).end()).listen(0, "127.0.0.1");
    onTestFinished(() => void sidecar.close());
    await once(sidecar, "listening");
    const url = `http://127.0.0.1:${(sidecar.address() as AddressInfo).port}/sse`;
    const { key, send } = await testGateway({ servers: { grep: { url, type } } });
    const { json } = await send(await key(["grep"]), "/mcp-rest/tools/list?server_id=grep");
    expect(whyNoTools("grep", 5, json.detail.message)).toMatch(
      /HTTP 404.*Check url and transport in the registry's grep$/,
    );
    expect(whyNoTools("grep", 5, "connection refused")).not.toContain("transport");
  },
);

describe("a script written for LiteLLM", () => {
  const tools = (...names: string[]) => names.map((name) => ({ name, inputSchema: { type: "object" } }));
  const CONFIG = {
    servers: { a: puppet({ tools: tools("echo", "pid", "fail", "a-fail") }), b: puppet() },
    agents: { reader: { tools: ["a:*"], deny: ["a:pid"] } },
  };

  it("calls server-tool over REST and MCP under the tool's own policy, and a tool's exact name wins", async () => {
    const { url, key, call } = await testGateway(CONFIG);
    const reader = await key({ agent: "reader" });
    expect((await call(reader, "a:a-echo", { n: 1 })).json.content[0].text).toBe('{"n":1}');
    expect((await call(reader, "a:a-fail")).json.isError).toBeFalsy();
    expect((await call(reader, "a:a-pid")).status).toBe(403);
    expect((await call(reader, "a:b-echo")).status).toBe(404);

    const { client } = await mcpClient("newer", { url: `${url}/mcp`, key: reader });
    expect((await client.callTool({ name: "a-echo", arguments: { n: 2 } })).content[0].text).toBe('{"n":2}');
    const refusalOf = (name: string) => client.callTool({ name }).then(JSON.stringify, String);
    expect(await refusalOf("a-pid")).toMatch(/a:pid.*Nothing was called/);
    expect(await refusalOf("b-echo")).toContain("b-echo is not a tool");
  });

  it("finds its own servers at /v1/mcp/server, without their commands", async () => {
    const { key, send } = await testGateway(CONFIG);
    expect((await send(await key(["a"]), "/v1/mcp/server")).json).toEqual([
      {
        server_id: "a",
        server_name: "a",
        alias: "a",
        transport: "stdio",
        status: "healthy",
        mcp_info: { server_name: "a" },
      },
    ]);
    expect((await send("sk-not-a-key", "/v1/mcp/server")).status).toBe(401);
  });
});
