import { existsSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, expect, it } from "vitest";
import { runCli, startCli } from "../support/cli.ts";
import { gatewayClient, serveProcess } from "../support/gateway.ts";
import { ANSWERS, ERAS, mcpClient } from "../support/mcp-clients.ts";
import { protectedServer } from "../support/oauth.ts";
import { textOf } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { fixtureServer, journal, puppet } from "../support/servers.ts";
import { startPostgres } from "./postgres.ts";
import { roundRobin } from "./round-robin.ts";

let postgres: Awaited<ReturnType<typeof startPostgres>>;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres?.remove());

const newDatabase = async () => ({ TOOLRACK_DATABASE_URL: await postgres.newDatabase() });
const statusOf = async (answer) => (await answer).status;
const times = (count, make) => Promise.all(Array.from({ length: count }, (_, index) => make(index)));
const limitedTo = (rpm_limit) => ({ rpm_limit, object_permission: { mcp_servers: ["s"] } });

/** Two gateways that start together, each with a home of its own. */
async function replicas(config: object, env?: object) {
  const shared = env ?? (await newDatabase());
  const [a, b] = await times(2, () => serveProcess(config, shared));
  const proxy = await roundRobin([a.url, b.url]);
  const keyOnBoth = async (grant) => {
    const key = await a.key(grant);
    await expect.poll(() => statusOf(b.send(key, "/mcp-rest/tools/list"))).toBe(200);
    return key;
  };
  return { a, b, proxy, front: gatewayClient(proxy.url), keyOnBoth };
}

async function duringOutage(work: () => Promise<void>) {
  await postgres.stop();
  try {
    await work();
  } finally {
    await postgres.start();
  }
}

async function logIn(config: object, env: object) {
  const cwd = scratch({ "toolrack.json": config });
  const { output, finished } = startCli(["login", "-c", "toolrack.json", "docs", "--no-browser"], { cwd, env });
  await expect.poll(() => output.stderr).toContain("Paste");
  await fetch(/http:\S+/.exec(output.stderr)[0]);
  expect(await finished).toMatchObject({ code: 0 });
  return cwd;
}

it("keeps another project and a copy apart on one database, and knows a new container by its path", async () => {
  const database = await newDatabase();
  const config = { servers: { s: puppet() }, agents: { review: { tools: ["s:*"] } } };
  const edited = { ...config, max_output_chars: 5000 };
  const first = await serveProcess(config, database);
  const key = await first.key({ agent: "review" });
  const statusAt = async (starting) => statusOf((await starting).send(key, "/mcp-rest/tools/list"));
  expect(await statusAt(serveProcess(config, { ...database, TOOLRACK_HOME: join(first.cwd, ".toolrack") }))).toBe(401);
  expect(await statusAt(serveProcess({ ...config, max_output_chars: 9000 }, database))).toBe(401);
  first.child.kill("SIGKILL");
  writeFileSync(first.configPath, JSON.stringify(edited));
  expect(await statusAt(serveProcess(edited, { ...database, TOOLRACK_HOME: scratch() }, first.cwd))).toBe(200);
});

it("shares keys, approvals and cut outputs between replicas that start together on an empty database", async () => {
  const seen = journal();
  const { a, b } = await replicas({
    servers: { s: puppet({ journal: seen.path }) },
    agents: { bot: { tools: ["s:*"], max_output_chars: 20 } },
    rules: [{ tools: ["s:pid"], effect: "ask" }],
  });
  const key = await a.key({ agent: "bot" });
  expect(await statusOf(b.call(key, "s:echo"))).toBe(200);

  const held = a.call(key, "s:pid");
  const pending = async () => (await b.admin("/admin/approvals")).json.approvals;
  await expect.poll(pending).toHaveLength(1);
  await b.admin(`/admin/approvals/${(await pending())[0].id}/approve`, {});
  expect(await statusOf(held)).toBe(200);

  const [onA, onB] = await times(2, (index) => mcpClient("newer", { url: `${[a, b][index].url}/mcp`, key }));
  const [, note] = (await onA.call("s__repeat", { unit: "0123456789", times: 3 })).content;
  const rest = await onB.call("read_output", JSON.parse(/call read_output with (.*)/.exec(note.text)[1]));
  expect(textOf(rest)).toBe("0123456789");
  expect(seen.of("tools/call").map(({ params }) => params.name)).toEqual(["echo", "pid", "repeat"]);

  await a.admin("/key/delete", { keys: [key] });
  await expect.poll(() => statusOf(b.call(key, "s:echo"))).toBe(401);
});

it("serves clients of both eras, and a newer server's input rounds, from alternating replicas", async () => {
  const servers = { s: puppet(), t: fixtureServer("talkative.mjs", { era: "newer" }) };
  const { proxy, keyOnBoth } = await replicas({ servers });
  const target = { url: `${proxy.url}/mcp`, key: await keyOnBoth(["s", "t"]) };
  for (const era of ERAS) {
    const { names, call } = await mcpClient(era, target);
    for (const _ of [1, 2]) expect(await names()).toEqual(expect.arrayContaining(["s__echo", "t__echo"]));
    for (const _ of [1, 2]) expect(textOf(await call("s__echo", { era }))).toBe(JSON.stringify({ era }));
    expect(proxy.answerers(`"era":"${era}"`).size).toBe(2);
  }
  const answered = await (await mcpClient("newer", target)).call("t__ask", { kind: "elicit" });
  expect(JSON.parse(textOf(answered))).toEqual(ANSWERS["elicitation/create"]);
  expect(proxy.answerers('"kind":"elicit"').size).toBe(2);
});

it("counts a key's minute once for all replicas, falls back to each one's count, and loses no key", async () => {
  const { a, b, front, keyOnBoth } = await replicas({ servers: { s: puppet() } });
  const admitted = async (key) => {
    const answers = await times(20, () => front.call(key, "s:echo"));
    const refused = answers.filter(({ status }) => status !== 200);
    for (const { status, headers } of refused) expect([status, headers.has("retry-after")]).toEqual([429, true]);
    return answers.length - refused.length;
  };
  const [before, during, plain] = await times(3, (index) => keyOnBoth(index < 2 ? limitedTo(5) : ["s"]));
  expect(await admitted(before)).toBe(5);

  await duringOutage(async () => expect([await admitted(during), await admitted(plain)]).toEqual([10, 20]));

  for (const gateway of [a, b]) {
    await expect.poll(async () => (await gateway.admin("/key/list")).json.keys).toHaveLength(3);
    expect(await statusOf(gateway.call(plain, "s:echo"))).toBe(200);
  }
  await expect.poll(async () => admitted(await keyOnBoth(limitedTo(5)))).toBe(5);
});

it("shares a login, refreshes it once, and keeps using it while the database is away", async () => {
  const { server, issuer } = await protectedServer();
  const [config, env] = [{ servers: { docs: { url: server.url } } }, await newDatabase()];
  expect(existsSync(join(await logIn(config, env), ".toolrack", "oauth"))).toBe(false);
  const { front, keyOnBoth } = await replicas(config, env);
  const key = await keyOnBoth(["docs"]);
  const echoes = () => times(10, () => statusOf(front.call(key, "docs:echo", { text: "hi" })));
  expect(await echoes()).toEqual(Array(10).fill(200));

  issuer.access.clear();
  expect(await echoes()).toEqual(Array(10).fill(200));
  expect(issuer.grants("refresh_token")).toHaveLength(1);

  await duringOutage(async () => {
    // A login is read again once it is a second old.
    await new Promise((later) => setTimeout(later, 1100));
    expect(await echoes()).toEqual(Array(10).fill(200));
  });

  const elsewhere = { cwd: scratch({ "toolrack.json": config }), env };
  expect(await runCli(["-c", "toolrack.json", "status"], elsewhere)).toMatchObject({ code: 0 });
  expect((await runCli(["-c", "toolrack.json", "logout", "docs"], elsewhere)).stdout).toContain("revoked its tokens");
  await expect.poll(async () => (await front.call(key, "docs:echo", { text: "hi" })).text).toContain("toolrack login");
});

it("fails only the calls in flight on a replica that is killed, and runs none twice", async () => {
  const WORKERS = 8;
  const seen = journal();
  const { a, front, keyOnBoth } = await replicas({ servers: { s: puppet({ journal: seen.path }) } });
  const key = await keyOnBoth(["s"]);
  const received = () => seen.of("tools/call").map(({ params }) => params.arguments.n);
  const stranded = a.call(key, "s:hang", { n: -1 }).catch(() => "failed");
  await expect.poll(received).toEqual([-1]);

  const calls = [];
  let [next, isDead] = [0, false];
  a.child.once("exit", () => {
    isDead = true;
  });
  const work = async (until) => {
    while (next < until) {
      const [n, isLate] = [next++, isDead];
      if (n === 100) a.child.kill("SIGKILL");
      calls.push({ n, isLate, status: await statusOf(front.call(key, "s:slow", { n })) });
    }
  };
  await times(WORKERS, () => work(200));
  await expect.poll(() => isDead).toBe(true);
  await times(WORKERS, () => work(240));

  const failed = calls.filter(({ status }) => status !== 200);
  expect(await stranded).toBe("failed");
  expect(failed.filter(({ status, isLate }) => isLate || status !== 502)).toEqual([]);
  expect(received()).toHaveLength(new Set(received()).size);
  expect(received()).toEqual(expect.arrayContaining(calls.filter(({ status }) => status === 200).map(({ n }) => n)));
});
