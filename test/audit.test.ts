import { expect, it, onTestFinished, vi } from "vitest";
import { LIMITS } from "../src/gateway/admission.ts";
import { runCli } from "./support/cli.ts";
import { ADMIN_KEY, serveProcess, testGateway } from "./support/gateway.ts";
import { scratch } from "./support/scratch.ts";
import { puppet } from "./support/servers.ts";

const CALL = "/mcp-rest/tools/call";
const rowsOf = async (admin) => (await admin("/admin/audit?after=0")).json.rows;

it("writes one row for each request of a known key that is refused before the pipeline", async () => {
  const { key, send, call, admin } = await testGateway({ servers: { p: puppet(), other: puppet() } });
  const mine = await key({ key_alias: "bot", object_permission: { mcp_servers: ["p"] } });
  await send(mine, CALL, "{broken");
  await send(mine, CALL, `${"[".repeat(300)}${"]".repeat(300)}`);
  await call(mine, "p:echo", {}, { "x-toolrack-mode": "plna" });
  await send(mine, "/mcp/other", {});
  await call(mine, "other:echo");
  await send(mine, "/mcp-rest/tools/describe?tool=p:echo");
  const denied = { key_name: "bot", decision: "deny", door: "rest" };
  expect(await rowsOf(admin)).toMatchObject([
    { ...denied, outcome: "usage", tool: "" },
    { ...denied, outcome: "too_large" },
    { ...denied, outcome: "usage", server: "p", tool: "echo" },
    { ...denied, outcome: "not_granted", door: "mcp" },
    { ...denied, outcome: "not_granted", server: "other", tool: "echo" },
  ]);
});

it("bounds the rows of requests with no valid key, and counts those it left out", async () => {
  const { call, admin } = await testGateway({});
  for (let sent = 0; sent < LIMITS.keylessRowsPerMinute + 3; sent++) await call("sk-mistyped", "p:echo");
  expect(await rowsOf(admin)).toHaveLength(LIMITS.keylessRowsPerMinute);

  const now = performance.now.bind(performance);
  const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + 60_000);
  onTestFinished(() => clock.mockRestore());
  await call("sk-mistyped", "p:echo");
  const rows = await rowsOf(admin);
  expect(rows.at(-1)).toMatchObject({ key_id: "-", outcome: "unauthorized", reason: expect.stringMatching(/: 3\.$/) });
  expect(JSON.stringify(rows)).not.toContain("mistyped");
});

it("finds a refused CLI call by its tool, and names the tool once", async () => {
  const { url, key } = await testGateway({ servers: { p: puppet() } });
  const cwd = scratch({});
  const env = { TOOLRACK_URL: url, TOOLRACK_KEY: await key(["p"]) };
  expect((await runCli(["call", "p:echo", "--mode", "plan"], { cwd, env })).code).toBe(2);
  expect((await runCli(["call", "p:echo"], { cwd, env })).code).toBe(0);
  const { stdout } = await runCli(["audit", "--tool", "p:echo"], {
    cwd,
    env: { TOOLRACK_URL: url, TOOLRACK_ADMIN_KEY: ADMIN_KEY },
  });
  expect(stdout.trim().split("\n")).toEqual([
    expect.stringMatching(/ p:echo +deny +plan_mode /),
    expect.stringMatching(/ p:echo +allow +ok /),
  ]);
});

it("stores no key that a caller puts in its arguments or in a tool's name", async () => {
  const { key, call, admin } = await testGateway({ servers: { p: puppet() }, audit: { arguments: true } });
  const mine = await key(["p"]);
  await call(mine, "p:echo", { note: `my key is ${mine}` });
  await call(mine, `p:${mine}`);
  const rows = await rowsOf(admin);
  expect(rows).toMatchObject([{ arguments: '{"note":"my key is [redacted]"}' }, { tool: "[redacted]" }]);
  expect(JSON.stringify(rows)).not.toContain(mine);
});

it("does not count as a denial a call whose time ran out while its server was starting", async () => {
  const mute = { command: process.execPath, args: ["-e", "process.stdin.resume()"] };
  const { key, send, admin } = await serveProcess({ servers: { mute } });
  await send(await key(["mute"]), CALL, { tool: "mute:echo", timeout_seconds: 0.05 });
  expect(await rowsOf(admin)).toMatchObject([{ decision: "allow", outcome: "timeout" }]);
});
