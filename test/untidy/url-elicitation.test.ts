import { describe, expect, it } from "vitest";
import { runCli } from "../support/cli.ts";
import { testGateway } from "../support/gateway.ts";
import { ERAS, type Era, mcpClient } from "../support/mcp-clients.ts";
import { testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { fixtureServer, puppet, referenceServer } from "../support/servers.ts";

const LOGIN = "https://accounts.example.com/connect?state=7";
const VISIT = { mode: "url", url: LOGIN, message: "Connect your account" };
const ADVICE = `Ask the user to open ${LOGIN} ("Connect your account") and then call again.`;

const paged = (era: Era, more: object = {}) => ({ ...fixtureServer("paged.mjs", { era }), ...more });
const opener = (action = "accept") => ({
  capabilities: { elicitation: { url: {} } },
  answers: { "elicitation/create": { action } },
});

async function targetOf(path: string, server: object) {
  const config = { servers: { a: server } };
  if (path === "stdio") return { cwd: scratch({ "toolrack.json": config }), flags: ["--config", "toolrack.json"] };
  const gateway = await testGateway(config);
  return { url: gateway.url + path, key: await gateway.key(["a"]) };
}

describe.each(["/mcp", "/mcp/a", "stdio"])("at %s", (path) => {
  const prefix = path === "/mcp/a" ? "" : "a__";

  it.each(ERAS.flatMap((client) => ERAS.map((server) => [client, server] as const)))(
    "a client of the %s era is asked to open the URL of a server of the %s era",
    async (clientEra, serverEra) => {
      const { call, questions } = await mcpClient(clientEra, await targetOf(path, paged(serverEra)), opener());
      expect(textOf(await call(`${prefix}connect`))).toBe("accept");
      expect(questions).toEqual([clientEra === "older" ? { ...VISIT, elicitationId: expect.any(String) } : VISIT]);
    },
  );

  it("an older client gets the error -32042, and later the word that the visit has ended", async () => {
    const { call, heard, listen } = await mcpClient("older", await targetOf(path, paged("older")), opener());
    await listen();
    await expect(call(`${prefix}guarded`, { finishesAfter: 1 })).rejects.toMatchObject({
      code: -32042,
      data: { elicitations: [{ ...VISIT, elicitationId: "visit-1" }] },
    });
    await expect.poll(() => heard("elicitation/complete")).toMatchObject([{ params: { elicitationId: "visit-1" } }]);
    expect(textOf(await call(`${prefix}guarded`))).toBe("ran after 1 refusals");
  });

  it("a newer client is asked once in place of that error, though it returns before the user has finished", async () => {
    const { call, questions } = await mcpClient("newer", await targetOf(path, paged("older")), opener());
    expect(textOf(await call(`${prefix}guarded`, { finishesAfter: 2 }))).toBe("ran after 2 refusals");
    expect(questions).toEqual([VISIT]);
  });
});

it("the call is not made again when the user of a newer client declines", async () => {
  const { call } = await mcpClient("newer", await targetOf("/mcp", paged("older")), opener("decline"));
  expect(textOf(await call("a__guarded"))).toContain("The user did not agree to open the web page");
  await call("a__finish");
  expect(textOf(await call("a__guarded"))).toBe("ran after 1 refusals");
});

it("the reference server's URL tool works for a newer client, by the error and then by the request", async () => {
  const { call, questions } = await mcpClient("newer", await targetOf("/mcp", referenceServer("everything")), opener());
  const result = await call("a__trigger-url-elicitation", { url: LOGIN, errorPath: true });
  expect(textOf(result)).toContain("User completed");
  expect(questions.map(({ url }) => url)).toEqual(["https://modelcontextprotocol.io", LOGIN]);
});

describe("a caller that cannot open URLs", () => {
  it.each(ERAS)("reads the URL in the result, as a client of the %s era", async (era) => {
    const { call, questions } = await mcpClient(era, await targetOf("/mcp", paged("older")));
    for (const tool of ["a__guarded", "a__connect"]) {
      const result = await call(tool);
      expect(result.isError).toBe(true);
      expect(textOf(result)).toContain(ADVICE);
    }
    expect(questions).toEqual([]);
  });

  it("reads it over REST, in the library and from the CLI", async () => {
    const config = { servers: { a: paged("older") } };
    const gateway = await testGateway(config);
    const key = await gateway.key(["a"]);
    for (const id of ["a:guarded", "a:connect"]) expect((await gateway.call(key, id)).text).toContain(LOGIN);
    await expect((await testRack(config)).view.call("a:guarded")).rejects.toThrow(ADVICE);
    const cwd = scratch({ "toolrack.json": config });
    expect((await runCli(["call", "a:guarded", "--config", "toolrack.json"], { cwd })).stderr).toContain(ADVICE);
  });

  it("learns what a newer server needs, with the URL if the server gives it", async () => {
    const asking = {
      resultType: "input_required",
      inputRequests: { it: { method: "elicitation/create", params: VISIT } },
    };
    const { view } = await testRack({ servers: { a: paged("newer"), lax: puppet() } });
    await expect(view.call("a:connect")).rejects.toThrow("from an MCP client that supports URL elicitation");
    await expect(view.call("lax:reply", { result: asking })).rejects.toThrow(ADVICE);
  });

  it("is shown no URL of another scheme, none with a password, and no secret", async () => {
    const secret = "a-token-of-the-operator-1234";
    const { view } = await testRack({ servers: { a: paged("older", { env: { API_TOKEN: secret } }) } });
    const refusalFor = (url: string) => view.call("a:guarded", { url }).catch(({ message }) => message);
    expect(await refusalFor("file:///etc/hosts")).toContain("an address that is not shown");
    expect(await refusalFor("https://me:pw@example.com/")).toContain("an address that is not shown");
    expect(await refusalFor(`https://example.com/?t=${secret}`)).toContain("https://example.com/?t=[redacted]");
  });
});

describe("on a server that keys share", () => {
  async function twoKeys() {
    const gateway = await testGateway({ servers: { a: paged("older", { isolation: "shared" }) } });
    const connect = async () =>
      mcpClient("older", { url: `${gateway.url}/mcp`, key: await gateway.key(["a"]) }, opener());
    return [await connect(), await connect()];
  }

  it("only the client that was asked hears that the visit has ended, during whoever's call that is", async () => {
    const [asked, other] = await twoKeys();
    await Promise.all([asked.listen(), other.listen()]);
    await asked.call("a__connect");
    await other.call("a__finish");
    await expect.poll(() => asked.heard("elicitation/complete")).toHaveLength(1);
    expect(other.heard("elicitation/complete")).toEqual([]);
  });

  it("nobody gets a URL that may be another key's", async () => {
    const [first, second] = await twoKeys();
    let answer: (value: object) => void;
    first.client.fallbackRequestHandler = () => new Promise((resolve) => (answer = resolve));
    const waiting = first.call("a__connect");
    await expect.poll(() => answer).toBeDefined();
    expect(textOf(await second.call("a__connect", { url: "https://example.com/second" }))).toBe("not connected");
    answer({ action: "accept" });
    expect(textOf(await waiting)).toBe("accept");
    expect(second.questions).toEqual([]);
  });
});
