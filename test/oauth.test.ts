import { chmodSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, it, onTestFinished, vi } from "vitest";
import { loadConfig } from "../src/config/load.ts";
import { logIn, logOut } from "../src/upstream/oauth/login.ts";
import { runCli, startCli } from "./support/cli.ts";
import { authorizationServer, MACHINE, protectedServer } from "./support/oauth.ts";
import { testRack, textOf } from "./support/rack.ts";
import { scratch } from "./support/scratch.ts";

const browse = async (page) => void (await fetch(page));
const answerTo = async (page) => (await fetch(page, { redirect: "manual" })).headers.get("location");
const vaultFiles = () => {
  const folder = join(process.env.TOOLRACK_HOME, "oauth");
  return readdirSync(folder).map((name) => join(folder, name));
};

beforeEach(() => {
  process.env.TOOLRACK_HOME = scratch();
});

async function setUp(fields = {}) {
  const world = await protectedServer();
  const config = { servers: { docs: { url: world.server.url, ...fields } } };
  const cwd = scratch({ "toolrack.json": config });
  const loaded = await loadConfig({ config: join(cwd, "toolrack.json") });
  return {
    ...world,
    loaded,
    cli: { cwd, env: { TOOLRACK_HOME: process.env.TOOLRACK_HOME } },
    login: (visit = browse) => logIn(loaded, "docs", { visit }),
    async open() {
      const opened = await testRack(config);
      const echo = (text) => opened.view.call("docs:echo", { text }).then(textOf, (error) => error.message);
      return { ...opened, echo, status: () => opened.rack.status()[0] };
    },
  };
}

describe("a rack", () => {
  it("names the login command, leaves the issuer alone, and comes up once someone has logged in", async () => {
    const { open, login, issuer } = await setUp();
    const { status, echo } = await open();
    expect(status()).toMatchObject({
      state: "failed",
      error: "it needs a login; run `toolrack login docs`, with --config if you named one",
    });
    expect(await echo("hi")).toContain("run `toolrack login docs`");
    expect(issuer.requests).toEqual([]);
    await login();
    await expect.poll(() => status().state).toBe("ready");
    expect(await echo("hi")).toBe("hi");
  });

  it("refreshes once for parallel calls, racks and processes, and runs each call once", async () => {
    const { open, login, issuer, server, cli } = await setUp();
    await login();
    const racks = [await open(), await open()];
    issuer.access.clear();
    const processes = [1, 2].map(() => runCli(["-c", "toolrack.json", "call", "docs:echo", "text=hi"], cli));
    await expect.poll(() => issuer.grants("refresh_token").length).toBeGreaterThan(0);
    expect((await Promise.all(processes)).map(({ stdout }) => stdout.trim())).toEqual(["hi", "hi"]);
    expect(issuer.grants("refresh_token")).toMatchObject([{ resource: server.url }]);

    issuer.access.clear();
    const calls = racks.flatMap(({ echo }) => Array.from({ length: 5 }, () => echo("hi")));
    expect(await Promise.all(calls)).toEqual(Array(10).fill("hi"));
    expect(issuer.grants("refresh_token")).toHaveLength(2);
    expect(server.runs).toHaveLength(12);
  });

  it("refreshes when the token that another rack has just saved is refused too", async () => {
    // With the clock still, a rack keeps the token that it read first.
    vi.useFakeTimers({ toFake: ["performance"] });
    onTestFinished(() => void vi.useRealTimers());
    const { open, login, issuer, server } = await setUp();
    await login();
    const [idle, busy] = [await open(), await open()];
    issuer.access.clear();
    expect(await busy.echo("first")).toBe("first");
    issuer.access.clear();
    expect(await idle.echo("second")).toBe("second");
    expect(issuer.grants("refresh_token")).toHaveLength(2);
    expect(server.runs).toHaveLength(2);
  });

  it("renews a token that has run out before it sends it", async () => {
    const { open, login, issuer, server } = await setUp();
    issuer.lifetimeSeconds = 0.001;
    await login();
    const [expired] = issuer.access.keys();
    issuer.lifetimeSeconds = 3600;
    expect(await (await open()).echo("hi")).toBe("hi");
    expect(server.requests.map(({ headers }) => headers.authorization)).not.toContain(`Bearer ${expired}`);
  });

  it("keeps its login through an outage of the issuer, and fails once the issuer has ended it", async () => {
    const { open, login, issuer } = await setUp();
    await login();
    const { echo, status } = await open();
    issuer.access.clear();
    issuer.isDown = true;
    expect(await echo("hi")).toContain("cannot get a new OAuth token: HTTP 503: no OAuth answer");
    issuer.isDown = false;
    expect(await echo("hi")).toBe("hi");

    issuer.access.clear();
    issuer.refresh.clear();
    expect(await echo("hi")).toContain("run `toolrack login docs`");
    await expect.poll(status).toMatchObject({ state: "failed", error: expect.stringContaining("toolrack login docs") });
  });

  it("asks for a login when a call needs more scope, and that login asks for both scopes", async () => {
    const { open, login, issuer } = await setUp();
    await login();
    const { echo } = await open();
    expect(await echo("write")).toContain("more scope (write); run `toolrack login docs`");
    expect(await echo("hi")).toBe("hi");
    await login();
    expect(issuer.at("/authorize").map(({ scope }) => scope)).toEqual(["read", "read write"]);
    expect(issuer.at("/register")).toHaveLength(1);
    expect(await echo("write")).toBe("write");
  });

  it("asks for no scope beyond oauth.scopes, whatever a call needs", async () => {
    const { open, login, issuer } = await setUp({ oauth: { scopes: ["read"] } });
    await login();
    expect(await (await open()).echo("write")).toContain('more scope (write); add that to "oauth.scopes", then run');
    await login();
    expect(issuer.at("/authorize").map(({ scope }) => scope)).toEqual(["read", "read"]);
  });

  it("stops using a login that has more scope than oauth.scopes now allows", async () => {
    const { login, server } = await setUp({ oauth: { scopes: ["read", "write"] } });
    await login();
    const { rack } = await testRack({ servers: { docs: { url: server.url, oauth: { scopes: ["read"] } } } });
    expect(rack.status()[0].error).toContain("run `toolrack login docs`");
  });

  it("uses client credentials with no login, and never stores the secret", async () => {
    const { open, issuer } = await setUp({ oauth: { grant: "client_credentials", ...MACHINE } });
    const { echo } = await open();
    issuer.access.clear();
    expect(await echo("hi")).toBe("hi");
    expect(issuer.grants("client_credentials")).toMatchObject([{ scope: "read" }, { scope: "read" }]);
    expect(readFileSync(vaultFiles()[0], "utf8")).not.toContain(MACHINE.client_secret);
  });

  it.each([{ headers: { Authorization: "Bearer mine" } }, { oauth: false }])("uses no login under %j", async (own) => {
    const { login, server, issuer } = await setUp();
    await login();
    const { rack } = await testRack({ servers: { docs: { url: server.url, ...own } } });
    expect(rack.status()[0].error).toContain("HTTP 401");
    expect(JSON.stringify(server.requests)).not.toContain([...issuer.access.keys()][0]);
  });

  it("sends no token to another address of the same host", async () => {
    const { login, server } = await setUp();
    await login();
    await testRack({ servers: { docs: { url: `${server.origin}/other` } } });
    const sent = server.requests.filter(({ path }) => path === "/other").map(({ headers }) => headers.authorization);
    expect(new Set(sent)).toEqual(new Set([undefined]));
  });

  it("redacts its tokens", async () => {
    const { open, login, issuer } = await setUp();
    await login();
    const { rack } = await open();
    expect(rack.runtime.redact([...issuer.access.keys(), ...issuer.refresh.keys()].join())).toBe(
      "[redacted],[redacted]",
    );
  });

  it("takes a damaged file for no login, and leaves one of a newer version alone", async () => {
    const { open, login } = await setUp();
    await login();
    writeFileSync(vaultFiles()[0], '{"vers');
    expect((await open()).status().error).toContain("toolrack login docs");
    writeFileSync(vaultFiles()[0], '{"version":3}');
    await expect(login()).rejects.toThrow("newer Toolrack");
    expect(readFileSync(vaultFiles()[0], "utf8")).toBe('{"version":3}');
  });
});

describe("a login", () => {
  it("ignores an answer with another state, and refuses one from another issuer", async () => {
    const { login, issuer } = await setUp();
    const visit = async (page) => {
      const answer = await answerTo(page);
      expect((await fetch(answer.replace("state=", "state=x"))).status).toBe(400);
      await fetch(answer.replace("iss=", "iss=x"));
    };
    await expect(login(visit)).rejects.toThrow(/issuer/i);
    expect(issuer.at("/token")).toEqual([]);
  });

  it("gives a browser no address but an http or https one", async () => {
    const { login, issuer } = await setUp();
    issuer.loginPage = "file:///login";
    await expect(login(() => expect.unreachable())).rejects.toThrow("at a file: address");
  });

  it("gives a configured secret to no second issuer before a logout", async () => {
    const { login, trusts, loaded } = await setUp({ oauth: { grant: "client_credentials", ...MACHINE } });
    await login();
    trusts.issuer = await authorizationServer();
    await expect(login()).rejects.toThrow("run `toolrack logout docs` first");
    expect(trusts.issuer.at("/token")).toEqual([]);
    await logOut(loaded, "docs");
    expect(await login()).toMatchObject({ issuer: trusts.issuer.issuer });
  });
});

describe("the CLI", () => {
  it.skipIf(process.platform === "win32")("logs in by a browser, for the owner only, and logs out", async () => {
    const { cli, issuer } = await setUp();
    const BROWSER = join(
      scratch({ "browser.mjs": "#!/usr/bin/env node\nawait fetch(process.argv[2]);" }),
      "browser.mjs",
    );
    chmodSync(BROWSER, 0o755);
    const login = await runCli(["-c", "toolrack.json", "login", "docs"], { ...cli, env: { ...cli.env, BROWSER } });
    expect(login).toMatchObject({ code: 0, stdout: `Logged in to docs at ${issuer.issuer}, with the scope read.\n` });
    expect(vaultFiles().map((file) => statSync(file).mode & 0o777)).toEqual([0o600]);

    expect((await runCli(["-c", "toolrack.json", "logout", "docs"], cli)).stdout).toContain("revoked");
    expect([vaultFiles(), issuer.access.size, issuer.refresh.size]).toEqual([[], 0, 0]);
  });

  it("locks a server once it has a login, and writes no token", async () => {
    const { cli, login, issuer } = await setUp();
    expect(await runCli(["lock"], cli)).toMatchObject({
      code: 2,
      stderr: expect.stringContaining("toolrack login docs"),
    });
    await login();
    expect((await runCli(["lock"], cli)).code).toBe(0);
    const text = readFileSync(join(cli.cwd, "toolrack.lock"), "utf8");
    expect(Object.keys(JSON.parse(text).servers.docs)).toContain("echo");
    const tokens = [...issuer.access.keys(), ...issuer.refresh.keys()];
    expect(tokens.map((token) => text.includes(token))).toEqual([false, false]);
  });

  it("takes a pasted address with --no-browser, after a wrong one", async () => {
    const { cli } = await setUp();
    const { child, output, finished } = startCli(["-c", "toolrack.json", "login", "docs", "--no-browser"], cli);
    await expect.poll(() => output.stderr).toContain("Paste");
    child.stdin.write(`nonsense\r\n  ${await answerTo(/http\S+/.exec(output.stderr)[0])} \r\n`);
    expect(await finished).toMatchObject({ code: 0, stderr: expect.stringContaining("not this login's answer") });
  });
});

describe("the config", () => {
  it("reads other clients' oauth settings, and warns of those that it does not apply", async () => {
    const oauth = { clientId: "id", clientSecret: "${SECRET}", scope: "a b", callbackPort: 3118, tenantId: "t" };
    const folder = scratch({ "mcp.json": { mcpServers: { docs: { url: "https://example.com/mcp", oauth } } } });
    const config = await loadConfig({ config: join(folder, "mcp.json"), env: { SECRET: "hush-hush" } });
    const settings = { clientId: "id", clientSecret: "hush-hush", scope: "a b", callbackPort: 3118 };
    expect(config.servers.get("docs").oauth).toMatchObject(settings);
    expect(config.secrets).toContain("hush-hush");
    expect(config.warnings).toEqual([expect.stringContaining("tenantId")]);
  });

  it.each(["tokenUrl", "authServerMetadataUrl"])(
    "withholds a server whose %s binds a secret, until it has an issuer",
    async (field) => {
      const pinned = { clientId: "id", clientSecret: "hush-hush", [field]: "https://auth.example.com/x" };
      const server = (oauth) => ({ url: "https://example.com/mcp", oauth });
      const mcpServers = { open: server(pinned), bound: server({ ...pinned, issuer: "https://auth.example.com" }) };
      const { servers } = await loadConfig({ config: join(scratch({ "mcp.json": { mcpServers } }), "mcp.json") });
      expect(servers.get("open").unresolved).toEqual([expect.stringContaining('Add "issuer"')]);
      expect(servers.get("bound").unresolved).toEqual([]);
    },
  );

  it.each([
    [{ grant: "client_credentials" }, '"client_id" and "client_secret"'],
    [{ clientid: "x" }, "client_id"],
    [{ callback_port: "x" }, "callback_port"],
  ])("refuses %j", async (oauth, named) => {
    const config = { servers: { docs: { url: "https://example.com/mcp", oauth } } };
    await expect(loadConfig({ config })).rejects.toThrow(named);
  });
});
