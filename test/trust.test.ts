import { existsSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, describe, expect, it, vi } from "vitest";
import { openRack } from "../src/index.ts";
import { runCli } from "./support/cli.ts";
import { scratch } from "./support/scratch.ts";

afterEach(() => {
  vi.unstubAllEnvs();
  vi.restoreAllMocks();
});

/** A user, and a clone whose config has a command that leaves a trace. */
function clone(homeFiles: Record<string, unknown> = { ".toolrack/mcp.json": {} }) {
  const home = scratch(homeFiles);
  const trace = join(home, "ran");
  const servers = { s: { command: process.execPath, args: ["-e", "fs.writeFileSync(process.argv[1], '')", trace] } };
  const cwd = scratch({ "toolrack.yaml": { servers } });
  const env = { HOME: home, USERPROFILE: home, TOOLRACK_HOME: join(home, ".toolrack") };
  const runIn = (folder: string, ...args: string[]) => runCli(args, { cwd: folder, env });
  return { cwd, env, runIn, run: (...args: string[]) => runIn(cwd, ...args), hasRun: () => existsSync(trace) };
}

describe("a folder's config", () => {
  it.each(["list", "serve --port 0", "serve --stdio", "lock", "add other -- x"])(
    "does not displace the user's own in `%s`",
    async (command) => {
      const { cwd, run, hasRun } = clone();
      const before = readFileSync(join(cwd, "toolrack.yaml"), "utf8");
      const { code, stderr } = await run(...command.split(" "));
      expect(stderr).toContain(`toolrack trust ${join(cwd, "toolrack.yaml")}`);
      expect([code, hasRun(), readFileSync(join(cwd, "toolrack.yaml"), "utf8")]).toEqual([2, false, before]);
    },
  );

  it("does not displace rune's file, or the user's own in the library", async () => {
    const { cwd, env, hasRun } = clone({ ".rune/mcp.json": {} });
    for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
    vi.spyOn(process, "cwd").mockReturnValue(cwd);
    await expect(openRack()).rejects.toMatchObject({ code: "config_untrusted" });
    expect(hasRun()).toBe(false);
  });

  it("is used once agreed to, through edits, until that is taken back", async () => {
    const { cwd, run, hasRun } = clone();
    await run("trust");
    await run("list");
    expect(hasRun()).toBe(true);
    writeFileSync(join(cwd, "toolrack.yaml"), "servers: {}");
    expect((await run("check")).code).toBe(0);
    await run("trust", "--revoke");
    expect((await run("check")).code).toBe(2);
  });

  it("is used when named, which agrees to nothing", async () => {
    const { run, hasRun } = clone();
    await run("list", "--config", "toolrack.yaml");
    expect(hasRun()).toBe(true);
    await run("--config", "toolrack.yaml", "add", "other", "--", "x");
    expect((await run("check")).code).toBe(2);
  });

  it("needs no agreement from a user with no config of their own", async () => {
    const { run, hasRun } = clone({});
    await run("list");
    expect(hasRun()).toBe(true);
  });

  it.each(["add s -- x", "import other.json"])("counts as agreed when `%s` made it", async (command) => {
    const { runIn } = clone();
    const folder = scratch({ "other.json": { mcpServers: { s: { command: "x" } } } });
    await runIn(folder, "--config", "toolrack.yaml", ...command.split(" "));
    expect((await runIn(folder, "check")).stdout).toContain(`${join(folder, "toolrack.yaml")}: 1 server`);
  });

  it("gains nothing from being a link to an agreed one", async () => {
    const { cwd, run, runIn } = clone();
    await run("trust");
    const other = scratch();
    symlinkSync(join(cwd, "toolrack.yaml"), join(other, "toolrack.yaml"));
    expect((await runIn(other, "check")).stderr).toContain("toolrack trust");
  });

  it("that an import puts beside another comes with the way on", async () => {
    const { runIn } = clone({});
    const folder = scratch({ "mcp-servers.json": { s: { command: "x" } } });
    const { code, stderr } = await runIn(folder, "import", "mcp-servers.json", "--config", "toolrack.yaml");
    expect([code, stderr]).toEqual([0, expect.stringContaining("toolrack.yaml and mcp-servers.json. Keep one")]);
  });

  it("is an error beside a second one, unless one is named", async () => {
    const { cwd, run, hasRun } = clone({});
    writeFileSync(join(cwd, "toolrack.json"), "{}");
    expect((await run("list")).stderr).toContain("more than one config: toolrack.yaml and toolrack.json");
    expect(hasRun()).toBe(false);
    expect((await run("check", "--config", "toolrack.json")).code).toBe(0);
  });
});
