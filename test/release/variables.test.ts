/** The environment variables that the manual of release 0.1.0 shows. */

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it } from "vitest";
import { runCli } from "../support/cli.ts";
import { serveProcess } from "../support/gateway.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";

const config = { servers: { p: puppet() } };

it.each([
  ["TOOLRACK_CONFIG", "elsewhere/mcp.json"],
  ["RUSTY_MCP_CONFIG", "elsewhere/mcp.json"],
  ["TOOLRACK_HOME", "elsewhere"],
])("finds the config by %s", async (name, path) => {
  const env = { [name]: join(scratch({ "elsewhere/mcp.json": config }), path) };
  expect((await runCli(["list"], { cwd: scratch(), env })).stdout).toContain("p:echo");
});

it("finds a gateway and its keys by their variables", async () => {
  const cwd = scratch({ admin: "sk-admin-key-in-a-file\n" });
  const admin = { TOOLRACK_ADMIN_KEY: undefined, TOOLRACK_ADMIN_KEY_FILE: join(cwd, "admin") };
  const { url } = await serveProcess(config, admin);
  const asAdmin = { TOOLRACK_URL: url, TOOLRACK_ADMIN_KEY: "sk-admin-key-in-a-file" };
  const { stdout: key } = await runCli(["keys", "create", "--server", "p"], { cwd, env: asAdmin });
  const file = join(scratch({ key }), "key");
  for (const env of [
    { TOOLRACK_URL: url, TOOLRACK_KEY: key.trim() },
    { TOOLRACK_URL: url, TOOLRACK_KEY_FILE: file },
    { OSS_CRS_LLM_API_URL: url, OSS_CRS_LLM_API_KEY: key.trim() },
    { OSS_CRS_LLM_API_URL: url, OSS_CRS_LLM_API_KEY_FILE: file },
  ]) {
    expect((await runCli(["list"], { cwd, env })).stdout, Object.keys(env).join()).toContain("p:echo");
  }
});

// What these do needs a database, a browser, a collector or containers, and is tested with each of those.
it("still names the other variables in the built command", () => {
  const names = [
    ...["TOOLRACK_DATABASE_URL", "TOOLRACK_FAST_LANE", "BROWSER", "http_proxy", "https_proxy", "NO_PROXY"],
    ...["OSS_CRS_NAME", "OSS_CRS_TARGET_SOURCE", "OSS_CRS_BUILD_OUT_DIR", "OSS_CRS_REBUILD_OUT_DIR"],
    ...["BUILDER_MODULE", "RUNNER_MODULE", "OTEL_EXPORTER_OTLP_PROTOCOL", "OTEL_SDK_DISABLED", "OTEL_TRACES_EXPORTER"],
  ];
  const files = readdirSync("dist/cli", { recursive: true, encoding: "utf8" }).filter((name) => name.endsWith(".js"));
  const words = new Set(files.flatMap((name) => readFileSync(join("dist/cli", name), "utf8").match(/\w+/g)));
  expect(names.filter((name) => !words.has(name))).toEqual([]);
});
