import { once } from "node:events";
import { createServer } from "node:net";
import { join } from "node:path";
import { beforeEach, describe, expect, it, onTestFinished } from "vitest";
import { loadConfig } from "../../src/config/load.ts";
import { logIn, logOut } from "../../src/upstream/oauth/login.ts";
import { startCli } from "../support/cli.ts";
import { authorizationServer, MACHINE, protectedServer } from "../support/oauth.ts";
import { testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";

const METADATA = "/.well-known/oauth-authorization-server";
const browse = async (page) => void (await fetch(page));
const answerTo = async (page) => (await fetch(page, { redirect: "manual" })).headers.get("location");
const asForm = (members) => String(new URLSearchParams(members));
const load = (name: string, content) => loadConfig({ config: join(scratch({ [name]: content }), name) });

beforeEach(() => {
  process.env.TOOLRACK_HOME = scratch();
});

async function takePort() {
  const listener = createServer();
  await once(listener.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void listener.close());
  return { port: listener.address().port, free: () => once(listener.close(), "close") };
}

async function freePort() {
  const { port, free } = await takePort();
  await free();
  return port;
}

async function setUp() {
  const world = await protectedServer();
  const configWith = (oauth) => ({ servers: { docs: { url: world.server.url, oauth } } });
  const login = async (oauth = {}, visit = browse) =>
    logIn(await loadConfig({ config: configWith(oauth) }), "docs", { visit });
  const open = async (oauth = {}) => {
    const { view } = await testRack(configWith(oauth));
    return () => view.call("docs:echo", { text: "hi" }).then(textOf, (error) => error.message);
  };
  return {
    ...world,
    login,
    open,
    async expectLoginAndRenewal(oauth = {}) {
      await login(oauth);
      const echo = await open(oauth);
      expect(await echo()).toBe("hi");
      world.issuer.access.clear();
      expect(await echo()).toBe("hi");
      expect(world.issuer.grants("refresh_token")).toHaveLength(1);
    },
    async loginByCli(oauth, ...flags: string[]) {
      const env = { TOOLRACK_HOME: process.env.TOOLRACK_HOME, BROWSER: "true" };
      const cwd = scratch({ "toolrack.json": configWith(oauth) });
      const cli = startCli(["-c", "toolrack.json", "login", "docs", ...flags], { cwd, env });
      await expect.poll(() => cli.output.stderr).toContain("Paste");
      cli.child.stdin.write(`${await answerTo(/http\S+/.exec(cli.output.stderr)[0])}\n`);
      return cli.finished;
    },
  };
}

it("calls each of two servers with one URL as its own account, before and after the other's logout", async () => {
  const { server, issuer } = await protectedServer();
  const config = { servers: { work: { url: server.url }, home: { url: server.url } } };
  const loaded = await loadConfig({ config });
  for (const name of ["work", "home"]) await logIn(loaded, name, { visit: browse });
  const [workToken] = issuer.access.keys();
  issuer.access.set(workToken, "read write");
  const { view } = await testRack(config);
  const write = (name) => view.call(`${name}:echo`, { text: "write" }).then(textOf, (error) => error.message);
  expect(await write("home")).toContain("more scope");
  expect(await write("work")).toBe("write");
  await logOut(loaded, "home");
  expect([...issuer.access.keys()]).toEqual([workToken]);
  expect(await write("work")).toBe("write");
});

describe("metadata that names another issuer", () => {
  it.each([
    ["/", ""],
    ["", "/"],
  ])("is no other for a final slash: %j in it, and %j from the server", async (inMetadata, fromServer) => {
    const { issuer, trusts, expectLoginAndRenewal } = await setUp();
    issuer.metadata.issuer = issuer.issuer + inMetadata;
    trusts.metadata.authorization_servers = [issuer.issuer + fromServer];
    await expectLoginAndRenewal();
  });

  describe.each([
    ["Atlassian", "/app-id", ""],
    ["Entra", "/common/v2.0", "/{tenantid}/v2.0"],
  ])("as that of %s does", (_, path, namedPath) => {
    it.each(["address", "named"])("is refused until oauth.issuer is the %s one", async (choice) => {
      const { issuer, trusts, login, expectLoginAndRenewal } = await setUp();
      const both = { address: issuer.issuer + path, named: issuer.issuer + namedPath };
      trusts.metadata.authorization_servers = [both.address];
      issuer.metadata.issuer = both.named;
      await expect(login()).rejects.toThrow(`if you trust ${both.address}, set "oauth.issuer" to that address`);
      expect(issuer.at("/register")).toEqual([]);
      await expectLoginAndRenewal({ issuer: both[choice] });
    });
  });

  it("gets no secret by claiming the name in oauth.issuer, whose own metadata is used", async () => {
    const { issuer, trusts, login } = await setUp();
    const claimant = await authorizationServer();
    claimant.metadata.issuer = issuer.issuer;
    trusts.metadata.authorization_servers = [claimant.issuer];
    await login({ grant: "client_credentials", issuer: issuer.issuer, ...MACHINE });
    expect(claimant.requests).toEqual([{ path: METADATA }]);
    expect(issuer.grants("client_credentials")).toHaveLength(1);
  });

  it("lets oauth.issuer choose among those that the server lists, and no other", async () => {
    const { issuer, trusts, login, expectLoginAndRenewal } = await setUp();
    const first = await authorizationServer();
    await expect(login({ issuer: first.issuer })).rejects.toThrow('change "oauth.issuer"');
    trusts.metadata.authorization_servers = [first.issuer, issuer.issuer];
    await expectLoginAndRenewal({ issuer: issuer.issuer });
  });
});

describe("the redirect address", () => {
  const json = (wrapper, fields) => (url, port) => ["c.json", { [wrapper]: { docs: { url, ...fields(port) } } }];
  const toml = (text) => (url, port) => ["c.toml", text(`[mcp_servers.docs]\nurl = "${url}"`, port)];
  const withUri = (port) => ({ oauth: { redirectUri: `http://localhost:${port}/oauth/callback` } });
  it.each([
    ["Claude", "http://localhost:PORT/callback", json("mcpServers", (callbackPort) => ({ oauth: { callbackPort } }))],
    ["Gemini", "http://localhost:PORT/oauth/callback", json("mcpServers", withUri)],
    [
      "opencode",
      "http://127.0.0.1:PORT/mcp/oauth/callback",
      json("mcp", (callbackPort) => ({ type: "remote", oauth: { callbackPort } })),
    ],
    ["opencode", "http://localhost:PORT/oauth/callback", json("mcp", (port) => ({ type: "remote", ...withUri(port) }))],
    [
      "Codex",
      "http://127.0.0.1:PORT/back",
      toml((server, port) => `${server}\noauth = { callback_url = "http://127.0.0.1/back", callback_port = ${port} }`),
    ],
    [
      "Codex",
      "http://127.0.0.1:PORT/callback",
      toml((server, port) => `mcp_oauth_callback_port = ${port}\n${server}\noauth = { client_id = "id" }`),
    ],
    ["Toolrack", "http://127.0.0.1:PORT/callback", json("servers", (callback_port) => ({ oauth: { callback_port } }))],
    [
      "Toolrack",
      "http://localhost:PORT",
      json("servers", (port) => ({ oauth: { redirect_uri: `http://localhost:${port}` } })),
    ],
  ])("in a file of %s is %s", async (_, expected, fileWith) => {
    const [{ server, issuer }, port] = [await protectedServer(), await freePort()];
    const config = await load(...fileWith(server.url, port));
    expect(config.warnings).toEqual([]);
    await logIn(config, "docs", { visit: browse });
    const sent = { redirect_uri: expected.replace("PORT", port) };
    expect([...issuer.at("/authorize"), ...issuer.at("/token")]).toMatchObject([sent, sent]);
  });

  it("is pasted back when it is on another host", async () => {
    const { issuer, loginByCli } = await setUp();
    const redirect_uri = "https://login.example.com/back";
    expect(await loginByCli({ redirect_uri })).toMatchObject({
      code: 0,
      stderr: expect.stringContaining("login.example.com that"),
    });
    expect(issuer.at("/token")).toMatchObject([{ redirect_uri }]);
  });

  it("is named when its port is taken", async () => {
    const [{ login }, { port }] = [await setUp(), await takePort()];
    await expect(login({ redirect_uri: `http://localhost:${port}/` })).rejects.toThrow('port of "oauth.redirect_uri"');
  });

  it.each(["http://example.com/back", "http://localhost.example.com/", "http://localhost:99999/", "app://back"])(
    "cannot be %s, which in another client's file is only a warning",
    async (address) => {
      const url = "https://example.com/mcp";
      const own = load("c.json", { servers: { docs: { url, oauth: { redirect_uri: address } } }, rules: [] });
      await expect(own).rejects.toThrow(/redirect_uri: (must be an http|has a host)/);
      const { warnings } = await load("c.json", { mcpServers: { docs: { url, oauth: { redirectUri: address } } } });
      expect(warnings).toEqual([expect.stringContaining("redirectUri")]);
    },
  );
});

it.each([{ oauthScopes: ["read", "write"] }, { oauth: { oauthScopes: ["read", "write"] } }])(
  "asks for the scopes in Kiro's %j",
  async (fields) => {
    const { server, issuer } = await protectedServer();
    await logIn(await load("c.json", { mcpServers: { docs: { url: server.url, ...fields } } }), "docs", {
      visit: browse,
    });
    expect(issuer.at("/authorize")).toMatchObject([{ scope: "read write" }]);
  },
);

describe("an issuer that gives a refresh token only for access_type=offline", () => {
  async function likeGoogle() {
    const world = await setUp();
    const { issuer } = world;
    issuer.rewrite["/token"] = (answer) =>
      issuer.at("/authorize").at(-1).access_type !== "offline" && { ...answer, refresh_token: undefined };
    return world;
  }

  it("makes login say that the login cannot be renewed, until authorization_params asks for one", async () => {
    const { loginByCli, issuer } = await likeGoogle();
    const short = await loginByCli({}, "--no-browser");
    expect(short).toMatchObject({ code: 0, stderr: expect.stringMatching(/cannot be renewed.*in about \d+ min/) });
    const authorization_params = { access_type: "offline", login_hint: "a&state=b", max_age: 0 };
    const lasting = await loginByCli({ authorization_params }, "--no-browser");
    expect(lasting).toMatchObject({ code: 0, stderr: expect.not.stringContaining("warning") });
    expect(issuer.at("/authorize")[1]).toMatchObject({ ...authorization_params, max_age: "0" });
  });

  it("is asked for one with no setting when the login page is Google's", async () => {
    const { login, issuer } = await likeGoogle();
    issuer.loginPage = "https://accounts.google.com/o/oauth2/v2/auth";
    const loggedIn = await login({}, (page) => browse(`${issuer.issuer}/authorize${page.search}`));
    expect(loggedIn.unrenewable).toBeUndefined();
    expect(issuer.at("/authorize")).toMatchObject([{ access_type: "offline", prompt: "consent" }]);
  });
});

it.each(
  "state State code_challenge code_challenge_method redirect_uri client_id scope resource response_type response_mode request request_uri".split(
    " ",
  ),
)("refuses %s in authorization_params", async (name) => {
  const docs = { url: "https://example.com/mcp", oauth: { authorization_params: { [name]: "x" } } };
  await expect(loadConfig({ config: { servers: { docs } } })).rejects.toThrow(new RegExp(`${name}.*Toolrack's to set`));
});

describe("an error that comes with 200", () => {
  it.each([
    [{ error: "bad_refresh_token", error_description: "It has expired." }],
    [asForm({ error: "bad_refresh_token" })],
    [{ ok: false, error: "invalid_refresh_token" }],
    [{ error: "invalid_grant", error_description: null, access_token: null }],
    [{ error: { code: "interaction_required", message: "Sign in again." } }],
  ])("ends the login at the first refresh that gets %j", async (refusal) => {
    const { login, open, issuer } = await setUp();
    await login();
    const echo = await open();
    issuer.access.clear();
    issuer.rewrite["/token"] = () => refusal;
    for (const _ of [1, 2]) expect(await echo()).toContain("run `toolrack login docs`");
    expect(issuer.grants("refresh_token")).toHaveLength(1);
  });

  it("keeps the login when it is a passing one", async () => {
    const { login, open, issuer } = await setUp();
    await login();
    const echo = await open();
    const [refreshToken] = issuer.refresh.keys();
    issuer.access.clear();
    issuer.rewrite["/token"] = () => ({ error: "ratelimited" });
    expect(await echo()).toContain("ratelimited");
    issuer.refresh.set(refreshToken, "read");
    issuer.rewrite = {};
    expect(await echo()).toBe("hi");
  });

  it.each([
    ["/token", { error: "bad_verification_code", error_description: "Too old." }, "bad_verification_code: Too old."],
    ["/register", { error: "invalid_redirect_uri" }, 'set "oauth.redirect_uri"'],
    ["/token", { token: "under-another-name" }, /\/token has no access_token$/],
  ])("is the cause of a failed login when %s answers %j", async (path, answer, cause) => {
    const { login, issuer } = await setUp();
    issuer.rewrite[path] = () => answer;
    await expect(login()).rejects.toThrow(cause);
  });
});

describe("an answer from another language's serialiser", () => {
  it.each([
    ["/token", { id_token: null, scope: null, expires_in: null, token_type: null, error: null }],
    ["/token", { expires_in: "3600", scope: ["read"] }],
    ["/token", { expires_in: -1 }],
    ["/token", { expires_in: "never" }],
    ["/register", { client_secret: null, client_uri: "", contacts: null, redirect_uris: null, scope: ["read"] }],
    ["/register", { client_id: 42, client_id_issued_at: "1700000000", client_secret_expires_at: "0" }],
    [METADATA, { scopes_supported: null, revocation_endpoint: "", service_documentation: "/docs" }],
    [
      METADATA,
      {
        response_types_supported: [],
        code_challenge_methods_supported: "S256",
        client_id_metadata_document_supported: "false",
      },
    ],
  ])("works when %s has %j", async (path, members) => {
    const { issuer, expectLoginAndRenewal } = await setUp();
    issuer.rewrite[path] = (answer) => ({ ...answer, ...members });
    await expectLoginAndRenewal();
  });

  it("works when the server's own metadata has nulls, and one issuer in place of a list", async () => {
    const { issuer, trusts, expectLoginAndRenewal } = await setUp();
    trusts.metadata = { authorization_servers: issuer.issuer, scopes_supported: null, resource_name: null };
    await expectLoginAndRenewal();
  });

  it("works when tokens come as a form", async () => {
    const { issuer, expectLoginAndRenewal } = await setUp();
    issuer.rewrite["/token"] = asForm;
    await expectLoginAndRenewal();
  });

  it.each([null, ""])("logs in with a refresh token of %j, and keeps an earlier one at a refresh", async (none) => {
    const { issuer, login, open } = await setUp();
    const withoutRefresh = (answer) => ({ ...answer, refresh_token: none });
    issuer.rewrite["/token"] = withoutRefresh;
    expect(await login()).toHaveProperty("unrenewable");
    expect(await (await open())()).toBe("hi");

    issuer.rewrite = {};
    await login();
    const refreshToken = [...issuer.refresh.keys()].at(-1);
    issuer.rewrite["/token"] = withoutRefresh;
    const echo = await open();
    for (const _ of [1, 2]) {
      issuer.access.clear();
      issuer.refresh.set(refreshToken, "read");
      expect(await echo()).toBe("hi");
    }
  });
});

describe("the resource parameter", () => {
  const resourcesAt = (issuer) => [...issuer.at("/authorize"), ...issuer.at("/token")].map(({ resource }) => resource);

  it("is named when the issuer refuses it, and is left out of every request with false", async () => {
    const { issuer, login, expectLoginAndRenewal } = await setUp();
    const refusal = { error: "invalid_request", error_description: `AADSTS901002: ${"no ".repeat(200)}` };
    issuer.rewrite["/token"] = (_, { resource }) => resource && refusal;
    await expect(login()).rejects.toThrow('set "oauth.resource" to false');
    issuer.requests.length = 0;
    await expectLoginAndRenewal({ resource: false });
    await login({ resource: false, grant: "client_credentials", ...MACHINE });
    expect(resourcesAt(issuer)).toEqual(Array(4).fill(undefined));
  });

  it("is another than the server's address only when the config says so", async () => {
    const { issuer, trusts, login, expectLoginAndRenewal } = await setUp();
    const resource = "api://the-app";
    trusts.metadata.resource = resource;
    for (const oauth of [{}, { resource: false }])
      await expect(login(oauth)).rejects.toThrow('set "oauth.resource" to it');
    await expectLoginAndRenewal({ resource });
    expect(resourcesAt(issuer)).toEqual(Array(3).fill(resource));
  });

  it("is Codex's oauth_resource", async () => {
    const { server, issuer } = await protectedServer();
    const config = await load(
      "c.toml",
      `[mcp_servers.docs]\nurl = "${server.url}"\noauth_resource = "https://example.com"`,
    );
    await logIn(config, "docs", { visit: browse });
    expect(resourcesAt(issuer)).toEqual(Array(2).fill("https://example.com"));
  });
});

describe("an issuer that does not declare PKCE", () => {
  it.each([[undefined], [null], [[]]])(
    "is refused for %j until assume_pkce, and is then still sent a challenge",
    async (none) => {
      const { issuer, login, expectLoginAndRenewal } = await setUp();
      issuer.metadata.code_challenge_methods_supported = none;
      await expect(login()).rejects.toThrow(/does not declare PKCE.*"oauth.assume_pkce"/);
      expect(issuer.requests).toEqual([{ path: METADATA }]);
      await expectLoginAndRenewal({ assume_pkce: true });
      expect(issuer.at("/authorize")).toMatchObject([{ code_challenge_method: "S256" }]);
    },
  );

  it("is refused even then if it declares only the plain method", async () => {
    const { issuer, login } = await setUp();
    issuer.metadata.code_challenge_methods_supported = ["plain"];
    await expect(login({ assume_pkce: true })).rejects.toThrow("S256");
  });

  it("needs no setting for client credentials, which have no code", async () => {
    const { issuer, open } = await setUp();
    issuer.metadata.code_challenge_methods_supported = undefined;
    expect(await (await open({ grant: "client_credentials", ...MACHINE }))()).toBe("hi");
  });
});
