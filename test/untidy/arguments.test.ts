import { describe, expect, it } from "vitest";
import { checkArguments } from "../../src/catalog/arguments.ts";
import { parseJson, stringifyJson } from "../../src/json/value.ts";
import { runCli } from "../support/cli.ts";
import { testGateway } from "../support/gateway.ts";
import { ERAS, mcpClient } from "../support/mcp-clients.ts";
import { testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { journal, puppet } from "../support/servers.ts";

const object = (properties: object, more = {}) => ({ type: "object", properties, ...more });
const serving = (inputSchema: object, more = {}) => ({ s: puppet({ tools: [{ name: "raw", inputSchema }], ...more }) });
const sentIn = (result) => (parseJson(textOf(result)) as { params: { arguments: object } }).params.arguments;
const check = (value: unknown, given: unknown, more = {}) =>
  checkArguments(object({ value }, more) as never, { value: given }).value;
const refused = expect.objectContaining({ code: "invalid_arguments" });
const [string, number, integer, boolean] = ["string", "number", "integer", "boolean"].map((type) => ({ type }));

const FLAWED: [string, unknown, unknown][] = [
  ["properties: []", { type: "object", properties: [] }, { a: 1 }],
  ["required: false", { type: "string", required: false }, "a"],
  ["a dangling reference", { $ref: "#/$defs/gone" }, 1],
  ["a remote reference", { $ref: "https://schemas.example/a.json" }, 1],
  ["a reference to what objects inherit", { $ref: "#/__proto__" }, 1],
  ["a type of another language", { type: "int" }, 1],
  ["an unknown format", { type: "string", format: "uint64" }, "a"],
  ["nullable with no type", { nullable: true, allOf: [string] }, null],
  ["nullable beside an enum", { type: "string", enum: ["a"], nullable: true }, null],
  ["empty lists", { enum: [], anyOf: [], type: [], items: [] }, ["a"]],
  ["nulls for absent keywords", { type: "string", maxLength: null, enum: null, pattern: null, not: null }, "a"],
  ["bounds as text", { minimum: "5", multipleOf: 0, maxLength: -1 }, 7],
  ["two drafts at once", { minimum: 0, exclusiveMinimum: false, exclusiveMaximum: 5, id: "x" }, 0],
  ["one $id twice", { allOf: [{ $id: "a", minimum: 0 }, { $id: "a" }] }, 1],
  ["a flaw under not", { not: { $ref: "#/gone" } }, 1],
  ["a flaw under if", { if: { type: "int" }, else: true, ["then" as string]: false }, "a"],
  ["a flaw in a branch of oneOf", { oneOf: [{ $ref: "#/gone" }, number] }, 1],
  ["a flaw behind a reference in oneOf", { oneOf: [{ $ref: "#/properties/value/x" }, number], x: { type: "str" } }, 1],
  ["a flaw beside unevaluatedProperties", { $ref: "#/gone", unevaluatedProperties: false }, { a: 1 }],
  ["a foreign pattern under not", { not: { pattern: "(?i)x" } }, "a"],
  ["a foreign pattern for names", { patternProperties: { "\\Aa": number }, additionalProperties: false }, { a: 1 }],
];

describe("a flawed schema", () => {
  it.each(FLAWED)("with %s passes a good value, and the other arguments are still checked", (_flaw, value, good) => {
    const schema = object({ value, n: number }, { $schema: "https://schemas.example/own", required: ["n"] }) as never;
    expect(checkArguments(schema, { value: good, n: 1 })).toEqual({ value: good, n: 1 });
    expect(() => checkArguments(schema, { value: good, n: "x" })).toThrow(/^"n" must be number.$/);
  });

  it.each([
    ["a keyword beside a flaw", { type: "string", required: false }, "a", 1],
    ["draft-04's exclusiveMinimum", { minimum: 0, exclusiveMinimum: true }, 1, 0],
    ["a reference into a tuple", { items: [string, { $ref: "#/properties/value/items/0" }] }, ["a", "b"], ["a", 1]],
    ["a reference by id", { $ref: "T0", definitions: { a: { $id: "T0", ...string } } }, "a", 1],
    ["a reference by anchor", { $ref: "#a", x: { $anchor: "a", ...string } }, "a", 1],
    ["an escaped reference", { $ref: "#/properties/value/L%3Ca%3E", "L<a>": string }, "a", 1],
    ["a reference to the whole", { $ref: "#" }, { value: {} }, { value: 1 }],
    ["a oneOf with no flaw", { oneOf: [integer, number] }, 1.5, 1],
  ])("still checks %s", (_what, value, good, bad) => {
    expect(check(value, good)).toEqual(good);
    expect(() => check(value, bad)).toThrow(refused);
  });

  it("that refers to itself without end is left to the server", () => {
    expect(check({ $ref: "#/properties/value" }, 1)).toBe(1);
  });

  it("passes each good value from a real server's definition, which has been mended for clients", async () => {
    const cases = [...FLAWED, ["a default of null", { type: "string", default: null }, null] as const];
    const tools = cases.map(([name, value]) => ({ name, inputSchema: object({ value }) }));
    const { view } = await testRack({ servers: { s: puppet({ tools }) } });
    const echoed = cases.map(([name, , value]) => view.call(`s:${name}`, { value }).then(textOf, String));
    expect(await Promise.all(echoed)).toEqual(cases.map(([, , value]) => JSON.stringify({ value })));
  });

  it("lets the call run, under the rules", async () => {
    const schema = object({ ...Object.fromEntries(FLAWED.map(([, value], at) => [`p${at}`, value])), n: number });
    const rules = [{ tools: ["s:raw"], when: "args.n > 5", effect: "deny" }];
    const { view } = await testRack({ servers: serving(schema), rules });
    expect(sentIn(await view.call("s:raw", { n: 1, p2: "a" }))).toEqual({ n: 1, p2: "a" });
    await expect(view.call("s:raw", { n: 6 })).rejects.toMatchObject({ code: "rule_denied" });
  });
});

describe("a pattern", () => {
  it.each([
    ["\\A[a-z]+\\z", "abc"],
    ["^[a-z]+\\Z", "abc"],
    ["(?i)^abc$", "ABC"],
    ["(?ms).*", "a"],
    ["^[[:alpha:]]+$", "abc"],
    ["^[[:alpha:]_-]+$", "abc"],
    ["^[a-z&&[^b]]+$", "ac"],
    ["^[]a]+$", "]a"],
    ["^a++$", "aa"],
    ["^(?P<x>a)(?P=x)$", "aa"],
    ["^a{,3}$", "aa"],
    ["^\\x{e9}\\h$", "é "],
    ["^\\Qa.b\\E$", "a.b"],
    ["^\\p{Punct}\\pL$", "!a"],
    ["^[\\p{L}\\_]+$", "é_"],
    ["^\\w+$", "Zoë"],
    ["^\\d+$", "٣"],
  ])("of another dialect, %s, passes %s", (pattern, good) => {
    expect(check({ type: "string", pattern }, good)).toBe(good);
  });

  it.each([
    ["^\\w+$", "a b"],
    ["^[a-z]+$", "é"],
    ["^[\\w-.]+\\:$", "a"],
    ["^\\p{L}+$", "1"],
    ["^\\\\A[a[\\]]$", "Aa"],
  ])("that JavaScript reads as meant, %s, refuses %s", (pattern, bad) => {
    expect(() => check({ pattern }, bad)).toThrow("must match pattern");
  });
});

describe("conversion", () => {
  const kind = (name: string, n: object) => object({ kind: { const: name }, n }, { required: ["kind"] });
  const union = { oneOf: [kind("a", number), kind("b", string)] };

  it.each([
    [number, "12", "12"],
    [number, "-1.5e3", "-1500"],
    [integer, "9007199254740993", "9007199254740993"],
    [boolean, "false", "false"],
    [{ enum: [1, 2] }, "2", "2"],
    [{ anyOf: [integer, { type: "null" }] }, "3", "3"],
    [{ type: "array", items: integer }, '[1,"9007199254740993"]', "[1,9007199254740993]"],
    [object({ on: boolean, off: string }), '{"on":"true","off":null}', '{"on":true}'],
    [{ prefixItems: [string], items: number }, ["1", "2"], '["1",2]'],
    [{ additionalProperties: number }, JSON.parse('{"__proto__":"1"}'), '{"__proto__":1}'],
    [{ items: { $ref: "#/properties/value/x" }, x: number }, Array(12).fill("1"), `[${Array(12).fill(1)}]`],
    [{ items: union }, ["a", "b"].map((kind) => ({ kind, n: "1" })), '[{"kind":"a","n":1},{"kind":"b","n":"1"}]'],
    [{ type: ["string", "number"] }, "12", '"12"'],
    [{ type: "string", default: null }, null, "null"],
    [{ enum: ["a"], default: null }, null, "null"],
    [{ type: ["string", "null"] }, null, "null"],
  ])("under %j sends %j as %s", (schema, given, sent) => {
    expect(stringifyJson(check(schema, given))).toBe(sent);
  });

  it.each([
    ...["", " 1", "007", "0x10", "1,000", "1e999", "9007199254740993.0", "null"].map((text) => [number, text]),
    [integer, "1.5"],
    [{ ...number, maximum: 5 }, "6"],
    [boolean, "yes"],
    [string, 12],
    [{ type: ["number", "boolean"] }, "1"],
    [{ type: "array" }, "a"],
    [{ type: "array" }, "{}"],
    [{ type: "array" }, `${"[".repeat(101)}${"]".repeat(101)}`],
    [{ items: string }, [null]],
    [{ additionalProperties: string }, { a: null }],
  ])("under %j does not make %j pass", (schema, given) => {
    expect(() => check(schema, given)).toThrow(refused);
  });

  it("leaves out a null for an optional argument, and refuses one for a required argument", () => {
    const schema = object({ a: string, b: string }, { required: ["a"] }) as never;
    expect(checkArguments(schema, { a: "x", b: null })).toStrictEqual({ a: "x" });
    expect(() => checkArguments(schema, { a: null, b: null })).toThrow(/^"a" must be string.$/);
  });

  const schema = object({ n: integer, force: boolean, paths: { type: "array", items: string }, note: string });

  it("comes before rules, approvals and middleware, and leaves the caller's object alone", async () => {
    const rules = [
      { tools: ["s:raw"], when: "args.n > 5", effect: "deny" },
      { tools: ["s:raw"], when: "args.force", effect: "ask" },
    ];
    const seen: unknown[] = [];
    const onApproval = ({ args }) => seen.push(args) > 0;
    const { rack, view } = await testRack({ servers: serving(schema), rules }, { onApproval });
    const [given, sent] = [Object.freeze({ n: "1", force: "true", note: null }), { n: 1, force: true }];
    expect(sentIn(await view.call("s:raw", given))).toEqual(sent);
    await expect(view.call("s:raw", { n: "6" })).rejects.toThrow("s:raw is denied by rule 1. Nothing");
    rack.use((call, next) => {
      seen.push(call.args);
      return next();
    });
    await view.call("s:raw", given);
    expect(seen).toEqual([sent, sent, sent]);
  });

  it("comes before explain judges a call", async () => {
    const rules = [{ tools: ["s:raw"], when: "args.force", effect: "ask" }];
    const cwd = scratch({ "toolrack.json": { servers: serving(schema), rules } });
    const { stdout } = await runCli(["explain", "s:raw", "--args", '{"force":"true"}', "--json"], { cwd });
    expect(JSON.parse(stdout)).toMatchObject({ decision: "ask" });
  });

  it("comes before the guarded files", async () => {
    const folder = scratch({ "toolrack.json": { servers: serving(schema), agents: { a: { tools: ["*"] } } } });
    const { rack } = await testRack(`${folder}/toolrack.json`);
    const paths = JSON.stringify([`${folder}/toolrack.json`]).replaceAll("k", "\\u006b");
    await expect(rack.view({ agent: "a" }).call("s:raw", { paths })).rejects.toMatchObject({ code: "guarded_file" });
  });

  it("is the same over REST and MCP, and the audit has what was sent", async () => {
    const seen = journal();
    const gateway = await testGateway({ servers: serving(schema, { journal: seen.path }), audit: { arguments: true } });
    const [key, given] = [await gateway.key(["s"]), { n: "12", note: null }];
    await gateway.call(key, "s:raw", given);
    for (const era of ERAS) {
      const { client } = await mcpClient(era, { url: `${gateway.url}/mcp`, key });
      await client.callTool({ name: "s__raw", arguments: given });
    }
    expect(seen.of("tools/call").map(({ params }) => params.arguments)).toEqual(Array(3).fill({ n: 12 }));
    const audited = async () => (await gateway.admin("/admin/audit")).text.split(String.raw`{\"n\":12}`).length - 1;
    await expect.poll(audited).toBe(3);
  });
});
