import { describe, expect, it } from "vitest";
import { mendToolResult } from "../../src/catalog/mend/results.ts";
import { FRAMINGS, wireServer } from "../support/http-servers.ts";
import { ERAS } from "../support/mcp-clients.ts";
import { testRack } from "../support/rack.ts";
import { puppet } from "../support/servers.ts";
import { throughGateway, tool, untidy } from "../support/untidy.ts";

const says = (text: string) => ({ type: "text", text });
const saysJson = (value: unknown) => says(JSON.stringify(value));
const PNG = "iVBORw0KGgo=";
const image = { type: "image", data: PNG, mimeType: "image/png" };
const json = { type: "application/json", data: { rows: 2 } };

const CONTENTS: [sent: unknown, read: object[]][] = [
  [[{ ...says("a"), annotations: null, _meta: null }], [says("a")]],
  [[json], [saysJson(json)]],
  [[{ type: "application/json", text: '{"a":1}' }], [says('{"a":1}')]],
  [null, []],
  ["a", [says("a")]],
  [says("a"), [says("a")]],
  [{ 0: says("a"), 2: says("b") }, [says("a"), says("b")]],
  [
    [null, "a", 7],
    [says("a"), says("7")],
  ],
  [
    [{ text: "a" }, { type: "text" }, { type: "text", text: { a: 1 } }],
    [says("a"), says(""), saysJson({ a: 1 })],
  ],
  [
    [
      { type: "image", data: `data:image/png;base64,${PNG}` },
      { type: "Image", data: PNG },
    ],
    [image, image],
  ],
  [[{ ...image, data: "-_8" }], [{ ...image, data: "+/8" }]],
  [
    [{ type: "image", data: "https://example.com/a.png" }],
    [saysJson({ type: "image", data: "https://example.com/a.png" })],
  ],
  [
    [{ ...says("a"), annotations: { audience: "User", priority: 5, lastModified: "2025-02-30T00:00:00Z" } }],
    [{ ...says("a"), annotations: { audience: ["user"] } }],
  ],
  [[{ type: "resource_link", uri: "a:b", size: "3" }], [{ type: "resource_link", uri: "a:b", name: "a:b", size: 3 }]],
  [
    [{ type: "resource", resource: { uri: "a:b", blob: null } }],
    [{ type: "resource", resource: { uri: "a:b", text: "" } }],
  ],
  [[{ type: "resource", resource: { text: "a" } }], [saysJson({ type: "resource", resource: { text: "a" } })]],
];

const outputSchema = {
  type: "object",
  properties: { rows: { type: "integer" }, at: { type: "string", format: "date-time" } },
  required: ["rows"],
};
const NOTE = says(expect.stringContaining("The tool ran and reported no error."));

describe.each(ERAS)("a client of the %s era", (era) => {
  it("reads flawed content as valid blocks with the same information", async () => {
    const { call } = await throughGateway(era, puppet());
    for (const [content, read] of CONTENTS) {
      const result = await call("u__reply", { result: { content, isError: null, structuredContent: null, _meta: [] } });
      expect(result.content, JSON.stringify(content)).toEqual(read);
      expect([result.isError, result.structuredContent]).toEqual([undefined, undefined]);
    }
    expect((await call("u__reply", { result: { content: "no", isError: "true" } })).isError).toBe(true);
  });

  it("keeps the output schema, and gets every result that does not fit it", async () => {
    const { call, tools } = await throughGateway(era, puppet({ tools: [tool("reply", { outputSchema })] }));
    expect(tools.find(({ name }) => name === "u__reply").outputSchema).toEqual(outputSchema);
    const read = async (result: object) => {
      const { _meta, ...rest } = await call("u__reply", { result });
      return rest;
    };
    const honest = { content: [says("two")], structuredContent: { rows: 2 } };
    expect(await read(honest)).toEqual(honest);
    expect(await read({ content: [says("done")] })).toEqual({ content: [says("done"), NOTE], isError: true });
    const content = [says('{"rows": 2, "at": null}')];
    expect(await read({ content })).toEqual({ content, structuredContent: { rows: 2 } });
    expect(await read({ content, structuredContent: { rows: 2, at: null } })).toEqual({
      content,
      structuredContent: { rows: 2 },
    });
    for (const structuredContent of [{ rows: "two" }, { rows: 2, at: "noon" }, [2], "two"]) {
      const given = [saysJson(structuredContent)];
      expect(await read({ structuredContent })).toEqual({ content: [...given, NOTE], isError: true });
      expect(await read({ structuredContent, isError: true })).toEqual({ content: given, isError: true });
    }
  });

  it("keeps the nulls that the output schema asks for, while it loses those that it forbids", async () => {
    const properties = { ...outputSchema.properties, next: { type: ["string", "null"] } };
    const paged = { ...outputSchema, properties, required: ["rows", "next"] };
    const { call } = await throughGateway(era, puppet({ tools: [tool("reply", { outputSchema: paged })] }));
    const result = await call("u__reply", { result: { structuredContent: { rows: "2", at: null, next: null } } });
    expect([result.isError, result.structuredContent]).toEqual([undefined, { rows: 2, next: null }]);
  });

  it("lists and reads resources and prompts, of which some are flawed", async () => {
    const server = untidy(null, {
      "resources/list": {
        resources: [{ uri: "a:1", name: null, annotations: [] }, { name: "lost" }, null, { uri: "a:2", name: 2 }],
      },
      "resources/templates/list": { resourceTemplates: null },
      "prompts/list": {
        prompts: [{ name: "p", description: null, arguments: [{ name: "x", required: "true" }, {}] }, {}],
      },
      "resources/read": { contents: { text: { a: 1 }, mimeType: null } },
      "prompts/get": {
        description: null,
        messages: [
          { role: "system", content: "a" },
          { role: "assistant", content: [says("b"), json] },
        ],
      },
      "completion/complete": { completion: { values: null, total: null } },
    });
    const { client } = await throughGateway(era, server);
    expect((await client.listResources()).resources).toEqual([
      { uri: "a:1", name: "a:1" },
      { uri: "a:2", name: "2" },
    ]);
    expect((await client.listResourceTemplates()).resourceTemplates).toEqual([]);
    expect((await client.listPrompts()).prompts).toEqual([
      { name: "u__p", arguments: [{ name: "x", required: true }] },
    ]);
    expect((await client.readResource({ uri: "a:1" })).contents).toEqual([{ uri: "a:1", text: '{"a":1}' }]);
    expect((await client.getPrompt({ name: "u__p" })).messages).toEqual([
      { role: "user", content: says("a") },
      { role: "assistant", content: says("b") },
      { role: "assistant", content: saysJson(json) },
    ]);
    const asked = { ref: { type: "ref/prompt", name: "u__p" }, argument: { name: "x", value: "" } };
    expect((await client.complete(asked)).completion).toEqual({ values: [] });
  });

  it("gets an error for a result of an unknown type", async () => {
    const later = { resultType: "later" };
    const answers = { "tools/call": later, "resources/read": later };
    const { call, client } = await throughGateway(era, untidy([tool("t")], answers));
    const message = 'its result has the resultType "later", which Toolrack does not know';
    expect(await call("u__t")).toMatchObject({ isError: true, content: [says(expect.stringContaining(message))] });
    await expect(client.readResource({ uri: "a:1" })).rejects.toThrow(message);
  });
});

it("gives a program a success where only the output schema is not met", async () => {
  const { view } = await testRack({ servers: { u: puppet({ tools: [tool("reply", { outputSchema })] }) } });
  expect(await view.call("u:reply", { result: { content: "done" } })).toEqual({ content: [says("done")] });
  await expect(view.call("u:reply", { result: { resultType: "later" } })).rejects.toMatchObject({
    code: "server_error",
  });
});

it("hides a credential in a block that it has turned into text", async () => {
  const token = 'a-long"secret\\of-the-server';
  const { view } = await testRack({ servers: { u: { ...puppet(), env: { API_TOKEN: token } } } });
  const { content } = await view.call("u:reply", { result: { content: [{ type: "json", data: { token } }] } });
  expect(content).toEqual([saysJson({ type: "json", data: { token: "[redacted by Toolrack]" } })]);
});

it("makes no copy of a valid result", () => {
  const annotations = { audience: ["user"], priority: 0.5, lastModified: "2025-01-02T03:04:05.6+01:00" };
  const embedded = { type: "resource", resource: { uri: "a:b", blob: PNG }, unknown: null };
  for (const content of [[says("a")], [{ ...image, annotations }, embedded]]) {
    const result = { content, isError: false, structuredContent: { a: null } };
    expect(mendToolResult(result, undefined)).toBe(result);
  }
});

it.each(FRAMINGS)("mends a result that comes over HTTP as %s", async (framing) => {
  const sent = { content: [{ ...says("a"), annotations: null }, json], isError: null, _meta: null };
  const web = await wireServer(framing, () => JSON.stringify(sent));
  const { view } = await testRack({ servers: { web: { url: web.url, timeout_seconds: 10 } } });
  // With a progress callback, the answer is read by the SDK's transport.
  for (const options of [{}, { onProgress() {} }]) {
    expect(await view.call("web:raw", {}, options)).toEqual({ content: [says("a"), saysJson(json)] });
  }
});
