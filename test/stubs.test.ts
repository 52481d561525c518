import { describe, expect, it } from "vitest";
import { openRack } from "../src/index.ts";
import { ids, testRack, textOf } from "./support/rack.ts";
import { scratch } from "./support/scratch.ts";
import { journal, puppet } from "./support/servers.ts";

const stub = (name: string, more = {}) => ({ name, run: (args) => `${name} ${JSON.stringify(args)}`, ...more });
const codeOf = (call: Promise<unknown>) =>
  call.then(
    () => "ok",
    ({ code }) => code,
  );

describe("stubs", () => {
  it("take a server's place under the real policy, with no process, secret or lockfile entry", async () => {
    const seen = journal();
    const github = {
      ...puppet({ journal: seen.path }),
      env: { TOKEN: { env: "UNSET" } },
      plan_tools: ["get"],
      exclude_tools: ["wipe"],
    };
    const folder = scratch({
      "toolrack.json": {
        servers: { github },
        agents: { a: { tools: ["github:*"], deny: ["github:merge"] } },
        rules: [{ tools: ["github:push"], when: "args.branch == 'main'", effect: "deny" }],
      },
      "toolrack.lock": { lockfile_version: 1, servers: {} },
    });
    const inputSchema = { type: "object", required: ["branch"] };
    const stubs = { github: [stub("get"), stub("merge"), stub("wipe"), stub("push", { inputSchema })] };
    const { rack } = await testRack(`${folder}/toolrack.json`, { stubs });
    const agent = rack.view({ agent: "a" });
    expect(ids(await agent.list())).toEqual(["github:get", "github:push"]);
    expect(textOf(await agent.call({ exposed: "github__push" }, { branch: "dev" }))).toBe('push {"branch":"dev"}');
    const refused = [
      agent.call("github:merge"),
      agent.call("github:wipe"),
      agent.call("github:push"),
      agent.call("push", { branch: "main" }),
    ];
    expect(await Promise.all(refused.map(codeOf))).toEqual([
      "not_granted",
      "unknown_tool",
      "invalid_arguments",
      "rule_denied",
    ]);
    agent.setMode("plan");
    expect(ids(await agent.list({ server: "github" }))).toEqual(["github:get"]);
    expect([rack.status(), seen.of("start")]).toMatchObject([[{ name: "github", state: "ready", toolCount: 3 }], []]);
  });

  it.each([
    [{ githib: [] }, "Did you mean github?"],
    [{ github: {} }, "is a list of tools"],
    [{ github: [{ name: "get" }] }, '"run" is not a function'],
    [{ github: [stub("get"), stub("get")] }, "already registered"],
  ])("refuse %j", async (stubs, message) => {
    await expect(openRack({ config: { servers: { github: puppet() } }, stubs })).rejects.toThrow(message);
  });
});

describe("a view with tools", () => {
  const config = { servers: { p: puppet(), q: puppet() }, agents: { a: { tools: ["p:*"], deny: ["p:env"] } } };

  it("has only what both it and its agent allow", async () => {
    const { rack } = await testRack(config);
    const view = rack.view({ agent: "a", tools: ["p:e*", "q:*"] });
    expect(ids(await view.list())).toEqual(["p:echo"]);
    const outcomes = ["p:echo", "p:env", "p:pid", "q:echo"].map((tool) => codeOf(view.call(tool)));
    expect(await Promise.all(outcomes)).toEqual(["ok", "not_granted", "not_granted", "not_granted"]);
    expect(await rack.view({ tools: [] }).list()).toEqual([]);
  });

  it("refuses what is no list, or can match nothing", async () => {
    const { rack } = await testRack(config);
    for (const tools of [null, "p:*", ["echo"], ["pp:*"]]) {
      expect(() => rack.view({ tools }), String(tools)).toThrow(expect.objectContaining({ code: "usage" }));
    }
  });
});
