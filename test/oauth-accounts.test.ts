import { cpSync, readdirSync, readFileSync, renameSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { beforeEach, describe, expect, it, onTestFinished } from "vitest";
import { loadConfig } from "../src/config/load.ts";
import { storeVault } from "../src/gateway/shared-secrets.ts";
import { openStore } from "../src/store/store.ts";
import { Account } from "../src/upstream/oauth/account.ts";
import { logIn, logOut } from "../src/upstream/oauth/login.ts";
import { copyOfProject, docsBehindProxy } from "./release/project.ts";
import { runCli } from "./support/cli.ts";
import { logInByCli, protectedServer } from "./support/oauth.ts";
import { testRack } from "./support/rack.ts";
import { scratch } from "./support/scratch.ts";

const NEEDS_LOGIN = expect.stringContaining("run `toolrack login");
const visit = async (page) => void (await fetch(page));

beforeEach(() => {
  process.env.TOOLRACK_HOME = scratch();
});

/** An account is known by the access token that its login got. */
async function service() {
  const { server, issuer } = await protectedServer();
  const configOf = (names = ["docs"], more = {}) => ({
    servers: Object.fromEntries(names.map((name) => [name, { url: server.url }])),
    ...more,
  });
  const newestAccount = () => `Bearer ${[...issuer.access.keys()].at(-1)}`;
  const lastCaller = () => server.of("tools/call").at(-1).headers.authorization;
  return {
    configOf,
    newestAccount,
    lastCaller,
    project: (...shape) => join(scratch({ "app/toolrack.json": configOf(...shape) }), "app", "toolrack.json"),
    async login(config: string, name = "docs", vault?) {
      await logIn(await loadConfig({ config }), name, { visit, vault });
      return newestAccount();
    },
    /** The account that a call acts as, or why there is none. */
    async actsAs(config: string | object) {
      const { rack, view } = await testRack(config);
      return view
        .call("docs:echo", {})
        .then(lastCaller, ({ message }) => message)
        .finally(() => rack.close());
    },
  };
}

it("gives two servers with one URL a login each, and a logout ends only its own", async () => {
  const { configOf, newestAccount, lastCaller } = await service();
  const cwd = scratch({ "toolrack.json": configOf(["work", "home"]) });
  const actsAs = async (name: string) => {
    const { code, stderr } = await runCli(["call", `${name}:echo`], { cwd });
    return code === 0 ? lastCaller() : stderr;
  };
  const work = await logInByCli("work", { cwd }).then(newestAccount);
  expect(await actsAs("home")).toEqual(NEEDS_LOGIN);
  const home = await logInByCli("home", { cwd }).then(newestAccount);
  expect([await actsAs("work"), await actsAs("home")]).toEqual([work, home]);
  await runCli(["logout", "home"], { cwd });
  expect([await actsAs("work"), await actsAs("home")]).toEqual([work, NEEDS_LOGIN]);
});

describe("two configs that share a home", () => {
  it("have a login each for a server of the same name", async () => {
    const { project, login, actsAs } = await service();
    const [one, other] = [project(), project()];
    const first = await login(one);
    expect(await actsAs(other)).toEqual(NEEDS_LOGIN);
    const second = await login(other);
    expect([await actsAs(one), await actsAs(other)]).toEqual([first, second]);
    await logOut(await loadConfig({ config: other }), "docs");
    expect([await actsAs(one), await actsAs(other)]).toEqual([first, NEEDS_LOGIN]);
  });

  it("leave a login with a folder that is moved and edited, and give none to a copy or a successor", async () => {
    const { project, login, actsAs, configOf } = await service();
    const config = project();
    const account = await login(config);
    const [folder, moved, copy] = ["app", "moved", "copy"].map((name) => join(config, "../..", name));
    cpSync(folder, copy, { recursive: true, preserveTimestamps: true });
    expect(await actsAs(join(copy, "toolrack.json"))).toEqual(NEEDS_LOGIN);
    renameSync(folder, moved);
    writeFileSync(join(moved, "toolrack.json"), JSON.stringify(configOf(["docs"], { max_output_chars: 999 })));
    expect(await actsAs(join(moved, "toolrack.json"))).toBe(account);
    rmSync(moved, { recursive: true });
    expect(await actsAs(project())).toEqual(NEEDS_LOGIN);
  });

  it.skipIf(process.platform === "win32")("keep a login when a deploy points a link at a new folder", async () => {
    const { project, login, actsAs } = await service();
    const link = join(scratch(), "current");
    symlinkSync(join(project(), ".."), link);
    const account = await login(join(link, "toolrack.json"));
    rmSync(link);
    symlinkSync(join(project(), ".."), link);
    expect(await actsAs(join(link, "toolrack.json"))).toBe(account);
  });

  it("lend a login to a config object only while one can be meant, or by their name", async () => {
    const { project, login, actsAs, configOf } = await service();
    const named = { gateway: { name: "shop" } };
    const first = await login(project());
    expect([await actsAs(configOf()), await actsAs(configOf(["docs"], named))]).toEqual([first, NEEDS_LOGIN]);
    const second = await login(project(["docs"], named));
    expect([await actsAs(configOf()), await actsAs(configOf(["docs"], named))]).toEqual([NEEDS_LOGIN, second]);
    expect(await actsAs(project(["docs"], named))).toBe(second);
  });
});

it("shares a login in a database between copies of a config, and not with a config of another name", async () => {
  const { project, login } = await service();
  const store = await openStore({ memory: true });
  onTestFinished(() => store.close());
  const vault = storeVault(store.secrets);
  const logout = async (config: string) => (await logOut(await loadConfig({ config }), "docs", vault)).outcome;
  await login(project(), "docs", vault);
  expect(await logout(project(["docs"], { gateway: { name: "shop" } }))).toBe("none");
  expect(await logout(project())).toBe("revoked");
});

it("keeps a login in a database from another project, and with a replica that is edited", async () => {
  const { project, login, configOf } = await service();
  const store = await openStore({ memory: true });
  onTestFinished(() => store.close());
  const vault = storeVault(store.secrets);
  const hasLogin = async (path: string) => {
    const config = await loadConfig({ config: path });
    const loginConfig = () => ({ ...config, remoteServers: [server] });
    const server = config.servers.get("docs");
    return (await new Account(server, { vault, loginConfig }).read()).grant?.tokens !== undefined;
  };
  await login(project(), "docs", vault);
  expect(await hasLogin(project(["docs"], { agents: { other: { tools: [] } } }))).toBe(false);

  const [replica, edit] = [project(), { max_output_chars: 5000 }];
  expect(await hasLogin(replica)).toBe(true);
  writeFileSync(replica, JSON.stringify(configOf(["docs"], edit)));
  expect(await hasLogin(replica)).toBe(true);
  const successor = scratch({ "toolrack.json": readFileSync(replica, "utf8") });
  expect(await hasLogin(join(successor, "toolrack.json"))).toBe(true);
});

describe("a login that release 0.1.0 stored", () => {
  async function stored(files: Record<string, string[]>) {
    const [cwd, { env }] = [copyOfProject(), await docsBehindProxy()];
    for (const [file, names] of Object.entries(files)) {
      const servers = Object.fromEntries(names.map((name) => [name, { url: "http://docs.test/mcp" }]));
      writeFileSync(join(cwd, file), JSON.stringify({ servers }));
    }
    rmSync(join(cwd, "toolrack.lock"));
    const cli = (file: string, ...words: string[]) => runCli(["-c", file, ...words], { cwd, env });
    return { cwd, cli, call: (file: string, name: string) => cli(file, "call", `${name}:whoami`) };
  }

  it("goes to the first config that uses it, and to no second", async () => {
    const { call } = await stored({ "a.json": ["docs"], "b.json": ["docs"] });
    expect((await call("a.json", "docs")).code).toBe(0);
    expect((await call("b.json", "docs")).stderr).toEqual(NEEDS_LOGIN);
    expect((await call("a.json", "docs")).code).toBe(0);
  });

  it("goes to neither of two servers with its URL, even when one is used alone or is later removed", async () => {
    const { cwd, cli, call } = await stored({ "a.json": ["work", "home"] });
    expect((await cli("a.json", "lock", "--server", "work")).stderr).toEqual(NEEDS_LOGIN);
    writeFileSync(join(cwd, "a.json"), JSON.stringify({ servers: { home: { url: "http://docs.test/mcp" } } }));
    rmSync(join(cwd, "toolrack.lock"));
    expect((await call("a.json", "home")).stderr).toEqual(NEEDS_LOGIN);
    const folder = join(cwd, ".toolrack", "oauth");
    expect(readFileSync(join(folder, readdirSync(folder)[0]), "utf8")).not.toContain("refresh-1");
  });
});
