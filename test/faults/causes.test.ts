import { execFile } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, utimesSync, writeFileSync } from "node:fs";
import { constants } from "node:os";
import { join } from "node:path";
import { trace } from "@opentelemetry/api";
import { BasicTracerProvider } from "@opentelemetry/sdk-trace-base";
import { describe, expect, it, onTestFinished } from "vitest";
import { Trust } from "../../src/config/find.ts";
import { CLI, runCli, startCli } from "../support/cli.ts";
import { testGateway } from "../support/gateway.ts";
import { mcpClient } from "../support/mcp-clients.ts";
import { testRack, textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";

const dist = (path: string) => JSON.stringify(new URL(`../../dist/${path}`, import.meta.url).href);
const NO_SPACE = "Standard output cannot be written: ENOSPC: no space left on device";

/** A folder with a config, and a shell in it where `toolrack` is the CLI. Under `ulimit -f`, a write is cut short. */
function project(config: object = {}, files: Record<string, unknown> = {}) {
  const cwd = scratch({
    "toolrack.json": { servers: { p: puppet() }, agents: { a: { tools: ["p:*"] } }, ...config },
    ...files,
  });
  const home = join(cwd, ".toolrack");
  const env = { PATH: process.env.PATH, HOME: cwd, TOOLRACK_HOME: home, NODE: process.execPath, CLI };
  const sh = (line: string) =>
    new Promise<{ code: unknown; stdout: string; stderr: string }>((done) => {
      const script = `toolrack() { "$NODE" "$CLI" "$@"; }; ${line}`;
      execFile("sh", ["-c", script], { cwd, env }, (error, stdout, stderr) =>
        done({ code: error ? error.code : 0, stdout, stderr }),
      );
    });
  return { cwd, home, sh };
}

describe.runIf(process.platform === "linux")("output that cannot be written", () => {
  it.each(["list", "describe p:echo", "status", "check", "lock --check", "keys list --json", "--help"])(
    "fails `toolrack %s` with the cause, said once",
    async (command) => {
      const { code, stderr } = await project().sh(`toolrack ${command} > /dev/full`);
      expect([code, stderr.split(NO_SPACE).length - 1]).toEqual([2, 1]);
    },
  );

  it("is noticed when the file took only its start", async () => {
    const { code, stderr } = await project().sh("ulimit -f 1; toolrack list --json > list.json");
    expect([code, stderr]).toEqual([2, expect.stringContaining("Standard output cannot be written: EFBIG")]);
  });

  it("is no fault of a command that prints nothing", async () => {
    expect(await project().sh("toolrack keys list > /dev/full")).toMatchObject({ code: 0 });
  });

  it.each(["", "--json"])("does not lose the result of a tool that has run: call %s", async (flag) => {
    const { code, stderr } = await project().sh(`toolrack call p:fail message=precious ${flag} > /dev/full`);
    expect(code).toBe(2);
    expect(stderr).toContain(NO_SPACE);
    expect(stderr).toMatch(/The tool has run.*precious/s);
  });

  it("stays quiet when the reader has closed the pipe", async () => {
    const cli = startCli(["call", "p:pid"], project());
    cli.child.stdout.destroy();
    expect(await cli.finished).toMatchObject({ code: 0, stderr: "" });
  });

  it("leaves no key that nobody has seen", async () => {
    const { cwd, sh } = project();
    const create = "keys create --agent a --alias ci";
    const unread = startCli(create.split(" "), { cwd });
    unread.child.stdout.destroy();
    const failures = [await unread.finished, await sh(`toolrack ${create} > /dev/full`)];
    for (const { code, stderr } of failures) {
      expect([code, stderr]).toEqual([2, expect.stringContaining("could not be shown, so it was revoked")]);
      expect(stderr).not.toContain("Created");
    }
    expect(failures[1].stderr).toContain(NO_SPACE);
    expect((await sh("toolrack keys list --json")).stdout).toBe("[]\n");
    expect(await sh(`toolrack ${create}`)).toMatchObject({ code: 0, stdout: expect.stringMatching(/^sk-/) });
  });
});

describe.runIf(process.platform === "linux")("a file that does not fit", () => {
  const data = Buffer.alloc(5000).toString("base64");
  const content = [
    { type: "text", text: "precious" },
    { type: "image", mimeType: "image/png", data },
    { type: "audio", mimeType: "audio/wav", data },
    { type: "resource", resource: { uri: "x:/a", blob: data } },
  ];

  it.each([
    ["missing", "TMPDIR=$PWD/gone", "ENOENT"],
    ["full", "ulimit -f 1; TMPDIR=$PWD/tmp", "EFBIG"],
  ])("leaves the text and a note for each binary part when the temporary folder is %s", async (_, setting, cause) => {
    const { cwd, sh } = project({}, { "args.json": { result: { content } } });
    mkdirSync(join(cwd, "tmp"));
    const { code, stdout } = await sh(`${setting} toolrack call p:reply --args "$(cat args.json)"`);
    const note = (type: string) =>
      expect.stringMatching(`its ${type}, 5000 bytes, cannot be saved in ${cwd}/\\w+: ${cause}`);
    expect(stdout.split("\n")).toEqual([
      "precious",
      note("image/png"),
      note("audio/wav"),
      note("application/octet-stream"),
      "",
    ]);
    expect([code, readdirSync(join(cwd, "tmp"))]).toEqual([0, []]);
  });

  it("gives a result whole, and leaves neither a part of it nor an expired output", async () => {
    const { home, sh } = project({}, { ".toolrack/outputs/old": '"old"' });
    utimesSync(join(home, "outputs", "old"), 0, 0);
    const { code, stdout, stderr } = await sh("ulimit -f 8; toolrack call p:repeat times=50000");
    expect([code, stdout]).toEqual([0, `${"x".repeat(50_000)}\n`]);
    expect(stderr).toContain("so it is not cut: EFBIG");
    expect(readdirSync(join(home, "outputs"))).toEqual([]);
  });

  it("does not cost the result of a lazy server whose tools cannot be cached", async () => {
    const { home, sh } = project({ servers: { p: { ...puppet(), start: "lazy" } } });
    const { code, stdout, stderr } = await sh("ulimit -f 0; toolrack call p:repeat times=3");
    expect([code, stdout, stderr]).toEqual([0, "xxx\n", expect.stringMatching(/cannot cache the tools.*EFBIG/)]);
    expect(readdirSync(join(home, "tool-cache"))).toEqual([]);
  });

  it("leaves a saved login as it was", async () => {
    const script = `await (await import(${dist("upstream/oauth/vault.js")})).fileVault(".").update("a1", async () => "x".repeat(5000));`;
    const { cwd, sh } = project({}, { "a1.json": "before", "renew.mjs": script });
    expect((await sh('ulimit -f 1; "$NODE" renew.mjs')).stderr).toContain("EFBIG");
    expect(readFileSync(join(cwd, "a1.json"), "utf8")).toBe("before");
  });

  it("does not leave a config trusted by a command that failed", async () => {
    const { cwd, home, sh } = project();
    const isAgreed = () => new Trust(home).isAgreed(join(cwd, "toolrack.json"));
    const { code, stderr } = await sh("ulimit -f 0; toolrack trust");
    expect([code, stderr, isAgreed()]).toEqual([2, expect.stringContaining(`${home} cannot be written: EFBIG`), false]);
    await sh("toolrack trust");
    expect(isAgreed()).toBe(true);
  });

  it("leaves no part of an admin key", async () => {
    const { home, sh } = project();
    expect((await sh("ulimit -f 0; toolrack serve --port 0")).stderr).toContain("The admin key cannot be saved: EFBIG");
    expect(readdirSync(home).filter((name) => name.startsWith("admin-key"))).toEqual([]);
  });
});

describe("a step that fails after the tool has run", () => {
  const fail = (): never => {
    throw new Error("it broke");
  };

  it("hides no result in the library, whether it is a listener or the host's tracer", async () => {
    const processor = { onStart() {}, onEnd: fail, forceFlush: async () => {}, shutdown: async () => {} };
    trace.setGlobalTracerProvider(new BasicTracerProvider({ spanProcessors: [processor] }));
    onTestFinished(() => trace.disable());
    const { rack, view, logs } = await testRack({ servers: { p: { ...puppet(), start: "lazy" } } });
    const heard = new Set<string>();
    for (const event of ["server", "tools", "call"] as const) rack.on(event, fail).on(event, () => heard.add(event));
    expect(textOf(await view.call("p:retool", { tools: [] }))).toBe("changed");
    await expect.poll(() => [...heard].sort()).toEqual(["call", "server", "tools"]);
    expect(logs).toContainEqual({ level: "warn", message: "cannot end a call's span", cause: "it broke" });
  });

  it("hides no result over REST or MCP, whether it saves the output or the audit row", async () => {
    const { gateway, url, logs, call, key } = await testGateway({
      servers: { p: puppet() },
      agents: { a: { tools: ["p:*"], max_output_chars: 100 } },
    });
    const secret = await key({ agent: "a" });
    const { client } = await mcpClient("newer", { url: `${url}/mcp`, key: secret });
    const { name } = (await client.listTools()).tools.find((tool) => tool.name.endsWith("repeat"));
    await gateway.store.close();
    gateway.audit.add = fail;
    const whole = [{ type: "text", text: "x".repeat(500) }];
    expect((await call(secret, "p:repeat", { times: 500 })).json.content).toEqual(whole);
    expect((await client.callTool({ name, arguments: { times: 500 } })).content).toEqual(whole);
    expect(logs.map(({ message }) => message)).toEqual(
      expect.arrayContaining(["cannot keep an output, so it is not cut", "cannot record a call"]),
    );
  });
});

describe.runIf(process.platform === "linux")("a server that cannot be started", () => {
  const useUpDescriptors = `
    const taken = [];
    try { for (;;) taken.push(openSync("/dev/null")); } catch {}
    for (const descriptor of taken.splice(0, 2)) closeSync(descriptor);`;
  // The limit does not bind root.
  const useUpProcesses = `
    execFileSync("prlimit", ["--nproc=1", "--pid", String(process.pid)]);
    if (process.getuid() === 0) process.setuid(65534);`;

  it.each([
    ["Toolrack has too many open files (EMFILE). Raise its limit", useUpDescriptors],
    ["there are too many processes (EAGAIN). End some", useUpProcesses],
  ])("says that %s", async (cause, useUp) => {
    const script = `
      import { execFileSync } from "node:child_process";
      import { closeSync, openSync } from "node:fs";
      const { openRack } = await import(${dist("index.js")});
      const rack = await openRack({ config: "toolrack.json" });
      const call = (tool) => rack.view().call(tool).then(() => "ran", String);
      // The first call loads the code that the second needs.
      await call("p:pid");
      ${useUp}
      console.log(await call("q:pid"));
      process.exit();`;
    const lazy = (options: object) => ({ ...puppet(options), start: "lazy" });
    const { sh } = project({ servers: { p: lazy({}), q: lazy({ delayMs: 0 }) } }, { "app.mjs": script });
    const stdout = expect.stringContaining(`cannot run: ${cause}`);
    expect(await sh('ulimit -n 512; "$NODE" app.mjs')).toEqual({ code: 0, stdout, stderr: "" });
  });

  /** A test cannot bring these about, so the system call's answer is put in below Node's own handling of it. */
  const refusing = (code: keyof typeof constants.errno, file: string) => `
    const { prototype } = process.binding("process_wrap").Process;
    const { spawn } = prototype;
    prototype.spawn = function (...args) {
      return (args[0].file ?? args[0]) === ${JSON.stringify(file)} ? -${constants.errno[code]} : spawn.apply(this, args);
    };`;

  it.each([
    ["ENFILE", "the system has too many open files"],
    ["ENOMEM", "the system is out of memory"],
  ] as const)("names the cause of %s, and runs a server whose guard alone met it", async (code, cause) => {
    const { sh } = project(
      {},
      { "server.cjs": refusing(code, process.execPath), "guard.cjs": refusing(code, "/bin/sh") },
    );
    const call = (preload: string) => sh(`"$NODE" -r ./${preload} "$CLI" call p:repeat times=3`);
    const stderr = expect.stringContaining(`${cause} (${code})`);
    expect(await call("server.cjs")).toEqual({ code: 2, stdout: "", stderr });
    expect(await call("guard.cjs")).toEqual({ code: 0, stdout: "xxx\n", stderr });
  });
});

it.each([
  ["thrown", "setImmediate(() => { throw new Error('stray'); })"],
  ["a rejection", "next({ wrong: 1 }).then(() => {})"],
])("an error that nothing catches ends the CLI with its message and no source: %s", async (_, stray) => {
  const { cwd } = project({ middleware: ["./stray.mjs"] });
  writeFileSync(join(cwd, "stray.mjs"), `export default (call, next) => new Promise(() => { ${stray}; });`);
  const { code, stderr } = await runCli(["call", "p:pid"], { cwd });
  expect([code, stderr]).toEqual([2, expect.stringMatching(/^Toolrack stopped .*\n\w*Error: .*\n( {4}at .*\n)+$/)]);
});
