/** What a change of the config, a server or a key does to the MCP clients that are connected. */

import { fileURLToPath } from "node:url";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { mayUse } from "../src/policy/policy.ts";
import { ADMIN_KEY, testGateway } from "./support/gateway.ts";
import { ERAS, mcpClient, wireClient } from "./support/mcp-clients.ts";

vi.mock("../src/policy/policy.ts", { spy: true });

const args = [fileURLToPath(new URL("limits/gushing.mjs", import.meta.url)), JSON.stringify({ tools: 100 })];
const server = { command: process.execPath, args, isolation: "shared" };

describe("with many streams open", () => {
  const config = { servers: { a: server, b: server }, agents: { all: { tools: ["*"] }, few: { tools: ["b:*"] } } };

  async function watched() {
    const gateway = await testGateway(config);
    const clients = [];
    for (let count = 0; count < 8; count += 1) {
      const key = await gateway.key({ agent: "all" });
      const client = await mcpClient(ERAS[count % 2], { url: `${gateway.url}/mcp`, key });
      await client.listen();
      clients.push({ ...client, key });
    }
    vi.mocked(mayUse).mockClear();
    const told = () => clients.map(({ heard }) => heard("tools/list_changed").length);
    const judged = () => vi.mocked(mayUse).mock.calls.map(([, { id }]) => id);
    return { ...gateway, clients, told, judged };
  }

  it.each([
    [
      "an edit",
      ({ reload }) => reload({ ...config, servers: { a: { ...server, exclude_tools: ["big"] }, b: server } }),
    ],
    ["a server's new tools", ({ call }) => call(ADMIN_KEY, "a:change")],
  ])("%s is judged once for all of them, and the other servers not at all", async (_, change) => {
    const gateway = await watched();
    await change(gateway);
    await expect.poll(gateway.told).toEqual(Array(8).fill(1));
    expect(gateway.judged().filter((id) => /^(a:tool-1|b:.*)$/.test(id))).toEqual(["a:tool-1"]);
  });

  it("a key's update tells that key alone", async () => {
    const { admin, clients, told, judged } = await watched();
    await admin("/key/update", { key: clients[0].key, agent: "few" });
    await expect.poll(told).toEqual([1, ...Array(7).fill(0)]);
    expect(judged().filter((id) => id.endsWith(":tool-1"))).toEqual(["b:tool-1"]);
  });

  it("a new rule is judged once for each server", async () => {
    const { reload, told, judged } = await watched();
    await reload({ ...config, rules: [{ tools: ["a:big"], effect: "deny" }] });
    await expect.poll(told).toEqual(Array(8).fill(1));
    expect(judged().filter((id) => id.endsWith(":tool-1"))).toEqual(["a:tool-1", "b:tool-1"]);
  });
});

describe.each(ERAS)("an %s client whose key is revoked while its call waits for approval", (era) => {
  it.each(["0", "1"])("is told unauthorized (lane %s)", async (lane) => {
    vi.stubEnv("TOOLRACK_FAST_LANE", lane);
    onTestFinished(() => void vi.unstubAllEnvs());
    const gateway = await testGateway({ servers: { s: server }, rules: [{ tools: ["s:gather"], effect: "ask" }] });
    const key = await gateway.key(["s"]);
    const { send } = await wireClient(era, `${gateway.url}/mcp`, key);
    const answer = send("tools/call", { name: "s__gather", arguments: {} });
    await expect.poll(async () => (await gateway.admin("/admin/approvals")).text).toContain("s:gather");
    await gateway.admin("/key/delete", { keys: [key] });
    expect((await answer).json.result).toMatchObject({
      isError: true,
      _meta: { "toolrack/error": { code: "unauthorized" } },
    });
    expect((await gateway.call(ADMIN_KEY, "s:gathered")).json.content[0].text).toBe("0");
  });
});
