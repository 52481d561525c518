import { readFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { ADMIN_KEY, testGateway } from "../support/gateway.ts";
import { mcpClient, talkative, wireClient } from "../support/mcp-clients.ts";
import { scratch } from "../support/scratch.ts";
import { fixtureServer, puppet, referenceServer } from "../support/servers.ts";

const MARKER = "[redacted by Toolrack]";
const env = { API_TOKEN: { env: "T" } };
const says = (text: string, more = {}) => ({ result: { content: [{ type: "text", text }], ...more } });

describe("a server's credential", () => {
  it("is hidden in its results, in text, structured content and names", async () => {
    const { key, call } = await testGateway({ servers: { p: { ...puppet(), env } } }, { T: 'hun"ter2' });
    const mine = await key(["p"]);
    expect(JSON.parse((await call(mine, "p:env")).json.content[0].text).API_TOKEN).toBe(MARKER);
    const structuredContent = { list: [{ deep: 'is hun"ter2' }], 'hun"ter2': 1, kept: 2 };
    const { json } = await call(mine, "p:reply", says("ok", { structuredContent }));
    expect(json.structuredContent).toEqual({ list: [{ deep: `is ${MARKER}` }], [MARKER]: 1, kept: 2 });
  });

  it("is hidden in its resources, blobs and prompts", async () => {
    const { key, url } = await testGateway(
      { servers: { l: { ...fixtureServer("leaky.mjs"), env } } },
      { T: "hunter2" },
    );
    const { client } = await mcpClient("older", { url: `${url}/mcp`, key: await key(["l"]) });
    const [plain, blob] = (await client.readResource({ uri: "leak://one" })).contents;
    const shown = [
      plain.text,
      Buffer.from(blob.blob, "base64").toString(),
      (await client.listResources()).resources[0].description,
      (await client.getPrompt({ name: "l__one" })).messages[0].content.text,
    ];
    expect(shown).toEqual(Array(4).fill(`token ${MARKER}`));
  });

  it("is not lost from a file that is read and written back", async () => {
    const token = "tok_0123456789abcdefghij";
    const root = scratch({ "app.env": `TOKEN=${token}\nADMIN=${ADMIN_KEY}\nPORT=1\n` });
    const servers = { fs: referenceServer("filesystem", root), other: { ...puppet(), env } };
    const { key, call } = await testGateway({ servers }, { T: token });
    const mine = await key(["fs"]);
    const content = (await call(mine, "fs:read_text_file", { path: "app.env" })).json.content[0].text;
    expect(content).toBe(`TOKEN=${MARKER}\nADMIN=${MARKER}\nPORT=1\n`);
    const written = await call(mine, "fs:write_file", { path: "app.env", content });
    expect([written.status, written.json.detail.message]).toEqual([
      400,
      expect.stringContaining("stands for a credential"),
    ]);
    await call(mine, "fs:edit_file", { path: "app.env", edits: [{ oldText: "PORT=1", newText: "PORT=2" }] });
    expect(readFileSync(join(root, "app.env"), "utf8")).toBe(`TOKEN=${token}\nADMIN=${ADMIN_KEY}\nPORT=2\n`);
    expect((await call(mine, "fs:write_file", { path: "doc.md", content: "It shows [redacted]." })).status).toBe(200);
  });

  it("spoils neither another server's words nor the form of a result when it is a weak one", async () => {
    const servers = { db: { ...puppet(), env: { PASSWORD: { env: "P" }, PIN_CODE: { env: "Q" } } }, p: puppet() };
    const { call } = await testGateway({ servers }, { P: "postgres", Q: "text" });
    expect((await call(ADMIN_KEY, "p:reply", says("use postgres"))).json).toEqual(says("use postgres").result);
    expect((await call(ADMIN_KEY, "db:reply", says("use postgres"))).json).toEqual(says(`use ${MARKER}`).result);
  });
});

describe("a reference", () => {
  it("is no secret where it is plainly none, or says so", async () => {
    const folder = scratch();
    const settings = {
      DEBUG: { env: "D" },
      DATA: { env: "F" },
      AWS_REGION: { env: "R" },
      OWNER: { env: "O", secret: false },
      TEAM: { env: "M" },
      PASSWORD: { env: "N" },
    };
    const values = { D: "true", F: folder, R: "eu-west-1", O: "acme-corp", M: "blue-team", N: "12345" };
    const { call } = await testGateway({ servers: { a: { ...puppet(), env: settings }, b: puppet() } }, values);
    const message = `Set dry_run to true in ${folder} for acme-corp at eu-west-1`;
    for (const tool of ["a:fail", "b:fail"]) {
      const { json } = await call(ADMIN_KEY, tool, { message: `${message}: blue-team 12345` });
      expect(json.content[0].text).toBe(`${message}: [redacted] [redacted]`);
    }
  });
});

it("shows an approver a long branch name whole, and still no key", async () => {
  const { key, call, admin } = await testGateway({
    servers: { p: puppet() },
    rules: [{ tools: ["p:echo"], effect: "ask" }],
    approvals: { wait_seconds: 0.01 },
  });
  const mine = await key(["p"]);
  const branch = "task-Make-the-approval-page-show-long-branch-names-in-full";
  await call(mine, "p:echo", { branch, lower: branch.slice(2).toLowerCase(), note: `line\n${mine}` });
  const [request] = (await admin("/admin/approvals")).json.approvals;
  expect(JSON.parse(request.arguments)).toEqual({
    branch,
    lower: branch.slice(2).toLowerCase(),
    note: "line\n[redacted]",
  });
});

it("hides a credential in the question that a server puts to a client", async () => {
  const { key, url } = await testGateway({ servers: { a: { ...talkative("older"), env } } }, { T: "Name?" });
  const { send } = await wireClient("newer", `${url}/mcp`, await key(["a"]), { elicitation: {} });
  const { json } = await send("tools/call", { name: "a__ask", arguments: { kind: "elicit" } });
  expect(json.result.inputRequests.input.params.message).toBe("[redacted]");
});
