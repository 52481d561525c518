/** What a call's arguments and a tool's schema may cost, in a gateway with a small heap. */

import { mkdirSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { setImmediate } from "node:timers/promises";
import { expect, it } from "vitest";
import { schemaFor } from "../../src/adapters/schema/providers.ts";
import { rank } from "../../src/catalog/search.ts";
import { ADMIN_KEY, serveProcess } from "../support/gateway.ts";
import { testRack } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";
import { outcomeOf } from "./capped.ts";

const PATIENT = { timeout: 120_000 };
const list = <T>(count: number, item: (at: number) => T) => Array.from({ length: count }, (_, at) => item(at));
const named = (count: number, member: (at: number) => unknown) =>
  Object.fromEntries(list(count, (at) => [`p${at}`, member(at)]));

it("answers each call that could choose its own cost, and lives", PATIENT, async () => {
  const filter = { $ref: "#/$defs/filter" };
  const branch = (op: string) => ({ properties: { of: { items: filter }, op: { const: op } } });
  const nest = (levels: number, op: string): object => (levels ? { op: "or", of: [nest(levels - 1, op)] } : { op });
  const properties = {
    paths: { type: "array", items: { type: "string" } },
    filter,
    word: { pattern: "^(a+)+$" },
    table: { patternProperties: { "^(a+)+$": {} }, additionalProperties: false },
  };
  const inputSchema = { properties, $defs: { filter: { anyOf: ["and", "or", "equals"].map(branch) } } };
  const servers = { s: puppet({ tools: [{ name: "echo", inputSchema }] }) };
  const { call } = await serveProcess({ servers }, { NODE_OPTIONS: "--max-old-space-size=400" });
  const nearMiss = `${"a".repeat(100)}!`;
  const invalid = expect.stringContaining("invalid_arguments");
  for (const [args, outcome] of [
    [{ paths: list(2_000_000, () => 1) }, invalid],
    [{ paths: list(400_000, () => "a") }, 200],
    [{ filter: nest(45, "equals") }, 200],
    [{ filter: nest(45, "xor") }, invalid],
    [{ word: nearMiss }, invalid],
    [{ table: { [nearMiss]: 1 } }, invalid],
    [{ word: "a".repeat(100), table: { aaa: 1 } }, 200],
  ] as const) {
    expect(outcomeOf(await call(ADMIN_KEY, "s:echo", args))).toEqual(outcome);
  }
});

it("finds a guarded file among many strings, and refuses more than it can look at", PATIENT, async () => {
  const servers = (cwd: string) => ({ s: { ...puppet({ tools: [{ name: "echo", inputSchema: {} }] }), cwd } });
  const root = scratch({ "src/a.txt": "a" });
  const conf = scratch({ "toolrack.json": { servers: servers(root), agents: { a: { tools: ["*"] } } } });
  const { rack } = await testRack(join(conf, "toolrack.json"));
  const send = (rows: string[]) =>
    rack
      .view({ agent: "a" })
      .call("s:echo", { rows })
      .then(
        () => "sent",
        ({ code }) => code,
      );
  const cells = (at: number) => [
    `https://example.com/${at}`,
    `José ${at}`,
    `第${at}行`,
    `/items/${at}`,
    "src",
    "Wait...",
  ];
  const rows = list(20_000, cells).flat();
  expect(await send(list(200_000, cells).flat())).toBe("sent");
  expect(await send(list(200_000, (at) => join(root, `src/${at}.txt`)))).toBe("sent");
  const config = join(conf, "toolrack.json");
  const climbing = `missing/${"../".repeat(30)}${config}`;
  symlinkSync(config, join(root, "src/caf\u00e9"));
  symlinkSync(conf, join(root, "src/folder"));
  const linked = ["src/caf\u00e9", "./src//cafe\u0301", "caf\u00e9", "src/folder/toolrack.json"];
  const special = [join(conf, "toolrack.yaml/new"), "/proc/self/environ"];
  for (const path of [config, climbing, ` "${config}"`, `FILE://${config}`, ...linked, ...special]) {
    expect(await send([...rows, path]), path).toBe("guarded_file");
  }
  expect(await send([...list(30_000, (at) => `src/../${at}`), config])).toBe("guarded_file");
  const folders = list(16, (at) => `src/${"d/".repeat(at)}`);
  mkdirSync(join(root, folders[15]), { recursive: true });
  expect(await send([...folders, ...Array(20_000).fill("a".repeat(4000))])).toBe("too_large");
  expect(await send([`${"src/../".repeat(4_000_000)}a`])).toBe("too_large");
});

it("looks at many strings over several turns, and stops when its caller has left", PATIENT, async () => {
  const servers = { s: puppet({ tools: [{ name: "echo", inputSchema: {} }] }) };
  const { rack } = await testRack({ servers, agents: { a: { tools: ["*"] } } });
  const view = rack.view({ agent: "a" });
  await view.call("s:echo", {});
  const leaving = new AbortController();
  // Its last string would be refused, if the check came to it.
  const rows = [...list(1_000_000, (at) => `a/${at}`), "/proc/self/environ"];
  const calling = view.call("s:echo", { rows }, { signal: leaving.signal }).catch(({ code }) => code);
  for (let turn = 0; turn < 5; turn++) await setImmediate();
  leaving.abort();
  expect(await calling).toBe("aborted");
});

it("adapts a schema with 50,000 references, dependencies or required names for a provider", PATIENT, () => {
  const $defs = named(50_000, () => ({ items: { type: "string" } }));
  const properties = named(50_000, (at) => ({ $ref: `#/$defs/p${at}/items` }));
  const required = Object.keys(properties);
  const dependencies = named(50_000, () => ["p0"]);
  const anyOf = [{ required }, { required }];
  const adapted = schemaFor("anthropic", { type: "object", properties, $defs, dependencies, anyOf });
  expect(adapted.properties?.p49999).toEqual({ $ref: "#/$defs/items50000" });
  expect(adapted.required).toHaveLength(50_000);
  expect(Object.keys(adapted.dependentRequired as object)).toHaveLength(50_000);
});

it("does not copy a large definition into every place that refers to it", () => {
  const $defs = { wide: { type: "object", properties: named(10_000, () => ({ type: "string" })) } };
  const schema = { type: "object" as const, properties: named(200, () => ({ $ref: "#/$defs/wide" })), $defs };
  expect(JSON.stringify(schemaFor("gemini", schema)).length).toBeLessThan(JSON.stringify(schema).length * 6);
});

it("indexes many tools over several turns of the event loop, and finds the last", async () => {
  const entries = list(1000, (at) => {
    const inputSchema = { type: "object", properties: named(100, () => ({})) };
    return { id: `s:t${at}`, server: "s", definition: { name: `t${at}`, description: `word${at}`, inputSchema } };
  });
  let turns = 0;
  const found = await rank(
    [{ entries } as never],
    () => true,
    "word999",
    1,
    async () => turns++,
  );
  expect(found).toEqual([entries[999]]);
  expect(turns).toBeGreaterThan(2);
});
