import { readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { expect, it } from "vitest";
import { runCli } from "./support/cli.ts";
import { testGateway } from "./support/gateway.ts";
import { mcpClient } from "./support/mcp-clients.ts";
import { testRack } from "./support/rack.ts";
import { scratch } from "./support/scratch.ts";

const TOKEN = "tok-4711-abc";
const indiscreet = (token = TOKEN) => ({
  command: process.execPath,
  args: [fileURLToPath(new URL("fixtures/servers/indiscreet.mjs", import.meta.url))],
  env: { TOKEN: token },
});

it.each([TOKEN, "a-much-longer-token-4711"])("shows %s in no listing, error or admin route", async (token) => {
  const { url, key, send, admin, call } = await testGateway({ servers: { s: indiscreet(token) } });
  const agent = await key(["s"]);
  const overMcp = async (method: string) => {
    const headers = { accept: "application/json, text/event-stream", "mcp-protocol-version": "2026-07-28" };
    const _meta = {
      "io.modelcontextprotocol/protocolVersion": "2026-07-28",
      "io.modelcontextprotocol/clientInfo": { name: url, version: "1" },
      "io.modelcontextprotocol/clientCapabilities": {},
    };
    const request = { jsonrpc: "2.0", id: 1, method, params: { _meta } };
    return send(agent, "/mcp/s", request, { ...headers, "mcp-method": method });
  };
  const answers = [
    ...(await Promise.all(["server/discover", "tools/list", "resources/list", "prompts/list"].map(overMcp))),
    await send(agent, "/mcp-rest/tools/list"),
    await call(agent, "s:fail"),
    await call(agent, "s:pick", { choice: "neither" }),
  ];
  for (const { text } of answers) {
    expect(text).toContain("[redacted");
    expect(text).not.toContain(token);
    expect(text).not.toContain(btoa(`user:${token}`).slice(8, 20));
  }
  expect((await admin("/admin/servers")).text).not.toContain(token);
  expect((await call(agent, "s:pick", { choice: token, fixed: token })).status).toBe(200);
});

it("keeps a name that shares a plain word with a weak password", async () => {
  const { view } = await testRack({ servers: { s: indiscreet("postgres") } });
  expect((await view.call("s:as_postgres")).isError).toBe(false);
});

async function clientOf(server: object) {
  const { url, key } = await testGateway({ servers: { s: server } });
  return mcpClient("older", { url: `${url}/mcp/s`, key: await key(["s"]) });
}

it.each([
  ["neo4j", { DB_USERNAME: "neo4j" }],
  ["postgres", { DATABASE_URL: "postgresql://postgres:postgres@localhost/shop" }],
])("keeps %s in what a caller must write, where it is the user's name too", async (word, env) => {
  const { client } = await clientOf({ ...indiscreet(), env: { TOKEN: word, ...env } });
  const { tools } = await client.listTools();
  expect(tools.map(({ name }) => name)).toContain(`as_${word}`);
  expect(tools[0].inputSchema.properties.choice).toEqual({ enum: [word, "other"], default: "[redacted]" });
  expect((await client.listResources()).resources[0].uri).toBe(`a://b?key=${word}`);
});

it("keeps a weak password in the name of a prompt's argument, and out of an enum and a URI", async () => {
  const { client } = await clientOf(indiscreet("swordfish"));
  expect((await client.listPrompts()).prompts[0].arguments).toEqual([{ name: "swordfish" }]);
  expect((await client.listTools()).tools[0].inputSchema.properties.choice.enum).toEqual(["[redacted]", "other"]);
  expect((await client.listResources()).resources[0].uri).toBe("a://b?key=[redacted by Toolrack]");
});

it("gives a valid result where a secret is a word of the protocol", async () => {
  const { call } = await clientOf(indiscreet("user"));
  expect((await call("pick")).content[0].annotations).toEqual({ audience: ["user"] });
});

it("tells of an update to a resource whose URI shares a word with a secret", async () => {
  const { listen, heard } = await clientOf(indiscreet("postgres"));
  await listen("postgres://shop/orders");
  await expect.poll(() => heard("resources/updated")[0]?.params).toEqual({ uri: "postgres://shop/orders" });
});

it("passes a lockfile whose writer did not recognise a secret in base64", async () => {
  const cwd = scratch({ "toolrack.json": { servers: { s: indiscreet() } } });
  const path = join(cwd, "toolrack.lock");
  await runCli(["lock"], { cwd });
  const written = readFileSync(path, "utf8");
  expect(written).toMatch(/"Basic .*\[redacted\]/);
  writeFileSync(path, written.replace(/"Basic .*"/, `"Basic ${btoa(`user:${TOKEN}`)}"`));
  expect((await runCli(["lock", "--check"], { cwd })).code).toBe(0);
  expect((await runCli(["call", "s:pick"], { cwd })).code).toBe(0);
});

it("serves the tools again once a lockfile link that leads nowhere is removed", async () => {
  const cwd = scratch({ "toolrack.json": { servers: { s: indiscreet() } } });
  symlinkSync(join(cwd, "gone"), join(cwd, "toolrack.lock"));
  const { view } = await testRack(join(cwd, "toolrack.json"));
  await expect(view.call("s:pick")).rejects.toThrow("withheld");
  rmSync(join(cwd, "toolrack.lock"));
  await expect.poll(() => view.call("s:pick").catch(String)).toMatchObject({ isError: false });
});
