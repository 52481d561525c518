import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { runCli } from "../support/cli.ts";
import { ERAS } from "../support/mcp-clients.ts";
import { ids, testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { throughGateway, tool, untidy } from "../support/untidy.ts";

const object = (properties: unknown, more: object = {}) => ({ type: "object", properties, ...more });
const input = (...parts: Parameters<typeof object>) => ({ inputSchema: object(...parts) });
const output = (...parts: Parameters<typeof object>) => ({ outputSchema: object(...parts) });
const GONE = { $ref: "#/$defs/Gone" };
const string = { type: "string" };

const MENDED: [sent: object, listed: object][] = [
  [input({ data: true, never: false }), input({ data: {}, never: { not: {} } })],
  [input([]), input({})],
  [input({ a: { ...string, required: false }, b: [], c: null }), input({ a: string, b: {}, c: {} })],
  [input({ a: { ...string, required: true } }), input({ a: string }, { required: ["a"] })],
  [input({ a: { ...GONE, description: "A" } }), input({ a: { description: "A" } })],
  [input({ a: { oneOf: [GONE, string] } }), input({ a: { anyOf: [{}, string] } })],
  [
    input({ a: { type: "int", minimum: "1", enum: null, default: null } }),
    input({ a: { type: "integer", minimum: 1, default: null } }),
  ],
  [{ inputSchema: null }, {}],
  [{ inputSchema: [] }, {}],
  [{ inputSchema: JSON.stringify(object({ a: string })) }, input({ a: string })],
  [
    { annotations: { readOnlyHint: null, openWorldHint: "true", title: 7 } },
    { annotations: { openWorldHint: true, title: "7" } },
  ],
  [{ annotations: [], _meta: [], outputSchema: [], execution: "none", description: 7 }, { description: "7" }],
  [{ icons: [{ src: "a.png", sizes: "48x48", theme: null }, {}] }, { icons: [{ src: "a.png", sizes: ["48x48"] }] }],
  [output({ a: GONE, b: true }), output({ a: {}, b: {} })],
  [output({ a: { ...string, pattern: "\\A[a-z]+\\z" } }), output({ a: string })],
  [output({ a: { $ref: "#/properties/a" } }), output({ a: {} })],
  [output({ a: { $id: "same" } }, { $id: "https://example.com/same" }), output({ a: {} })],
  [
    output({ a: { minimum: 0, exclusiveMinimum: true } }, { $schema: "http://json-schema.org/draft-04/schema#" }),
    output({ a: { minimum: 0 } }),
  ],
];
const FLAWED = MENDED.map(([sent], at) => tool(`t${at}`, sent));
const UNUSABLE = [tool("list", { inputSchema: { type: "array" } }), tool(null)];
const REASONS = [
  { tool: "list", reason: 'its inputSchema is not of type "object"' },
  { tool: "number 2", reason: "it has no name" },
];

describe.each(ERAS)("a client of the %s era", (era) => {
  it("lists each flawed tool in a mended form, beside those of other servers", async () => {
    const { tools } = await throughGateway(era, untidy([...UNUSABLE, ...FLAWED]));
    expect(tools).toEqual(expect.arrayContaining([tool("tidy__ok")]));
    expect(tools.filter(({ name }) => name.startsWith("u__"))).toEqual(
      MENDED.map(([, listed], at) => tool(`u__t${at}`, listed)),
    );
  });
});

it("leaves a valid definition as it is, with the members that it does not know", async () => {
  const properties = {
    a: { oneOf: [{ $ref: "#/$defs/a~1b" }, { const: null }] },
    type: { type: "array", items: true },
    self: { $ref: "#" },
  };
  const schema = object(properties, { $defs: { "a/b": { ...string, pattern: "^\\p{L}$", "x-note": null } } });
  const valid = tool("t", {
    description: "T",
    inputSchema: schema,
    outputSchema: schema,
    annotations: { other: null },
    more: [],
  });
  const { view } = await testRack({ servers: { u: untidy([valid]) } });
  expect(await view.list()).toEqual([{ ...valid, id: "u:t", server: "u" }]);
});

it("runs a tool whose schema is flawed, and still checks the rest and applies rules", async () => {
  const flawed = input({ a: string, b: object([]), c: { ...string, required: false }, d: GONE });
  const rules = [{ tools: ["u:t"], when: 'args.a == "no"', effect: "deny" }];
  const { view } = await testRack({ servers: { u: untidy([tool("t", flawed)]) }, rules });
  expect(textOf(await view.call("u:t", { a: "yes", d: 1 }))).toBe('{"a":"yes","d":1}');
  await expect(view.call("u:t", { a: {} })).rejects.toMatchObject({ code: "invalid_arguments" });
  await expect(view.call("u:t", { a: "no" })).rejects.toMatchObject({ code: "rule_denied" });
});

it("says which tool it cannot mend and why, in the library, the CLI and the admin API", async () => {
  const servers = { u: untidy([...UNUSABLE, tool("ok")]) };
  const { rack, view } = await testRack({ servers });
  expect(ids(await view.list())).toEqual(["u:ok"]);
  expect(rack.status()).toMatchObject([{ toolCount: 1, unusable: REASONS }]);
  const cwd = scratch({ "toolrack.json": { servers } });
  expect((await runCli(["status"], { cwd })).stdout).toContain(
    'u: the tool list is withheld: its inputSchema is not of type "object".',
  );
  expect(JSON.parse((await runCli(["status", "--json"], { cwd })).stdout).servers.u.unusable).toEqual(REASONS);
  const { gateway } = await throughGateway("older", servers.u);
  expect((await gateway.admin("/admin/servers")).json.servers.find(({ name }) => name === "u").unusable).toEqual(
    REASONS,
  );
});

it("lists from the cache of a lazy server what it lists from the server, under a lockfile too", async () => {
  const cwd = scratch({ "toolrack.json": { servers: { u: { ...untidy([...UNUSABLE, ...FLAWED]), start: "lazy" } } } });
  expect((await runCli(["lock"], { cwd })).code).toBe(0);
  const live = await testRack(join(cwd, "toolrack.json"));
  const tools = await live.view.list();
  await live.rack.close();
  const cached = await testRack(join(cwd, "toolrack.json"));
  expect(await cached.view.list()).toEqual(tools);
  expect(tools).toHaveLength(FLAWED.length);
  expect(cached.rack.status()).toMatchObject([{ state: "idle", unusable: REASONS }]);
});

describe("a lockfile that the release wrote for flawed definitions", () => {
  const written = (name: string) => readFileSync(new URL(`../release/written/untidy/${name}`, import.meta.url), "utf8");
  const folderWith = (tools: string) => {
    const cwd = scratch({ "toolrack.json": { servers: { u: untidy(JSON.parse(tools)) } } });
    writeFileSync(join(cwd, "toolrack.lock"), written("toolrack.lock"));
    return cwd;
  };
  const listedIn = async (cwd: string) => ids(await (await testRack(join(cwd, "toolrack.json"))).view.list());

  it("passes, and withholds the tool that the release left out until it is accepted", async () => {
    const cwd = folderWith(written("tools.json"));
    const check = await runCli(["lock", "--check"], { cwd });
    expect(check.code, check.stdout).toBe(0);
    expect(check.stderr).toContain("u:skipped has a malformed definition and no entry");
    expect(await listedIn(cwd)).toEqual(["u:boolean", "u:hint", "u:dangling"]);
    await runCli(["lock"], { cwd });
    expect(await listedIn(cwd)).toContain("u:skipped");
  });

  it("notices a change that mending would hide", async () => {
    const cwd = folderWith(written("tools.json").replace("Gone", "Other"));
    const check = await runCli(["lock", "--check"], { cwd });
    expect([check.code, check.stdout]).toEqual([1, expect.stringContaining("changed u:dangling")]);
    expect(await listedIn(cwd)).toEqual(["u:boolean", "u:hint"]);
  });
});
