import { execFile } from "node:child_process";
import { readdirSync, readFileSync, readlinkSync, statSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { describe, expect, it } from "vitest";
import { withFileLock } from "../../src/config/file-lock.ts";
import { unlessThrown } from "../../src/errors/index.ts";
import { fileVault } from "../../src/upstream/oauth/vault.ts";
import { runCli, startCli } from "../support/cli.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";

const PAUSE = fileURLToPath(new URL("../fixtures/pause-before-saving.cjs", import.meta.url));
const VAULT = new URL("../../dist/upstream/oauth/vault.js", import.meta.url).href;

const serversIn = (path: string) => Object.keys(JSON.parse(readFileSync(path, "utf8")).servers).sort();
const add = (name: string, config = "toolrack.json") => ["--config", config, "add", name, "--", `run-${name}`];

/** A project whose users each have a home of their own, elsewhere. */
function project(servers: object = {}) {
  const cwd = scratch({ "toolrack.json": { servers } });
  const user = (env = {}) => ({ cwd, env: { TOOLRACK_HOME: scratch(), ...env } });
  /** A command that has the lock, has read the file and has not yet saved it. */
  const paused = async (args: string[]) => {
    const cli = startCli(args, user({ NODE_OPTIONS: `--require ${JSON.stringify(PAUSE)}` }));
    await expect.poll(() => readFileSync(`/proc/${cli.child.pid}/stat`, "utf8")).toContain(") T ");
    return cli;
  };
  const waiting = async (args: string[]) => {
    const cli = startCli(args, user());
    const folder = `/proc/${cli.child.pid}/fd`;
    const opened = () => readdirSync(folder).map((name) => unlessThrown(() => readlinkSync(join(folder, name))));
    await expect.poll(opened).toContainEqual(expect.stringMatching(/\/\.toolrack\.\w+\.lock$/));
    return cli;
  };
  return { cwd, config: join(cwd, "toolrack.json"), lockfile: join(cwd, "toolrack.lock"), user, paused, waiting };
}

describe.runIf(process.platform === "linux")("a file that is read, changed and written back", () => {
  it("has the entries of all the servers that were locked at once", async () => {
    const names = ["a", "b", "c", "d"];
    const { cwd, lockfile, paused, waiting } = project(Object.fromEntries(names.map((name) => [name, puppet()])));
    const first = await paused(["lock", "--server", "a"]);
    const others = await Promise.all(names.slice(1).map((name) => waiting(["lock", "--server", name])));
    first.child.kill("SIGCONT");
    for (const { finished } of [first, ...others]) expect(await finished).toMatchObject({ code: 0, stderr: "" });
    expect(serversIn(lockfile)).toEqual(names);
    expect(readdirSync(cwd).sort()).toEqual(["toolrack.json", "toolrack.lock"]);
  });

  it("keeps the edit of a paused process, and that of one which waited under another name of the file", async () => {
    const { cwd, config, paused, waiting } = project();
    const link = join(scratch(), "other.json");
    symlinkSync(config, link);
    const first = await paused(add("a"));
    const second = await waiting(add("b", link));
    first.child.kill("SIGCONT");
    expect([(await first.finished).code, (await second.finished).code]).toEqual([0, 0]);
    expect(serversIn(config)).toEqual(["a", "b"]);
    expect(readdirSync(cwd)).toEqual(["toolrack.json"]);
  });

  it("is refused, with its name and the way on, for as long as a paused process has it", async () => {
    const { config, user, paused } = project();
    const first = await paused(add("a"));
    const second = await runCli(add("b"), user());
    expect(second.code).toBe(2);
    expect(second.stderr).toMatch(
      /^\S+toolrack\.json cannot be edited: another process .* end it if it is paused.*\n$/,
    );
    first.child.kill("SIGCONT");
    expect((await first.finished).code).toBe(0);
    expect(serversIn(config)).toEqual(["a"]);
  });

  it("is free at once, to any account, when the process that had it is killed", async () => {
    const { cwd, config, paused } = project();
    const first = await paused(add("a"));
    first.child.kill("SIGKILL");
    await first.finished;
    expect(statSync(join(cwd, ".toolrack.json.lock")).mode & 0o777).toBe(0o666);
    await withFileLock(config, (file) => file.save("{}"), 0);
    expect(readFileSync(config, "utf8")).toBe("{}");
    expect(readdirSync(cwd)).not.toContain(".toolrack.json.lock");
  });

  it.each([
    ["toolrack.json", add("a")],
    ["toolrack.lock", ["lock"]],
  ])("keeps what an editor saved in %s between the reading and the writing", async (name, args) => {
    const { cwd, paused } = project({ p: puppet() });
    const command = await paused(args);
    writeFileSync(join(cwd, name), "by hand");
    command.child.kill("SIGCONT");
    expect(await command.finished).toMatchObject({
      code: 2,
      stdout: "",
      stderr: expect.stringContaining("another program saved it meanwhile, so try again"),
    });
    expect(readFileSync(join(cwd, name), "utf8")).toBe("by hand");
    expect(readdirSync(cwd).sort()).toEqual([...new Set(["toolrack.json", name])]);
  });

  it("stays locked to other processes after a second caller in the same process has given up", async () => {
    const { config, waiting } = project();
    const other = await withFileLock(config, async (file) => {
      await expect(withFileLock(config, async () => {}, 0)).rejects.toThrow("try again");
      const cli = await waiting(add("b"));
      await file.save(JSON.stringify({ servers: { a: { command: "a" } } }));
      return cli;
    });
    expect((await other.finished).code).toBe(0);
    expect(serversIn(config)).toEqual(["a", "b"]);
  });

  it("loses no change to a login among several processes that each make many at once", async () => {
    const folder = scratch();
    const script = `
      const vault = (await import(${JSON.stringify(VAULT)})).fileVault(process.argv[1]);
      const count = async () => { for (let n = 0; n < 20; n++) await vault.update("a1", async (text = 0) => String(+text + 1)); };
      await Promise.all([count(), count()]);`;
    const run = () => promisify(execFile)(process.execPath, ["--input-type=module", "-e", script, folder]);
    await Promise.all([run(), run(), run(), run()]);
    expect(await fileVault(folder).read("a1")).toBe("160");
    expect(readdirSync(folder)).toEqual(["a1.json"]);
  });
});
