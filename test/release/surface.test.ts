/** `surface.json` lists what the manual of release 0.1.0 shows. A later release adds to it, and removes nothing. */

import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { expect, it } from "vitest";
import { runCli } from "../support/cli.ts";
import { compile } from "../support/compile.ts";
import { ADMIN_KEY, serveProcess } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";
import { fieldsOf, routesOf } from "./paths.ts";
import released from "./surface.json" with { type: "json" };

const missing = (before: string[], now: string[] = []) => before.filter((name) => !now.includes(name));

it("exports every released value from its entry", () => {
  const program = `for (const entry of ${JSON.stringify(Object.keys(released.exports))})
    for (const name of Object.keys(await import(entry))) console.log(entry, name);`;
  const now = execFileSync(process.execPath, ["--input-type=module", "-e", program], { encoding: "utf8" });
  const before = Object.entries(released.exports).flatMap(([entry, { values }]) =>
    values.map((name) => `${entry} ${name}`),
  );
  expect(missing(before, now.split(/\r?\n/))).toEqual([]);
});

it("declares every released export, member, option and error code", () => {
  const lines = [
    ...Object.entries(released.exports).flatMap(([entry, { values, types }], index) =>
      [...values, ...types].map((name) => `import type { ${name} as ${name}${index} } from "${entry}";`),
    ),
    // With `keyof` alone, a type that has an index signature would pass for any name.
    "type Named<T> = keyof { [K in keyof T as string extends K ? never : K]: 0 };",
    ...Object.entries(released.members).flatMap(([type, names]) =>
      names.map((name) => `"${name}" satisfies Named<${type}>;`),
    ),
    ...released.errorCodes.map((code) => `"${code}" satisfies import("toolrack").ErrorCode;`),
    'null as unknown as import("toolrack").Rack satisfies AsyncDisposable;',
  ];
  const { program, pathOf } = compile({ "user.ts": lines.join("\n") });
  const path = pathOf("user.ts");
  const faults = [...program.getSyntacticDiagnostics(path), ...program.getSemanticDiagnostics(path)];
  expect(faults.map(({ text }) => text)).toEqual([]);
});

it.each(Object.entries(released.commands))("has `%s` with its released flags", async (command, flags) => {
  const { stdout } = await runCli([...command.split(" ").slice(1), "--help"], { cwd: scratch() });
  // An unknown command gets the help of the one above it.
  expect(stdout).toMatch(new RegExp(`^Usage: ${command}[ |]`));
  const declared = stdout.match(/^ {2}(-\w, )?--?[\w-]+/gm)?.flatMap((line) => line.trim().split(", "));
  expect(missing(flags, declared)).toEqual([]);
});

it("answers at every released route, and describes its parameters", async () => {
  const provider = { url: (await serve((_, response) => response.end("{}"))).origin };
  const gateway = await serveProcess({ servers: { p: puppet() }, llm: { openai: provider, anthropic: provider } });
  const ask = async (route: string) => {
    const [method, path] = route.replace("{}", "p").split(" ");
    const response = await fetch(gateway.url + path, {
      method,
      headers: { authorization: `Bearer ${ADMIN_KEY}`, "content-type": "application/json" },
      body: method === "POST" ? "{}" : undefined,
    });
    return `${response.status} ${await response.text()}`;
  };
  const unknown = await ask("GET /admin/no-such-route");
  expect([unknown, await ask("POST /no-such-route")]).toEqual([expect.stringMatching(/^404 /), unknown]);
  const models = Object.keys(released.routes).filter((route) => route.includes(" /v1/"));
  const unlisted = ["GET /console", "GET /openapi.json", ...models.map((route) => route.replace("/v1", ""))];
  for (const route of [...Object.keys(released.routes), ...unlisted]) expect(await ask(route), route).not.toBe(unknown);

  const now = routesOf((await gateway.admin("/openapi.json")).json);
  expect(missing(Object.keys(released.routes), Object.keys(now))).toEqual([]);
  for (const [route, inputs] of Object.entries(released.routes)) expect(missing(inputs, now[route]), route).toEqual([]);
});

it("has every released config field and value in the published schema", () => {
  const schema = JSON.parse(readFileSync(createRequire(import.meta.url).resolve("toolrack/schema.json"), "utf8"));
  expect(missing(released.configFields, fieldsOf(schema))).toEqual([]);
});

it("knows every released field of a stack", async () => {
  const limits = { cpuset: "0", memory: "1G" };
  const container = { image: "bot:1", command: ["run"], entrypoint: [], user: "1000", additional_env: { A: "b" } };
  const cwd = scratch({
    "crs-compose.yaml": {
      ...{ oss_crs_infra: limits, llm_config: { litellm: { mode: "internal" } } },
      ...{ run_env: "local", docker_registry: "local" },
      bot: { ...limits, ...container, mcp_servers: ["grep"], mode: "plan", source: {} },
    },
    "registry/mcp/grep.yaml": {
      ...{ name: "grep", image: "grep:1", url: "http://grep:3101/sse", transport: "sse", command: ["serve"] },
      ...{ requires_source: true, requires_build_artifacts: true },
      ...{ read_only: false, plan_tools: ["find"], timeout_seconds: 5 },
    },
  });
  // A field that is not known gets a warning or an error.
  expect(await runCli(["stack", "check"], { cwd })).toMatchObject({ code: 0, stderr: "" });
});
