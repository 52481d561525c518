import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { LARGEST_FILE } from "../src/config/files.ts";
import { findConfig, LOCAL_FILES, Trust } from "../src/config/find.ts";
import { loadConfig, readConfigText } from "../src/config/load.ts";
import { scratch } from "./support/scratch.ts";

const load = (config, env = {}, cwd = undefined) => loadConfig({ config, env, cwd });
const serverOf = async (entry, env = {}, cwd = undefined) =>
  (await load({ servers: { s: entry } }, env, cwd)).servers.get("s");
const failure = (promise) =>
  promise.then(
    () => expect.unreachable(),
    (error) => error,
  );
const ADDRESS = "https://tools.example.com/mcp";

describe("finding the file", () => {
  const places = [
    "named.json",
    "a.json",
    "b.json",
    "toolrack.yaml",
    "toolrack.json",
    "mcp-servers.json",
    "home/mcp.json",
    ".rune/mcp.json",
  ];

  it.each(places.map((place, rank) => [place, rank]))("takes %s before every later place", (place, rank) => {
    const present = places.slice(rank).filter((file) => file === place || !LOCAL_FILES.includes(file));
    const cwd = scratch(Object.fromEntries(present.map((file) => [file, {}])));
    if (LOCAL_FILES.includes(place)) new Trust(join(cwd, "home")).agree(join(cwd, place));
    const env = {
      HOME: cwd,
      USERPROFILE: cwd,
      TOOLRACK_HOME: join(cwd, "home"),
      TOOLRACK_CONFIG: rank <= 1 ? "a.json" : "",
      RUSTY_MCP_CONFIG: rank <= 2 ? "b.json" : undefined,
    };
    expect(findConfig({ named: rank === 0 ? "named.json" : undefined, env, cwd })?.path).toBe(join(cwd, place));
  });

  it("has no servers and no warnings where only other clients' files lie around", async () => {
    const cwd = scratch({ ".mcp.json": { mcpServers: { a: { command: "x" } } } });
    const config = await load(undefined, { HOME: cwd, USERPROFILE: cwd }, cwd);
    expect([config.path, config.servers.size, config.warnings]).toEqual([undefined, 0, []]);
  });

  it.each([
    ["gone.json", "no such config file (named by TOOLRACK_CONFIG)"],
    [".", "is a folder"],
    ["wide.json", "save it as UTF-8"],
    ["huge.json", "over the limit of 4 MiB"],
  ])("says why %s cannot be read", async (file, cause) => {
    const cwd = scratch({ "wide.json": Buffer.from("\uFEFF{}", "utf16le"), "huge.json": " ".repeat(LARGEST_FILE + 1) });
    const error = await failure(load(undefined, { TOOLRACK_CONFIG: file }, cwd));
    expect(error).toMatchObject({ code: "config_missing", message: expect.stringContaining(cause) });
  });
});

describe("syntax", () => {
  it.each([
    ["c.json", '{\n"a": {"env": {"K": hunter22}}}', ":2:"],
    ["c.json", '{"a": {"command": "x"},\n"a": {"command": "hunter22"}}', ':2:1  duplicate key "a"'],
    ["c.json", '{"a": {"command": "C:\\hunter22"}}', "backslash"],
    ["c.json", "[".repeat(100_000), "nested too deeply"],
    ["c.yaml", "[".repeat(100_000), "nested too deeply"],
    ["c.yaml", "servers:\n  a: b: hunter22\n", ":2:"],
    ["c.yaml", "servers:\n  a: *hunter22\n", ":2:6"],
    ["c.yaml", "servers:\n  a: !hunter22\n", "needs quotes"],
    ["c.yaml", "servers: {}\nservers: hunter22\n", ':2:1  duplicate key "servers"'],
    ["c.json", '```json\n{"a": "hunter22"}\n```', "Remove the ``` lines"],
    ["c.yaml", "servers:\r  a:\r    command: hunter22\r", "CR alone"],
    ["c.toml", 'token =\u00a0"hunter22"', "non-breaking"],
    ["c.toml", "[mcp_servers.a]\ntoken = hunter22\n", ":2:"],
  ])("places bad syntax in %s and quotes no value (%#)", async (file, text, mention) => {
    const error = await failure(readConfigText(text, file, {}));
    expect(error.code).toBe("config_syntax");
    expect(error.message).toContain(mention);
    expect(error.message).not.toContain("hunter22");
  });

  it.each([
    [
      "c.json",
      '{"servers": {"s": {"command": "x", "args": [1.10], "env": {"ID": 12345678901234567890, "NO": null,},}}}',
    ],
    [
      "c.yaml",
      "\uFEFFservers:\r\n  s:\r\n    command: x\r\n    args: [1.10]\r\n    env: {ID: 12345678901234567890, NO: }\r\n",
    ],
  ])("keeps the spelling of numbers in the args and env of %s", async (file, text) => {
    const { args, env } = (await readConfigText(text, file, {})).servers.get("s");
    expect({ args, env }).toEqual({ args: ["1.10"], env: { ID: "12345678901234567890" } });
  });
});

describe("our own format", () => {
  it("fills in the defaults, which deny in plan mode", async () => {
    expect(await serverOf({ url: ADDRESS })).toEqual({
      name: "s",
      transport: "http",
      isolation: "key",
      maxInstances: 1024,
      startsUnasked: true,
      keepsFirstInstance: true,
      idleTimeoutSeconds: 300,
      allowAllKeys: false,
      transportNamed: false,
      url: ADDRESS,
      headers: {},
      enabled: true,
      timeoutSeconds: 60,
      startupTimeoutSeconds: 30,
      start: "eager",
      planSandbox: false,
      readOnly: false,
      planTools: [],
      excludeTools: [],
      unresolved: [],
    });
  });

  it("lists every fault at once, each with its place", async () => {
    const text =
      "servers:\n  docs:\n    readonly: true\n    timeout_seconds: soon\nagents:\n  a:\n    tools: [docs]\n    deny: ['doc:x']\n";
    const path = join(scratch(), "c.yaml");
    const { code, message } = await failure(readConfigText(text, path, {}));
    expect(code).toBe("config_invalid");
    expect(message.replaceAll(path, "").split("\n")).toEqual([
      ':2:3  docs: needs "command" (a local server) or "url" (a remote one)',
      ":3:5  docs.readonly: is not a known field. Did you mean read_only?",
      ":4:5  docs.timeout_seconds: must be a number, not text",
      ':7:13  agents.a.tools[0]: matches no server:tool id. Did you mean "docs:*"?',
      ':8:12  agents.a.deny[0]: "doc:x" matches no configured server. Did you mean docs?',
    ]);
  });

  it.each([
    ['{"server": {"a": {"command": "x"}}}', "Did you mean servers?"],
    ['{"docs": "npx"}', "docs: must be an object"],
    ['{"servers": {"__proto__": {"command": "x"}}}', "reserved"],
    ['{"a": {"command": "x", "env": {"TOKEN=hunter22": ""}}}', "a.env.TOKEN...:"],
    ['{"a": {"url": "https://h.example", "headers": {"A": "1", "a": "2"}}}', "given twice"],
    ['{"a": {"url": "https://h.example:port/?key=hunter22"}}', "host or port"],
    ['{"servers": {"a": {"command": "x"}}, "mcpServers": {}}', 'both "mcpServers" and "servers"'],
  ])("refuses %s", async (text, mention) => {
    const { message } = await failure(readConfigText(text, "c.json", {}));
    expect(message).toContain(mention);
    expect(message).not.toContain("hunter22");
  });

  it("reads a bare map whose servers have the names of wrappers", async () => {
    const config = await load({ servers: { command: "x" }, mcp: { url: ADDRESS } });
    expect([...config.servers.keys()]).toEqual(["servers", "mcp"]);
  });

  it("warns of what is valid and would not do what was meant", async () => {
    const { warnings } = await load({
      servers: { s: { url: ADDRESS, requestInit: { cache: "no-store", headers: { K: "${KEY}" } } } },
      agents: { idle: {}, lost: { tools: ["x*:read", "builtin:*", "*:read", "s*"] } },
    });
    expect(warnings).toEqual([
      expect.stringContaining("s.requestInit.cache: is ignored"),
      expect.stringContaining(
        '${KEY} is literal text here, and is not expanded; to read a variable, write { "env": "KEY" }',
      ),
      expect.stringContaining("agents.idle: has no tools"),
      expect.stringContaining('"x*:read" matches no configured server'),
    ]);
  });
});

describe("secrets", () => {
  it("resolves references and paths from the config's folder", async () => {
    const servers = { s: { command: "x", cwd: "work", env: { A: { env: "V", prefix: "p-" }, B: { file: "key" } } } };
    const cwd = scratch({ "sub/c.json": { servers }, "sub/key": "from-file\r\n" });
    const config = await load("sub/c.json", { V: "from-env" }, cwd);
    expect(config.servers.get("s")).toMatchObject({
      cwd: join(cwd, "sub", "work"),
      env: { A: "p-from-env", B: "from-file" },
    });
    expect(config).toMatchObject({ secrets: ["from-env", "from-file"], secretVariables: ["V"] });
  });

  it("marks only the server whose reference cannot be used", async () => {
    const headers = { A: { env: "constructor" }, B: { file: "gone" }, C: { env: "LINES" } };
    const { servers } = await load(
      { bad: { url: ADDRESS, headers }, good: { url: ADDRESS } },
      { LINES: "a\nb" },
      scratch(),
    );
    expect(servers.get("good").unresolved).toEqual([]);
    expect(servers.get("bad").unresolved).toEqual([
      "bad.headers.A: the variable constructor is not set",
      expect.stringContaining("gone does not exist"),
      expect.stringContaining("line breaks"),
    ]);
  });

  it.each([
    { url: ADDRESS, headers: { Authorization: "Bearer hunter22" } },
    { url: ADDRESS, requestInit: { headers: { "X-Api-Key": "hunter22" } } },
    { url: ADDRESS, headers: { Cookie: "theme=dark; session=hunter22" } },
    { url: "https://me:hunter22@h.example/mcp" },
    { url: `${ADDRESS}?region=eu&apiKey=hunter22` },
    { command: "x", env: { PGPASSWORD: "hunter22" } },
    { command: "x", env: { DATABASE_URL: "postgres://me:hunter22@a,b/db" } },
    { command: "x", env: { CONNECTION: "Server=db;Password=hunter22;" } },
    { command: "x", env: { HEADERS: '{"Authorization": "Bearer hunter22"}' } },
    { command: "x", args: ["--api-key", "hunter22"] },
    { command: "x", args: ["--token=hunter22"] },
    { command: "x", args: ["-e", "GITHUB_TOKEN=hunter22"] },
    { command: "x", args: ["--header", "Authorization: Bearer hunter22"] },
    { command: "sh", args: ["-c", "serve --password hunter22 --quiet"] },
  ])("finds the literal credential in %j", async (entry) => {
    expect((await load({ s: entry })).secrets).toContain("hunter22");
  });

  it("takes no ordinary value for a secret", async () => {
    const env = {
      LOG_LEVEL: "info",
      AUTH: "true",
      TOKEN_FILE: "token.txt",
      GOOGLE_CREDENTIALS: "/etc/app/key.json",
      MAX_TOKENS: "1000000",
    };
    const args = [
      "-y",
      "@modelcontextprotocol/server-filesystem",
      "--no-auth",
      "serve",
      "--key",
      "./id.pem",
      "keycloak:latest",
    ];
    const config = await load({
      a: { command: "npx", args, env },
      b: { url: `${ADDRESS}?region=europe`, headers: { Accept: "application/json" } },
    });
    expect(config.secrets).toEqual([]);
  });
});

it("says where a bare map's servers go once it has agents", async () => {
  const { message } = await failure(load({ docs: { command: "x" }, agents: { review: { tools: ["docs:*"] } } }));
  expect(message).toContain('docs: is not a known field. If it is a server, move it under "servers".');
});
