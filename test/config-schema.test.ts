import { readFileSync } from "node:fs";
import { Ajv } from "ajv";
import fc from "fast-check";
import { expect, it } from "vitest";
import { stringify } from "yaml";
import { canMatchServer, matchesGlob } from "../src/config/glob.ts";
import { loadConfig, readConfigText } from "../src/config/load.ts";
import { jsonSchema } from "../src/config/schema.ts";
import { ToolrackError } from "../src/errors/index.ts";

const shipped = JSON.parse(readFileSync(new URL("../schema/toolrack.schema.json", import.meta.url), "utf8"));
const fitsSchema = new Ajv({ strict: false }).compile(shipped);
const loads = (config) =>
  loadConfig({ config, env: {} }).then(
    () => true,
    () => false,
  );
const url = "https://tools.example.com/mcp";
const one = (s) => ({ servers: { s } });

it("ships the JSON Schema that scripts/generate-schema.mjs writes", () => {
  expect(shipped).toEqual(jsonSchema());
});

it.each([
  [
    true,
    { $schema: "x", servers: { "a b/c.d": { command: "x", args: ["a", 1], env: { A: { file: "f" }, B: null } } } },
  ],
  [true, one({ url, type: "sse", headers: { A: { env: "V", prefix: "Bearer " } } })],
  [true, { servers: {}, agents: { a: { tools: ["*"], mode: "plan" } } }],
  [false, one({})],
  [false, one({ command: "x", url })],
  [false, one({ command: "x", type: "sse" })],
  [false, one({ url, env: {} })],
  [false, one({ url: "ftp://h.example" })],
  [false, one({ url, headers: { "A B": "x" } })],
  [false, one({ url, headers: { A: "x\r\nB: y" } })],
  [false, one({ command: "x", args: ["\0"] })],
  [false, one({ command: "x", env: { A: { env: "V", file: "f" } } })],
  [false, one({ command: "x", timeout_seconds: 0 })],
  [false, one({ command: "x", timeout_seconds: 2 ** 31 / 1000 })],
  [false, one({ command: "x", readOnly: true })],
  [false, { servers: { "a:b": { url } } }],
  [false, { servers: { builtin: { url } } }],
  [false, { servers: {}, agent: {} }],
  [false, { agents: { a: { tools: ["fs"] } } }],
])("agrees with the loader that validity is %s for %j", async (valid, config) => {
  expect([fitsSchema(config), await loads(config)]).toEqual([valid, valid]);
});

it("keeps any string literal, in JSON and in YAML", async () => {
  const text = fc.oneof(
    fc.string({ unit: "grapheme" }),
    fc.constantFrom("${HOME}", "$HOME", "1.10", "null", "a,]", "// b"),
  );
  await fc.assert(
    fc.asyncProperty(fc.array(text), text, async (args, value) => {
      const entry = { command: "x", args, env: { K: value } };
      for (const [file, write] of [
        ["c.json", JSON.stringify],
        ["c.yaml", stringify],
      ]) {
        expect((await readConfigText(write(one(entry)), file, { HOME: "/h" })).servers.get("s")).toMatchObject(entry);
      }
    }),
  );
});

it("answers any document with a config or a coded error", async () => {
  const field = fc.constantFrom(
    ..."command args env url type transport headers requestInit timeout disabled tools envFile environment env_vars env_http_headers auth_type name plan_tools __proto__".split(
      " ",
    ),
  );
  const entry = fc.dictionary(
    field,
    fc.oneof(fc.jsonValue({ maxDepth: 2 }), fc.constant({ toString: 1 }), fc.constant([{ toString: 1 }])),
  );
  const wrapper = fc.constantFrom("servers", "mcpServers", "mcp_servers", "mcp", "context_servers", "agents");
  await fc.assert(
    fc.asyncProperty(
      wrapper,
      fc.oneof(fc.record({ s: entry }), fc.array(entry), fc.jsonValue()),
      async (key, servers) => {
        const outcome = await readConfigText(JSON.stringify({ [key]: servers }), "c.json", {}).catch((error) => error);
        if (outcome instanceof Error) expect(outcome).toBeInstanceOf(ToolrackError);
        else expect(outcome.servers).toBeInstanceOf(Map);
      },
    ),
    { numRuns: 1000 },
  );
});

it("never says that a glob misses a server one of whose tools it matches", () => {
  const word = (...chars) => fc.string({ unit: fc.constantFrom(...chars), minLength: 1, maxLength: 4 });
  fc.assert(
    fc.property(word("a", "b", "*", "?"), word("a", "b"), word("a", "b"), (part, server, tool) => {
      const matches = new RegExp(`^${part.replaceAll("*", ".*").replaceAll("?", ".")}$`).test(server);
      expect(matchesGlob(`${part}:*`, `${server}:${tool}`)).toBe(matches);
      expect(canMatchServer(`${part}:*`, new Set([server]))).toBe(matches);
    }),
  );
});
