import { existsSync, linkSync, mkdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { pathToFileURL } from "node:url";
import { describe, expect, it, onTestFinished, vi } from "vitest";
import { runCli } from "../support/cli.ts";
import { ADMIN_KEY, serveProcess } from "../support/gateway.ts";
import { mcpClient } from "../support/mcp-clients.ts";
import { testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { puppet, referenceServer } from "../support/servers.ts";

const agents = { review: { tools: ["*"] } };

/** A project whose config lies in `conf/`, under the folder that its servers are given. */
async function project() {
  const root = scratch({ "conf/token": "tok-of-the-file", "conf/notes.txt": "hello", "src/a.txt": "a" });
  const servers = {
    fs: { ...referenceServer("filesystem", root), env: { API_TOKEN: { file: "token" } } },
    p: { ...puppet({ tools: ["echo", "git_rm", "copyFiles"].map((name) => ({ name, inputSchema: {} })) }), cwd: root },
  };
  const config = join(root, "conf/toolrack.json");
  writeFileSync(config, JSON.stringify({ servers, agents }));
  const { rack, view: operator } = await testRack(config);
  return { root, config, operator, agent: rack.view({ agent: "review" }) };
}

const GUARDED = { code: "guarded_file" };

describe("an agent's call to a local server", () => {
  it("is refused however it spells the config, and the file is unchanged", async () => {
    const { root, config, agent } = await project();
    const before = readFileSync(config, "utf8");
    symlinkSync(config, join(root, "link"));
    symlinkSync("../conf", join(root, "src/up"));
    symlinkSync("src/up", join(root, "caf\u00e9"));
    linkSync(config, join(root, "hard"));
    const spellings = [
      config,
      "conf/toolrack.json",
      "./src/../conf//toolrack.json",
      "conf/toolrack.json/",
      "missing/../conf/toolrack.json",
      `${"./".repeat(3000)}conf/toolrack.json`,
      "link",
      "hard",
      "src/up/toolrack.json",
      "src/up/../conf/toolrack.json",
      "cafe\u0301/toolrack.json",
      "conf/Toolrack.JSON",
      ' "conf/toolrack.json" ',
      pathToFileURL(config).href.replace("toolrack.json", "%74oolrack.json"),
      `/proc/self/root${config}`,
    ];
    for (const path of spellings) {
      await expect(agent.call("fs:write_file", { path, content: "{}" }), path.slice(-60)).rejects.toMatchObject(
        GUARDED,
      );
    }
    expect(readFileSync(config, "utf8")).toBe(before);
  });

  it("is refused for secrets, and for a lockfile or a rival config that is not there yet", async () => {
    const { root, agent } = await project();
    symlinkSync("conf/toolrack.lock", join(root, "dangling"));
    for (const path of [
      "conf/token",
      "conf/toolrack.lock",
      "dangling",
      "conf/toolrack.yaml",
      "conf/mcp-servers.json",
    ]) {
      await expect(agent.call("fs:write_file", { path, content: "" }), path).rejects.toMatchObject(GUARDED);
    }
    expect(existsSync(join(root, "conf/toolrack.lock"))).toBe(false);
  });

  it("is refused for an editor's copy of the config or a secret, but not of another file", async () => {
    const { root, agent } = await project();
    const copies = ["toolrack.json~", "toolrack.json.bak", ".toolrack.json.swp", "#toolrack.json#", "token.old"];
    for (const name of [...copies, "notes.txt~"]) writeFileSync(join(root, "conf", name), "a copy");
    const read = (name: string) => agent.call("fs:read_text_file", { path: `conf/${name}` });
    for (const name of copies) await expect(read(name), name).rejects.toMatchObject(GUARDED);
    expect(textOf(await read("notes.txt~"))).toBe("a copy");
  });

  it("is refused wherever the path stands in the arguments", async () => {
    const { agent } = await project();
    for (const args of [
      { paths: ["src/a.txt", "conf/token"] },
      { edits: [{ file: { path: "conf/token" } }] },
      { files: { "conf/toolrack.json": "{}" } },
      { directory: "conf", name: "toolrack.json" },
    ]) {
      await expect(agent.call("p:echo", args), JSON.stringify(args)).rejects.toMatchObject(GUARDED);
    }
  });

  it("cannot move, copy or remove a folder above one of them, nor move a file into its place", async () => {
    const { root, agent } = await project();
    for (const [tool, args] of [
      ["fs:move_file", { source: "conf", destination: "open" }],
      ["fs:move_file", { source: root, destination: `${root}-open` }],
      ["p:copyFiles", { paths: ["conf"], to: "src" }],
      ["p:git_rm", { repo_path: ".", files: ["conf"] }],
      ["p:echo", { from: "src/toolrack.json", to: "conf" }],
    ] as const) {
      await expect(agent.call(tool, args), JSON.stringify(args)).rejects.toMatchObject(GUARDED);
    }
  });

  it("does ordinary work beside them", async () => {
    const { root, agent } = await project();
    for (const [tool, args] of [
      ["fs:list_directory", { path: "conf" }],
      ["fs:directory_tree", { path: "." }],
      ["fs:write_file", { path: "conf/readme.md", content: "See conf/toolrack.json for the servers.\n" }],
      ["fs:write_file", { path: "src/toolrack.json", content: "{}" }],
      ["fs:move_file", { source: "conf/notes.txt", destination: "notes.txt" }],
      ["fs:move_file", { source: "src", destination: "lib" }],
      ["p:git_rm", { repo_path: ".", files: ["notes.txt"] }],
      ["p:copyFiles", { paths: ["notes.txt"], destination: "conf" }],
    ] as const) {
      expect((await agent.call(tool, args)).isError, JSON.stringify(args)).toBeFalsy();
    }
    expect(existsSync(join(root, "lib/toolrack.json"))).toBe(true);
  });

  it("sees a link that appears in a folder which has long been still", async () => {
    const { root, config, agent } = await project();
    vi.spyOn(Date, "now").mockReturnValue(Date.now() + 60_000);
    onTestFinished(() => vi.restoreAllMocks());
    await agent.call("p:echo", { path: "later" });
    await sleep(20);
    symlinkSync(config, join(root, "later"));
    await expect(agent.call("p:echo", { path: "later" })).rejects.toMatchObject(GUARDED);
  });

  it("is the operator's to make", async () => {
    const { operator } = await project();
    expect(textOf(await operator.call("fs:read_text_file", { path: "conf/toolrack.json" }))).toContain("review");
  });
});

describe("a served config", () => {
  const configIn = (cwd: string) => ({
    servers: { fs: { ...referenceServer("filesystem", cwd), read_only: true } },
    agents,
  });

  it("keeps the home from a key in plan mode, by its path and by ~", async () => {
    const cwd = scratch();
    mkdirSync(join(cwd, ".toolrack"));
    writeFileSync(join(cwd, "toolrack.json"), JSON.stringify(configIn(cwd)));
    const { key, call } = await serveProcess({}, {}, cwd);
    const mine = await key({ agent: "review", mode: "plan" });
    for (const path of [".toolrack/store.db", "~/.toolrack/admin-key", "~/toolrack.json", ".toolrack"]) {
      const { status, json } = await call(mine, "fs:read_text_file", { path });
      expect([status, json.detail?.error], path).toEqual([403, "guarded_file"]);
    }
    expect((await call(ADMIN_KEY, "fs:read_text_file", { path: "toolrack.json" })).status).toBe(200);
  });

  it("is kept from the client of serve --stdio, and explain says so", async () => {
    const cwd = scratch({ "toolrack.json": configIn(".") });
    const { call } = await mcpClient("older", { cwd });
    const refused = await call("fs__write_file", { path: "toolrack.json", content: "{}" });
    expect(refused._meta).toEqual({ "toolrack/error": GUARDED });
    const args = ["explain", "fs:read_file", "--agent", "review", "--args", '{"path":"toolrack.json"}', "--json"];
    expect(JSON.parse((await runCli(args, { cwd })).stdout)).toMatchObject({ decision: "deny", ...GUARDED });
  });
});
