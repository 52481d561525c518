import { existsSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { runCli } from "../support/cli.ts";
import { testGateway } from "../support/gateway.ts";
import { mcpClient } from "../support/mcp-clients.ts";
import { testRack } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { puppet, referenceServer } from "../support/servers.ts";

describe("the memory server's graph, as a resource", () => {
  const READING = ["m:read_graph", "m:search_nodes", "m:open_nodes"];
  const uri = "memory://knowledge-graph";

  async function clientUnder({ server = {}, agent = {}, rules = [] }) {
    const m = { ...referenceServer("memory"), env: { MEMORY_FILE_PATH: join(scratch(), "graph") }, ...server };
    const { key, url } = await testGateway({
      servers: { m, p: puppet() },
      agents: { a: { tools: ["m:*", "p:*"], ...agent } },
      rules,
    });
    return (await mcpClient("older", { url: `${url}/mcp`, key: await key({ agent: "a" }) })).client;
  }

  it.each([
    ["a deny", { agent: { deny: READING } }],
    ["a deny for any server", { agent: { deny: ["*:read_*"] } }],
    ["an ask rule", { rules: [{ tools: READING, effect: "ask" }] }],
    ["a conditional rule", { rules: [{ tools: READING, when: "mode == 'act'", effect: "deny" }] }],
    ["include_tools", { server: { include_tools: ["create_entities"] } }],
    ["exclude_tools", { server: { exclude_tools: ["read_*"] } }],
    ["a grant for some other resource", { agent: { tools: ["m:resources/other"] } }],
    ["a deny that names it", { agent: { tools: ["m:*", "m:resources/*"], deny: ["m:resources/*"] } }],
  ])("is closed by %s", async (_, policy) => {
    const client = await clientUnder(policy);
    expect((await client.listResources()).resources).toEqual([]);
    await expect(client.readResource({ uri })).rejects.toThrow(/may not use the resources of server m, since/);
  });

  it.each([
    ["the whole server", {}],
    ["a policy that narrows only another server", { agent: { deny: ["p:crash", "*:retool"] } }],
    ["a rule for another agent's tools", { rules: [{ tools: ["p:*"], effect: "ask" }] }],
    ["a grant by name beside a deny", { agent: { tools: ["m:*", "m:resources/*"], deny: READING } }],
    ["a grant by name alone", { agent: { tools: ["m:resources/read"] } }],
  ])("stays open with %s", async (_, policy) => {
    const client = await clientUnder(policy);
    expect(JSON.parse((await client.readResource({ uri })).contents[0].text)).toEqual({ entities: [], relations: [] });
  });
});

describe("a restriction that matches no tool", () => {
  const config = {
    servers: { p: { ...puppet(), exclude_tools: ["hang", "hamg"] } },
    agents: { a: { tools: ["p:*"], deny: ["p:crahs", "p:crash", "p:hang"] } },
    rules: [{ tools: ["*:nothing_*", "*:ech?"], effect: "ask" }],
  };
  const expected = [
    expect.stringContaining('(agents.a.deny[0]): "p:crahs" matches no tool of p. Did you mean crash?'),
    expect.stringContaining('(rules[0].tools[0]): "*:nothing_*" matches no tool.'),
    expect.stringContaining('(p.exclude_tools[1]): "p:hamg" matches no tool of p. Did you mean hang?'),
  ];

  it("is named in the console and, once, in the log", async () => {
    const { admin, logs, reload } = await testGateway(config);
    expect((await admin("/admin/servers")).json.warnings).toEqual(expected);
    await reload(config);
    await admin("/admin/servers");
    expect(logs.filter(({ message }) => message === "a restriction closes nothing").map(({ cause }) => cause)).toEqual(
      expected,
    );
  });

  it("is named by status", async () => {
    const cwd = scratch({ "toolrack.json": config });
    expect(JSON.parse((await runCli(["status", "--json"], { cwd })).stdout).warnings).toEqual(expected);
    expect((await runCli(["status"], { cwd })).stdout).toContain('"p:crahs" matches no tool');
  });
});

describe("within", () => {
  async function project(rule: (root: string) => object) {
    const root = scratch({ "app/a.txt": "a", "app/v1/b.txt": "b", "outside/file": "kept", "outside/deep/x": "" });
    symlinkSync("../outside", join(root, "app/current"));
    symlinkSync("../outside/deep", join(root, "app/deep"));
    symlinkSync("../outside/new", join(root, "app/dangling"));
    symlinkSync("v1", join(root, "app/latest"));
    symlinkSync("app", join(root, "alias"));
    const { view } = await testRack({
      servers: { fs: referenceServer("filesystem", root) },
      rules: [{ tools: ["fs:*"], effect: "deny", ...rule(root) }],
    });
    const outcome = (tool: string, path: string) =>
      view.call(`fs:${tool}`, { path: `${root}/${path}`, content: "new" }).then(
        ({ isError }) => (isError ? "failed" : "ran"),
        ({ code }) => code,
      );
    return { root, outcome };
  }

  it.each(["app", "alias"])(
    "follows links out of the allowed folder %s, and allows a new file inside",
    async (folder) => {
      const { root, outcome } = await project((root) => ({ when: `!within(args.path, '${root}/${folder}')` }));
      for (const path of ["app/current/file", "app/current/new", "app/dangling", "app/deep/../file"]) {
        expect(await outcome("write_file", path), path).toBe("rule_denied");
      }
      for (const path of ["app/new.txt", "app/latest/b.txt", "alias/v1/../other.txt"]) {
        expect(await outcome("write_file", path), path).toBe("ran");
      }
      expect(await outcome("list_directory", folder)).toBe("ran");
      expect([readFileSync(join(root, "outside/file"), "utf8"), existsSync(join(root, "outside/new"))]).toEqual([
        "kept",
        false,
      ]);
    },
  );

  it("follows links into a denied folder", async () => {
    const { outcome } = await project((root) => ({ when: `within(args.path, '${root}/outside')` }));
    expect([await outcome("read_text_file", "app/current/file"), await outcome("read_text_file", "app/a.txt")]).toEqual(
      ["rule_denied", "ran"],
    );
  });

  it("asks, and does not deny, where a link leaves it in doubt", async () => {
    const { outcome } = await project((root) => ({ when: `!within(args.path, '${root}/app')`, effect: "ask" }));
    expect(await outcome("write_file", "app/dangling")).toBe("approval_required");
  });
});

describe("a name that differs only by case from one that a rule reads", () => {
  it.each([
    ["has(args.force) && args.force", { Force: true }],
    ["'force' in args", { FORCE: true }],
    ["args.exists(k, k == 'force')", { Force: true }],
    ["!args.opts.all(k, !(k in ['force', 'hard']))", { opts: { Hard: true } }],
    ["'dryRun' in args.map(k, k)", { dryrun: true }],
    ["args.opts == {'force': true}", { opts: { Force: true } }],
    ["args.branch == 'main'", { branch: "dev", BRANCH: "main" }],
    ["args.?opts.?mask.orValue('') == 'x' || false", { opts: { "ma\u017f\u212a": "x" } }],
    ["args.branch == 'main' && false", { Branch: "main" }],
  ])("is refused under %s", async (when, args) => {
    const { view } = await testRack({ servers: { p: puppet() }, rules: [{ tools: ["p:echo"], when, effect: "deny" }] });
    await expect(view.call("p:echo", args)).rejects.toMatchObject({
      code: "rule_denied",
      message: expect.stringContaining("Use only the first spelling"),
    });
  });

  it.each(["args.branch == 'main'", "args.exists(k, k == 'force')"])("is left alone under %s", async (when) => {
    const rules = [{ tools: ["p:echo"], when, effect: "deny" }];
    const { view } = await testRack({ servers: { p: puppet() }, rules });
    const result = await view.call("p:echo", { branch: "dev", a: 1, A: 2, data: { Branch: "main" } });
    expect(result.isError).toBeFalsy();
  });
});
