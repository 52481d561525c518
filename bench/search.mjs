// Search quality, speed and saved tokens. The folder holds catalog.json ({server: [tool]}) and queries.json
// ([{query, accept: [tool name]}]).
import assert from "node:assert/strict";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { tokensOf } from "../dist/catalog/catalog.js";
import { openRack } from "../dist/index.js";
import { toolboxOf } from "../dist/rack/toolbox.js";
import { MACHINE, median } from "./measure.mjs";

const ROUNDS = 5;
const TARGETS = { first: 36 / 50, topFive: 46 / 50, milliseconds: 5, saved: 0.95 };

const [folder] = process.argv.slice(2);
if (!folder) {
  console.error("Usage: node bench/search.mjs FOLDER (with catalog.json and queries.json)");
  process.exit(2);
}
const read = (name) => JSON.parse(readFileSync(join(folder, name), "utf8"));
const [catalog, queries] = [Object.entries(read("catalog.json")), read("queries.json")];
const logger = { debug() {}, info() {}, warn: console.error, error: console.error };

// One listener plays every server, since hundreds of processes would measure the machine's memory.
const listener = createServer(async (request, response) => {
  if (request.method !== "POST") return response.writeHead(405).end();
  const { id, method } = await json(request);
  if (id === undefined) return response.writeHead(202).end();
  const [name, tools] = catalog[request.url.slice(1)];
  const result = {
    initialize: { protocolVersion: "2025-06-18", capabilities: { tools: {} }, serverInfo: { name, version: "1" } },
    "tools/list": { tools },
  }[method];
  const answer = result ? { result } : { error: { code: -32601, message: "Method not found" } };
  response
    .writeHead(200, { "content-type": "application/json" })
    .end(JSON.stringify({ jsonrpc: "2.0", id, ...answer }));
}).listen(0, "127.0.0.1");
await once(listener, "listening");

async function openCopies(copies) {
  const servers = {};
  for (let copy = 0; copy < copies; copy += 1) {
    for (const [at, [name]] of catalog.entries()) {
      const url = `http://127.0.0.1:${listener.address().port}/${at}`;
      servers[name.replaceAll(" ", "-") + (copy ? `-${copy}` : "")] = { url, type: "http" };
    }
  }
  const agents = { searcher: { tools: ["*:*"], expose: "search" } };
  const rack = await openRack({ config: { servers, agents }, logger });
  const view = rack.view({ agent: "searcher" });
  const size = (await view.list()).length;
  assert.equal(size, copies * catalog.flatMap(([, tools]) => tools).length);
  return { rack, view, size };
}

async function timed(work) {
  const [cpu, began] = [process.cpuUsage(), performance.now()];
  await work();
  const { user, system } = process.cpuUsage(cpu);
  return { wall: performance.now() - began, cpu: (user + system) / 1000 };
}

async function reportSpeed({ view, size }) {
  const build = await timed(() => view.search(queries[0].query));
  const times = [];
  for (let round = 0; round < ROUNDS; round += 1) {
    for (const { query } of queries) times.push(await timed(() => view.search(query, { limit: 5 })));
  }
  for (const clock of ["wall", "cpu"]) {
    const sorted = times.map((time) => time[clock]).sort((a, b) => a - b);
    const p95 = sorted[Math.floor(sorted.length * 0.95)];
    console.log(
      `${size} tools, ${clock}: median ${median(sorted).toFixed(2)} ms, p95 ${p95.toFixed(2)} ms, first search (builds the index) ${build[clock].toFixed(0)} ms`,
    );
  }
  return median(times.map(({ wall }) => wall));
}

function judge(line, isMet) {
  console.log(`${line}${isMet ? "" : "  MISSED"}`);
  if (!isMet) process.exitCode = 1;
}

console.log(MACHINE);
const single = await openCopies(1);
const elapsed = await reportSpeed(single);
judge(`median search ${elapsed.toFixed(2)} ms (target: under ${TARGETS.milliseconds})`, elapsed < TARGETS.milliseconds);

const places = [];
for (const { query, accept } of queries) {
  places.push((await single.view.search(query, { limit: 5 })).findIndex(({ name }) => accept.includes(name)));
}
const hits = { first: places.filter((at) => at === 0).length, topFive: places.filter((at) => at >= 0).length };
for (const [key, label] of Object.entries({ first: "top-1", topFive: "top-5" })) {
  const share = hits[key] / queries.length;
  judge(`${label} ${hits[key]} of ${queries.length} (target: ${TARGETS[key] * 100}%)`, share >= TARGETS[key]);
}

const upFront = async (view) => (await toolboxOf(view).definitions()).reduce((sum, tool) => sum + tokensOf(tool), 0);
const [all, few] = [await upFront(single.rack.view()), await upFront(single.view)];
const saved = 1 - few / all;
judge(
  `up-front tokens ${all}, with expose: search ${few}: ${(saved * 100).toFixed(1)}% saved (target: ${TARGETS.saved * 100}%)`,
  saved >= TARGETS.saved,
);
await single.rack.close();

const tenfold = await openCopies(10);
await reportSpeed(tenfold);
await tenfold.rack.close();
listener.close();
