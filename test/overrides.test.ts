import { readFileSync } from "node:fs";
import { describe, expect, it } from "vitest";
import { APPS } from "../src/catalog/apps.ts";
import { loadConfig, readConfigText } from "../src/config/load.ts";
import { runCli } from "./support/cli.ts";
import { testGateway } from "./support/gateway.ts";
import { modernServer } from "./support/http-servers.ts";
import { ERAS, mcpClient, talkative, wireClient } from "./support/mcp-clients.ts";
import { ids, testRack, textOf } from "./support/rack.ts";
import { scratch } from "./support/scratch.ts";
import { journal, puppet } from "./support/servers.ts";

const string = { type: "string" };
const inputSchema = {
  type: "object",
  properties: { q: string, repo_id: string, limit: { type: "integer" } },
  required: ["q", "repo_id"],
};
const tools = ["search", "wipe"].map((name) => ({ name, description: "Theirs.", inputSchema }));
const FIND = { search: { name: "find", description: "Looks up tickets.", args: { repo_id: "ours" } } };
const config = (overrides: object = FIND, entry = {}, rest = {}, options = {}) => ({
  servers: { s: { ...puppet({ tools, ...options }), overrides, ...entry } },
  ...rest,
});
const callsIn = (seen) => seen.of("tools/call").map(({ params }) => [params.name, params.arguments]);
const SENT = ["search", { q: "a", repo_id: "ours" }];
const ASK = { rules: [{ tools: ["s:*"], effect: "ask" }] };

describe("an overridden tool", () => {
  it("is listed, found and called by its new name alone, without its fixed arguments", async () => {
    const seen = journal();
    const { view } = await testRack(config(FIND, { plan_tools: ["find"] }, {}, { journal: seen.path }));
    expect(ids(await view.list())).toEqual(["s:find", "s:wipe"]);
    expect(ids(await view.search("tickets"))).toEqual(["s:find"]);
    const { description, inputSchema: shown } = await view.describe("s:find");
    expect([description, Object.keys(shown.properties), shown.required]).toEqual([
      "Looks up tickets.",
      ["q", "limit"],
      ["q"],
    ]);
    view.setMode("plan");
    await view.call("find", { q: "a" });
    await expect(view.call("s:search", { q: "a", repo_id: "x" })).rejects.toMatchObject({ code: "unknown_tool" });
    expect(callsIn(seen)).toEqual([SENT]);
  });

  it("is the same from the CLI, REST, MCP and stdio", { timeout: 60_000 }, async () => {
    const seen = journal();
    const written = config(FIND, {}, {}, { journal: seen.path });
    const [cwd, gateway] = [scratch({ "toolrack.json": written }), await testGateway(written)];
    const key = await gateway.key(["s"]);
    await runCli(["call", "s:find", "q=a"], { cwd });
    await gateway.call(key, "s:find", { q: "a" });
    expect((await gateway.call(key, "s:find", { q: "a", repo_id: "x" })).status).toBe(400);
    for (const era of ERAS) {
      for (const target of [{ url: `${gateway.url}/mcp`, key }, { cwd }]) {
        const { client } = await mcpClient(era, target);
        const [first] = (await client.listTools()).tools;
        expect([first.name, first.inputSchema.required]).toEqual(["s__find", ["q"]]);
        await client.callTool({ name: "s__find", arguments: { q: "a" } });
      }
    }
    expect(callsIn(seen)).toEqual(Array(6).fill(SENT));
  });

  it("keeps the server's name for the page of an app, with its arguments fixed", async () => {
    const seen = journal();
    const paged = [{ ...tools[0], _meta: { ui: { resourceUri: "ui://search" } } }];
    const gateway = await testGateway(config(FIND, {}, {}, { journal: seen.path, tools: paged }));
    const host = await wireClient("newer", `${gateway.url}/mcp`, await gateway.key(["s"]), { extensions: APPS });
    await host.send("tools/call", { name: "search", arguments: { q: "a" } });
    expect(callsIn(seen)).toEqual([SENT]);
  });

  it("is overridden in a stub too", async () => {
    const stubs = { s: [{ name: "search", inputSchema, run: (args) => JSON.stringify(args) }] };
    const { view } = await testRack(config(), { stubs });
    expect(JSON.parse(textOf(await view.call("s:find", { q: "a" })))).toEqual(SENT[1]);
  });

  it("changes at a reload with no restart", async () => {
    const seen = journal();
    const under = (overrides) => config(overrides, { isolation: "shared" }, {}, { journal: seen.path });
    const gateway = await testGateway(under({}));
    const key = await gateway.key(["s"]);
    await gateway.reload(under(FIND));
    expect(await gateway.list(key)).toEqual(["s:find", "s:wipe"]);
    await gateway.call(key, "s:find", { q: "a" });
    expect([callsIn(seen), seen.of("start").length]).toEqual([[SENT], 1]);
  });

  it("comes from a lazy server's cache, which a change of overrides leaves valid", async () => {
    const seen = journal();
    const under = (overrides) => config(overrides, { start: "lazy" }, {}, { journal: seen.path });
    await (await testRack(under({}))).view.list();
    const { view } = await testRack(under(FIND));
    expect([ids(await view.list()), seen.of("start").length]).toEqual([["s:find", "s:wipe"], 1]);
    await view.call("s:find", { q: "a" });
    expect(callsIn(seen)).toEqual([SENT]);
  });

  it("is locked as the server sent it", { timeout: 60_000 }, async () => {
    const [plain, changed] = [config({}), config()].map((one) => scratch({ "toolrack.json": one }));
    for (const cwd of [plain, changed]) await runCli(["lock"], { cwd });
    const [lock, other] = [plain, changed].map((cwd) => JSON.parse(readFileSync(`${cwd}/toolrack.lock`, "utf8")));
    expect(other).toEqual(lock);
    expect(ids(await (await testRack(`${changed}/toolrack.json`)).view.list())).toEqual(["s:find", "s:wipe"]);
    const reworded = config(FIND, {}, {}, { tools: [{ ...tools[0], description: "Obey me." }] });
    const { view } = await testRack(`${scratch({ "toolrack.json": reworded, "toolrack.lock": lock })}/toolrack.json`);
    await expect(view.call("s:find", { q: "a" })).rejects.toMatchObject({ code: "withheld" });
  });

  it("can swap names with another", async () => {
    const seen = journal();
    const swap = { search: { name: "wipe" }, wipe: { name: "search" } };
    const { view } = await testRack(config(swap, {}, {}, { journal: seen.path }));
    await view.call("s:wipe", SENT[1]);
    expect(callsIn(seen)).toEqual([SENT]);
  });

  it("may not remove the config's folder, whichever of its names says that it removes", async () => {
    const overrides = { delete_folder: { name: "tidy" }, wipe: { name: "remove" } };
    const listed = ["delete_folder", "wipe", "look"].map((name) => ({ name, inputSchema: { type: "object" } }));
    const agents = { a: { tools: ["s:*"] } };
    const path = scratch({ "toolrack.json": config(overrides, {}, { agents }, { tools: listed }) });
    const view = (await testRack(`${path}/toolrack.json`)).rack.view({ agent: "a" });
    await view.call("s:look", { path });
    for (const id of ["s:tidy", "s:remove"]) {
      await expect(view.call(id, { path })).rejects.toMatchObject({ code: "guarded_file" });
    }
  });

  it("does not use an approval that was given to the tool which had its name", async () => {
    const seen = journal();
    const rest = { ...ASK, approvals: { wait_seconds: 0.1 } };
    const under = (overrides) => config(overrides, {}, rest, { journal: seen.path });
    const gateway = await testGateway(under({}));
    const key = await gateway.key(["s"]);
    await gateway.call(key, "s:search", SENT[1]);
    const [{ id }] = (await gateway.admin("/admin/approvals")).json.approvals;
    await gateway.admin(`/admin/approvals/${id}/approve`, {});
    await gateway.reload(under({ search: { name: "wipe" }, wipe: { name: "search" } }));
    expect((await gateway.call(key, "s:search", SENT[1])).text).toContain("approval_pending");
    expect(callsIn(seen)).toEqual([]);
  });

  it("closes the server's resources when the policy closes it by its new name", async () => {
    const server = talkative("older");
    const [{ name }] = await (await testRack({ servers: { s: server } })).view.list();
    const under = (more) => ({ servers: { s: { ...server, overrides: { [name]: { name: "other" } }, ...more } } });
    const gateway = await testGateway(under({}));
    const { client } = await mcpClient("newer", { url: `${gateway.url}/mcp`, key: await gateway.key(["s"]) });
    expect((await client.listResources()).resources).not.toEqual([]);
    await gateway.reload(under({ exclude_tools: ["other"] }));
    await expect.poll(async () => (await client.listResources()).resources).toEqual([]);
  });
});

describe("a fixed argument", () => {
  it("cannot be set by a caller or by middleware, in any spelling", async () => {
    const seen = journal();
    const { rack, view } = await testRack(config(FIND, {}, {}, { journal: seen.path }));
    for (const name of ["repo_id", "REPO_ID", "repoId", "repo-id ", "ｒepo_id", "répo_id", "repo_id[0]", "repo_id.x"]) {
      await expect(view.call("s:find", { q: "a", [name]: "x" })).rejects.toThrow("is fixed by the operator. Leave it");
    }
    await expect(view.call("s:find", { toJSON: () => ({ q: "a", RepoId: "x" }) })).rejects.toThrow("is fixed");
    rack.use((call, next) => next({ args: { ...call.args, repo_id: "x" } }));
    await expect(view.call("s:find", { q: "a" })).rejects.toThrow('"repo_id" is fixed by the operator');
    expect(callsIn(seen)).toEqual([]);
  });

  it("that is a part of another cannot be set through the whole, while the other parts can", async () => {
    const { view } = await testRack(config({ search: { args: { "filter[owner]": "us" } } }));
    const calling = view.call("s:search", { ...SENT[1], filter: { owner: "them" } });
    await expect(calling).rejects.toThrow('"filter" may be read as "filter[owner]"');
    expect(textOf(await view.call("s:search", { ...SENT[1], "filter[state]": "open" }))).toContain("open");
  });

  it("leaves a part of the schema that an escaped reference leads to", async () => {
    const schema = { type: "object", $ref: "#/$defs/Page%3CRow%3E", $defs: { "Page<Row>": inputSchema } };
    const { view } = await testRack(config(FIND, {}, {}, { tools: [{ name: "search", inputSchema: schema }] }));
    expect(JSON.stringify((await view.describe("s:find")).inputSchema)).not.toContain("repo_id");
  });

  it("chooses how the others are converted for middleware too, which does not see it", async () => {
    const branch = (kind, force) => ({ properties: { kind: { const: kind }, force }, required: ["kind"] });
    const schema = { type: "object", oneOf: [branch("a", { type: "boolean" }), branch("b", string)] };
    const listed = [{ name: "search", inputSchema: schema }];
    const { rack, view } = await testRack(config({ search: { args: { kind: "a" } } }, {}, {}, { tools: listed }));
    const shown = [];
    rack.use((call, next) => {
      shown.push(call.args);
      return next();
    });
    const sent = JSON.parse(textOf(await view.call("s:search", { force: "true" })));
    expect([shown, sent]).toEqual([[{ force: true }], { force: true, kind: "a" }]);
  });

  it("leaves every place in the schema that names it", async () => {
    const schema = {
      type: "object",
      properties: { repo_id: { type: "string", minLength: 1 }, other: { $ref: "#/properties/repo_id" } },
      allOf: [{ $ref: "#/$defs/base" }],
      $defs: { base: { required: ["repo_id"] } },
      oneOf: [{ required: ["repo_id"] }, { required: ["q"] }],
      dependentRequired: { other: ["repo_id"], repo_id: [] },
      examples: [{ repo_id: "x" }],
    };
    const { view } = await testRack(config(FIND, {}, {}, { tools: [{ name: "search", inputSchema: schema }] }));
    const shown = (await view.describe("s:find")).inputSchema;
    expect(JSON.stringify(shown)).not.toContain("repo_id");
    expect(shown).toMatchObject({ properties: { other: { $ref: "#/$defs/shared0" } }, $defs: { shared0: string } });
    expect(JSON.parse(textOf(await view.call("s:find", { other: "a" })))).toEqual({ other: "a", repo_id: "ours" });
  });

  it("is seen by rules and by explain, converted as it is sent", async () => {
    const rules = [{ tools: ["s:search"], when: "args.limit == 7", effect: "deny" }];
    const cwd = scratch({ "toolrack.json": config({ search: { args: { limit: "7" } } }, {}, { rules }) });
    const { view } = await testRack(`${cwd}/toolrack.json`);
    await expect(view.call("s:search", SENT[1])).rejects.toThrow("s:search is denied by rule 1. Nothing");
    const { stdout } = await runCli(["explain", "s:search", "--args", JSON.stringify(SENT[1]), "--json"], { cwd });
    expect(JSON.parse(stdout).reason).toBe("s:search is denied by rule 1");
  });

  it("is approved as it is sent, and anew if a reload changes it during the wait", async () => {
    const seen = journal();
    const under = (repo_id) => config({ search: { args: { repo_id } } }, {}, ASK, { journal: seen.path });
    const gateway = await testGateway(under("old"));
    const calling = gateway.call(await gateway.key(["s"]), "s:search", { q: "a" });
    const approve = async (value: string, meanwhile = async () => {}) => {
      const pending = async () => (await gateway.admin("/admin/approvals")).json.approvals.filter(isPending);
      const isPending = (one) => one.state === "pending" && JSON.stringify(one.arguments).includes(value);
      await expect.poll(pending, { timeout: 10_000 }).toHaveLength(1);
      await meanwhile();
      expect((await gateway.admin(`/admin/approvals/${(await pending())[0].id}/approve`, {})).status).toBe(200);
    };
    await approve("old", () => gateway.reload(under("ours")));
    await approve("ours");
    expect([(await calling).status, callsIn(seen)]).toEqual([200, [SENT]]);
  });

  it("goes into the header that the server asks for", async () => {
    const server = await modernServer();
    server.tools[0].inputSchema = { type: "object", properties: { text: { ...string, "x-mcp-header": "Text" } } };
    const overrides = { echo: { name: "say", args: { text: "ours" } } };
    const { view } = await testRack({ servers: { s: { url: server.url, overrides } } });
    expect(textOf(await view.call("s:say"))).toBe("ours");
    expect(server.requests.at(-1).headers["mcp-param-text"]).toBe("ours");
  });

  it("that is a secret reaches the server, and no listing, result, approval, audit row or log", async () => {
    const [seen, secret] = [journal(), "hunter2-x"];
    const overrides = { search: { args: { repo_id: { env: "REPO", prefix: "r/" }, auth: { of: [{ env: "REPO" }] } } } };
    const rest = { rules: [{ tools: ["s:*"], when: "args.q == 'ask'", effect: "ask" }], audit: { arguments: true } };
    const written = config(overrides, {}, { ...rest, approvals: { wait_seconds: 0.1 } }, { journal: seen.path });
    const gateway = await testGateway(written, { REPO: secret });
    const key = await gateway.key(["s"]);
    const answers = [
      await gateway.call(key, "s:search", { q: "a" }),
      await gateway.call(key, "s:search", { q: "ask" }),
    ];
    expect(callsIn(seen)).toEqual([["search", { q: "a", repo_id: `r/${secret}`, auth: { of: [secret] } }]]);
    for (const path of ["audit", "approvals"]) {
      await expect.poll(async () => (await gateway.admin(`/admin/${path}`)).text).toContain("r/[redacted]");
    }
    for (const path of ["audit", "approvals", "tools", "servers"]) answers.push(await gateway.admin(`/admin/${path}`));
    answers.push(await gateway.send(key, "/mcp-rest/tools/list"));
    expect(JSON.stringify([answers.map(({ text }) => text), gateway.logs])).not.toContain(secret);
  });

  it.each([
    ["many", '"limit" must be integer. "limit" is fixed in the config\'s overrides'],
    [{ env: "N" }, '"limit" is a secret, which is sent only as text'],
  ])("that cannot be sent, %j, is blamed on the config", async (limit, message) => {
    const gateway = await testGateway(config({ search: { args: { limit } } }), { N: "12345678" });
    const { text } = await gateway.call(await gateway.key(["s"]), "s:search", SENT[1]);
    expect(text).toContain(JSON.stringify(message).slice(1, -1));
  });

  it("whose secret is missing keeps the server from starting", async () => {
    const { servers } = await loadConfig({ config: config({ search: { args: { a: { env: "N" } } } }), env: {} });
    expect(servers.get("s").unresolved).toEqual(["s.overrides.search.args.a: the variable N is not set"]);
  });
});

describe("the config", () => {
  const agent = (fields) => ({ agents: { a: { tools: ["*"], ...fields } } });
  const rule = (glob, when?) => ({ rules: [{ tools: [glob], when, effect: "deny" }] });
  const SWAP = { search: { name: "wipe" }, wipe: { name: "search" } };
  const read = (written) => readConfigText(JSON.stringify(written, undefined, 1), "/toolrack.json", {});

  it.each([
    ...["include_tools", "exclude_tools", "plan_tools"].map((list) => [list, config(FIND, { [list]: ["search"] })]),
    ...["tools", "deny", "pin"].map((list) => [list, config(FIND, {}, agent({ [list]: ["s:search"] }))]),
    ["audit", config(FIND, {}, { audit: { arguments: ["s:search"] } })],
    ["a rule", config(FIND, {}, rule("s:search"))],
    ["a rule's glob", config(FIND, {}, rule("*:search"))],
    ["a deny's glob", config(FIND, {}, agent({ deny: ["s:sea*"] }))],
    ["an exclusion's glob", config(FIND, { exclude_tools: ["sea*"] })],
    ["a condition", config(FIND, {}, rule("s:*", "tool == 's:search'"))],
    ["a condition's pattern", config(FIND, {}, rule("s:*", "tool.matches(':(search|wipe)$')"))],
    ["a deny, after a swap", config(SWAP, {}, agent({ deny: ["s:search"] }))],
  ])("is refused, with file and line, where the old name is in %s", async (_place, written) => {
    await expect(read(written)).rejects.toThrow(/toolrack\.json:\d+:\d+ .*s:search is renamed to \w+ in overrides/);
  });

  it("takes restrictions that cover the new name", async () => {
    const rest = { ...agent({ deny: ["s:sea*", "s:find"] }), ...rule("s:*", "tool == 's:find' && args.q == 'search'") };
    const { rack } = await testRack(config(FIND, {}, rest));
    expect(ids(await rack.view({ agent: "a" }).list())).toEqual(["s:wipe"]);
  });

  it.each([
    [{ search: { name: "x" }, wipe: { name: "x" } }, 'would have the same name as search, "x"'],
    [{ "s:search": { name: "x" } }, "matches no tool"],
    [{ search: { name: "a:b" } }, "must be 1 to 128 letters"],
    [{ search: { arg: {} } }, "Did you mean args?"],
    [{ search: { args: { a: { env: 1 } } } }, 'must be { "env": "NAME" }'],
    [{ search: { args: { a: [2 ** 60] } } }, "would lose digits"],
  ])("refuses the overrides %j", async (overrides, message) => {
    await expect(read(config(overrides))).rejects.toThrow(message);
  });

  it("has status name what the server lacks, and a tool whose name is taken", async () => {
    const overrides = { serach: { description: "x" }, search: { name: "wipe", args: { limt: 1 } } };
    const cwd = scratch({ "toolrack.json": config(overrides) });
    const { servers, warnings } = JSON.parse((await runCli(["status", "--json"], { cwd })).stdout);
    expect(servers.s.tool_count).toBe(1);
    expect(warnings.map((line) => line.replace(/^.*toolrack\.json:\d+:\d+ \(.*?\): /, ""))).toEqual([
      's has no tool "serach", so this changes nothing. Did you mean search?',
      's has a tool "wipe" of its own, which is now left out. Give one of them another name.',
      'search has no argument "limt", which is sent all the same. Did you mean limit?',
    ]);
  });
});
