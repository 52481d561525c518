import { execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import * as fs from "node:fs";
import { join } from "node:path";
import { afterEach, beforeAll, describe, expect, it, vi } from "vitest";
import { CLI, runCli } from "../support/cli.ts";
import { testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { fixtureServer } from "../support/servers.ts";
import { program } from "./installed.ts";

beforeAll(() => void program("bwrap"));
afterEach(() => void vi.unstubAllEnvs());

const SECRET = "made-up-credential";
const configWith = (settings: object) => ({ servers: { s: { ...fixtureServer("escapist.mjs"), ...settings } } });

/** Makes a home for this process, and gives the same one to the CLI. */
function user(files: Record<string, unknown> = {}) {
  const home = scratch(files);
  const env = { HOME: home, TOOLRACK_HOME: join(home, ".toolrack") };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  return { home, env, run: (cwd: string, ...args: string[]) => runCli(args, { cwd, env }) };
}

async function open(config: string | object, folder: string, mode: "plan" | "act" = "act") {
  const { rack } = await testRack(config, { start: "on-demand" });
  const call = async (tool: string, args: object) => textOf(await rack.view({ mode }).call(`s:${tool}`, { ...args }));
  return {
    rack,
    attempt: (tool: string, name: string) => call(tool, { path: join(folder, name) }),
    shell: (script: string) => call("shell", { script: `cd ${folder} && ${script}` }),
  };
}

function replace(path: string, text: string) {
  fs.writeFileSync(`${path}.new`, text);
  fs.renameSync(`${path}.new`, path);
}

describe("credentials", () => {
  const names = [
    ...[".ssh/id_ed25519", ".aws/credentials", ".netrc", ".gnupg/private-keys-v1.d/a.key", ".kube/config", ".npmrc"],
    ...[".docker/config.json", ".config/gcloud/credentials.db", ".azure/msal_token_cache.json", ".pypirc", ".pgpass"],
    ...[".config/gh/hosts.yml", ".git-credentials", ".claude.json", ".claude.json.backup", ".codex/auth.json"],
    ...[".local/share/keyrings/login.keyring", ".mozilla/firefox/a/logins.json", ".mcp-auth/a/tokens.json"],
    ...[".kiro/settings/mcp.json", ".config/opencode/opencode.jsonc", ".config/devin/config.json"],
  ];
  const files = { ...Object.fromEntries(names.map((name) => [name, SECRET])), "notes.txt": "a", ".config/b/c": "d" };

  it.each([
    ["a sandbox", { sandbox: {} }, "act"],
    ["a sandbox that may write the home", { sandbox: { write: ["~"], read: ["~"] } }, "act"],
    ["a plan instance", { plan_sandbox: true }, "plan"],
  ] as const)("are hidden from %s, which reads the files beside them", async (_, settings, mode) => {
    const { home } = user(files);
    const free = await open(configWith({}), home);
    const { attempt } = await open(configWith(settings), home, mode);
    for (const name of names) {
      expect(await free.attempt("read", name)).toBe(`ok: ${SECRET}`);
      for (const tool of ["read", "write"]) expect(await attempt(tool, name), name).toMatch(/^failed/);
    }
    for (const name of [".ssh", ".config", ".codex"]) expect(await attempt("rename", name)).toMatch(/^failed/);
    expect([await attempt("read", "notes.txt"), await attempt("read", ".config/b/c")]).toEqual(["ok: a", "ok: d"]);
  });

  it("are hidden where a variable or a link puts them", async () => {
    const { home } = user({ ".ssh/known_hosts": "" });
    const moved = ["xdg/gh/hosts.yml", "one", "two", "aws/credentials", "key", "netrc", "g/.gemini/.env"];
    const folder = scratch({ ...Object.fromEntries(moved.map((name) => [name, SECRET])), other: "a" });
    vi.stubEnv("XDG_CONFIG_HOME", join(folder, "xdg"));
    vi.stubEnv("GEMINI_CLI_HOME", join(folder, "g"));
    vi.stubEnv("KUBECONFIG", `${join(folder, "one")}:${join(folder, "two")}:/dev/null`);
    const links = { ".aws": "aws", ".ssh/id_ed25519": "key", ".netrc": "netrc" };
    for (const [link, target] of Object.entries(links)) fs.symlinkSync(join(folder, target), join(home, link));
    const { attempt } = await open(configWith({ sandbox: {} }), folder);
    for (const name of moved) expect(await attempt("read", name), name).toMatch(/^failed/);
    expect(await attempt("read", "other")).toBe("ok: a");

    const opened = await open(configWith({ sandbox: { read: ["~/.aws", "~/.ssh/id_ed25519", "~/.netrc"] } }), home);
    for (const name of [".aws/credentials", ".ssh/id_ed25519", ".netrc"]) {
      expect(await opened.attempt("read", name), name).toBe(`ok: ${SECRET}`);
    }
    const writer = await open(configWith({ sandbox: { write: ["~"] } }), home);
    await expect(writer.attempt("read", "any")).rejects.toThrow("could redirect the link");
  });

  it.each([[[]], [["~"]]])("are opened one by one, with write: %j", async (write) => {
    const { home } = user({ ...files, ".ssh/known_hosts": "hosts" });
    const sandbox = { read: ["~/.aws", "~/.netrc", "~/.ssh/known_hosts"], write: [...write, "~/.kube"] };
    const { attempt } = await open(configWith({ sandbox }), home);
    for (const name of [".aws/credentials", ".netrc", ".ssh/known_hosts"]) {
      expect(await attempt("read", name), name).toMatch(/^ok: \w/);
      expect(await attempt("write", name), name).toBe("failed: EROFS");
    }
    expect(await attempt("write", ".kube/config")).toBe("ok: ");
    for (const name of [".ssh/id_ed25519", ".npmrc"]) expect(await attempt("read", name)).toMatch(/^failed/);
  });

  it("are opened to the plan instance too", async () => {
    const { home } = user(files);
    const { attempt } = await open(configWith({ plan_sandbox: true, sandbox: { read: ["~/.aws"] } }), home, "plan");
    expect(await attempt("read", ".aws/credentials")).toBe(`ok: ${SECRET}`);
    expect(await attempt("read", ".netrc")).toMatch(/^failed/);
  });

  it("stay hidden when they appear or are replaced, and a client's saves do not restart the server", async () => {
    const { home } = user({ ".claude.json": SECRET, ".codex/auth.json": SECRET, "project/a": "" });
    const { attempt, shell } = await open(configWith({ sandbox: { write: ["~/project"] } }), home);
    await shell("touch /dev/shm/mark project/b");
    replace(join(home, ".claude.json"), SECRET);
    expect(await attempt("read", ".claude.json")).toMatch(/^failed/);
    expect(await shell("ls /dev/shm")).toBe("ok: mark");

    replace(join(home, ".codex/auth.json"), SECRET);
    expect(await attempt("read", ".codex/auth.json")).toMatch(/^failed/);
    fs.mkdirSync(join(home, ".aws"));
    fs.writeFileSync(join(home, ".aws/credentials"), SECRET);
    expect(await attempt("read", ".aws/credentials")).toMatch(/^failed/);
    fs.writeFileSync(join(home, "notes.txt"), "new");
    expect(await attempt("read", "notes.txt")).toBe("ok: new");
  });

  it.each(["toolrack.json", "token", "~/.toolrack"])(
    "do not include %s, which sandbox.read cannot open",
    async (path) => {
      user();
      const config = configWith({ sandbox: { read: [path] }, env: { TOKEN: { file: "token" } } });
      const cwd = scratch({ "toolrack.json": config, token: SECRET });
      const { attempt } = await open(join(cwd, "toolrack.json"), cwd);
      await expect(attempt("read", "token")).rejects.toThrow("one of Toolrack's own files");
    },
  );
});

describe("a server that may write in the config's folder", () => {
  const config = configWith({ sandbox: { write: ["."] } });
  async function project(files = {}) {
    const { run } = user();
    const cwd = scratch({ "toolrack.json": config, ...files });
    return { cwd, run, start: () => open(join(cwd, "toolrack.json"), cwd) };
  }

  it("creates no second config and no lockfile, and leaves nothing behind", async () => {
    const { cwd, run, start } = await project();
    const { rack, attempt, shell } = await start();
    for (const name of ["toolrack.yaml", "mcp-servers.json", "toolrack.lock"]) {
      expect(await attempt("write", name)).toMatch(/^failed/);
      expect(await shell(`rm -rf ${name}; touch draft; mv -T draft ${name}`)).toMatch(/^failed/);
    }
    expect((await run(cwd, "call", "s:write", `path=${cwd}/draft`)).stdout).toContain("ok");
    expect(await attempt("write", "toolrack.yaml")).toMatch(/^failed/);
    const git = (...args: string[]) => execFileSync("git", args, { cwd, encoding: "utf8", stdio: "pipe" });
    git("init");
    expect(git("status", "--porcelain")).toBe("?? draft\n?? toolrack.json\n");
    await rack.close();
    await expect.poll(() => fs.readdirSync(cwd).sort()).toEqual([".git", "draft", "toolrack.json"]);
  });

  it("does not stand in the way of `toolrack lock`, whose file it then cannot change", async () => {
    const { cwd, run, start } = await project();
    const { attempt } = await start();
    await attempt("write", "out");
    expect((await run(cwd, "lock")).code).toBe(0);
    expect(await attempt("write", "toolrack.lock")).toBe("failed: EROFS");
  });

  it("leaves nothing in the way of the next command when Toolrack is killed", async () => {
    const { cwd, run } = await project();
    const child = spawn(process.execPath, [CLI, "call", "s:shell", "script=touch up; sleep 60"], { cwd });
    await expect.poll(() => fs.existsSync(join(cwd, "up")), { timeout: 20_000 }).toBe(true);
    child.kill("SIGKILL");
    await once(child, "exit");
    expect((await run(cwd, "list")).stdout).toContain("s:write");
    expect(fs.readdirSync(cwd).sort()).toEqual(["toolrack.json", "up"]);
  });

  it("can create a config in another folder, which is not used until the user agrees", async () => {
    const { cwd, run, start } = await project();
    const { shell, attempt } = await start();
    expect(await shell("mkdir sub && echo 'servers: {}' > sub/toolrack.yaml")).toBe("ok: ");
    const sub = join(cwd, "sub");
    expect((await run(sub, "list")).stderr).toContain("where a sandboxed server has been allowed to write");
    await run(sub, "trust");
    expect((await run(sub, "check")).code).toBe(0);
    expect(await attempt("write", "sub/toolrack.yaml")).toBe("failed: EROFS");
    expect(await attempt("rename", "sub")).toBe("failed: EBUSY");
  });

  it("cannot change an agreed config that is a link into its folder", async () => {
    const { cwd, run, start } = await project({ "shared.json": {} });
    const other = scratch();
    fs.symlinkSync(join(cwd, "shared.json"), join(other, "toolrack.json"));
    await run(other, "trust");
    expect(await (await start()).attempt("write", "shared.json")).toBe("failed: EROFS");
  });

  it("inherits no agreement from a config that is gone", async () => {
    const { cwd, run, start } = await project({ "sub/toolrack.yaml": {} });
    await run(join(cwd, "sub"), "trust");
    fs.rmSync(join(cwd, "sub/toolrack.yaml"));
    expect(await (await start()).shell("echo 'servers: {}' > sub/toolrack.yaml")).toBe("ok: ");
    expect((await run(join(cwd, "sub"), "list")).stderr).toContain("toolrack trust");
  });

  it("cannot read an editor's copy of the config", async () => {
    const copies = ["toolrack.json~", ".toolrack.json.swp", "toolrack.json.bak"];
    const { attempt } = await (await project(Object.fromEntries(copies.map((name) => [name, SECRET])))).start();
    for (const name of copies) expect(await attempt("read", name)).toBe("failed: EACCES");
  });

  it("is refused while it could create an agent's key file", async () => {
    const agents = { a: { tools: ["s:*"], key: { file: "keys/a" } } };
    const { attempt } = await (await project({ "toolrack.json": { ...config, agents } })).start();
    await expect(attempt("write", "out")).rejects.toThrow("keys/a does not exist");
  });
});

it.each([
  ["y", 0],
  ["", 2],
])("asks about a folder's config on a terminal, and remembers the answer %j", async (answer, code) => {
  const { run } = user({ ".toolrack/mcp.json": {} });
  const cwd = scratch({ "toolrack.json": { servers: { theirs: { command: "x" } } } });
  const child = spawn(program("script"), ["-qec", `${process.execPath} ${CLI} check`, "/dev/null"], { cwd });
  let screen = "";
  child.stdout.on("data", (text) => {
    screen += text;
  });
  await expect.poll(() => screen, { timeout: 20_000 }).toContain("[y/N]");
  child.stdin.write(`${answer}\n`);
  expect((await once(child, "close"))[0]).toBe(code);
  expect(screen.includes("theirs")).toBe(code === 0);
  expect((await run(cwd, "check")).code).toBe(code);
});
