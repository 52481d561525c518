// What ten times the servers cost `list` and `import`, and what stays in memory after racks are closed.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { parseArgs } from "node:util";
import { MACHINE, median } from "./measure.mjs";

const MOST_RATIO = 12;
const CLOSED_RACKS = 20;
const MOST_MB_STAYING = 5;
/** An addition below `noise` counts as that much, or a ratio would be one of two accidents. */
const MEASURES = {
  wall: { unit: "ms", noise: 100 },
  cpu: { unit: "ms", noise: 100 },
  memory: { unit: "MB", noise: 10 },
};

const here = (path) => fileURLToPath(new URL(path, import.meta.url));
const { values: flags, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    servers: { type: "string" },
    rounds: { type: "string", default: "5" },
    toolrack: { type: "string", default: here("..") },
  },
});
const dist = resolve(flags.toolrack, "dist");
const scratch = mkdtempSync(join(tmpdir(), "toolrack-bench-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));

/** Loaded into the command, since the system would add the use of its servers to what it tells a parent. */
const reporter = join(scratch, "report-usage.cjs");
writeFileSync(
  reporter,
  `process.on("exit", () => require("node:fs").writeFileSync("usage.json", JSON.stringify(process.resourceUsage())));`,
);

function node(cwd, args) {
  const env = { PATH: process.env.PATH, HOME: cwd, TOOLRACK_HOME: join(cwd, "home") };
  const { status, stdout, stderr } = spawnSync(process.execPath, args, {
    cwd,
    env,
    encoding: "utf8",
    maxBuffer: 2 ** 28,
  });
  assert.equal(status, 0, stderr);
  return stdout;
}

/** Runs a command, which must print one line that matches `line` for each server. */
function toolrack(cwd, args, line, servers) {
  const began = performance.now();
  const output = node(cwd, ["--require", reporter, join(dist, "cli/main.js"), ...args]);
  const wall = performance.now() - began;
  assert.equal(output.match(line)?.length, servers);
  const { userCPUTime, systemCPUTime, maxRSS } = JSON.parse(readFileSync(join(cwd, "usage.json"), "utf8"));
  return { wall, cpu: (userCPUTime + systemCPUTime) / 1000, memory: maxRSS / 1024 };
}

function folderWith(config) {
  const folder = mkdtempSync(join(scratch, "run-"));
  writeFileSync(join(folder, "source.json"), JSON.stringify(config, null, 2));
  return folder;
}

/** Each has other arguments, since equal servers would share one file of the cache. */
function lightServers(count, start) {
  const entry = (index) => ({ command: "sh", args: [here("light-server.sh"), String(index)], start });
  return Object.fromEntries(Array.from({ length: count }, (_, index) => [`s${index}`, entry(index)]));
}

function list(count, start, { isCached = false } = {}) {
  const cwd = folderWith({ servers: lightServers(count, start) });
  const run = () => toolrack(cwd, ["--config", "source.json", "list"], /^s\d+:ping/gm, count);
  if (isCached) run();
  return run();
}

function importInto(file, count) {
  const servers = lightServers(count);
  const restricted = Object.keys(servers).filter((_, index) => index % 10 === 0);
  const cwd = folderWith({
    servers,
    agents: Object.fromEntries(restricted.map((name) => [`for-${name}`, { tools: [`${name}:*`] }])),
    rules: restricted.map((name) => ({ tools: [`${name}:ping`], effect: "deny" })),
  });
  return toolrack(cwd, ["--config", file, "import", "source.json"], /: s\d+ added$/gm, count);
}

function judge(isMet) {
  if (!isMet) process.exitCode = 1;
  return isMet ? "met" : "MISSED";
}

function compare(title, usualSize, run) {
  const size = Number(flags.servers ?? usualSize);
  const sizes = [1, size, 10 * size];
  const rounds = Array.from({ length: Number(flags.rounds) }, () => sizes.map((count) => run(count)));
  console.log(`\n${title}: ${sizes.join(", ")} servers`);
  for (const [name, { unit, noise }] of Object.entries(MEASURES)) {
    const figures = sizes.map((_, index) => median(rounds.map((round) => round[index][name])));
    const [one, few, many] = figures;
    const ratio = Math.max(many - one, noise) / Math.max(few - one, noise);
    const columns = figures.map((figure) => `${figure.toFixed(0).padStart(6)} ${unit}`).join("");
    const ratios = `whole ${(many / few).toFixed(1)}, added ${ratio.toFixed(1)}`;
    console.log(`  ${name.padEnd(6)}${columns}   ratio: ${ratios}   ${judge(ratio <= MOST_RATIO)}`);
  }
}

function closeRacks(start) {
  const program = `
    import { setTimeout as sleep } from "node:timers/promises";
    import { openRack } from ${JSON.stringify(pathToFileURL(join(dist, "index.js")).href)};
    const logger = { debug() {}, info() {}, warn: console.error, error: console.error };
    async function heapAfter(racks) {
      for (let count = 0; count < racks; count += 1) {
        const rack = await openRack({ config: "source.json", logger });
        await rack.view().call("s0:ping", {});
        await rack.close();
      }
      await sleep(1000);
      gc();
      return process.memoryUsage().heapUsed;
    }
    const warm = await heapAfter(1);
    console.log((await heapAfter(${CLOSED_RACKS})) - warm);`;
  const cwd = folderWith({ servers: lightServers(30, start) });
  const staying = Number(node(cwd, ["--expose-gc", "--input-type=module", "--eval", program])) / 2 ** 20;
  console.log(`  ${start.padEnd(6)}${staying.toFixed(1).padStart(6)} MB   ${judge(staying <= MOST_MB_STAYING)}`);
}

const PARTS = {
  list() {
    compare("list, eager", 50, (count) => list(count, "eager"));
    compare("list, lazy for the first time", 50, (count) => list(count, "lazy"));
    compare("list, lazy from the cache", 50, (count) => list(count, "lazy", { isCached: true }));
  },
  import() {
    compare("import into YAML", 300, (count) => importInto("toolrack.yaml", count));
    compare("import into JSON", 300, (count) => importInto("toolrack.json", count));
  },
  closed() {
    console.log(`\nLive heap that stays after ${CLOSED_RACKS} closed racks (target: at most ${MOST_MB_STAYING} MB)`);
    for (const start of ["eager", "lazy"]) closeRacks(start);
  },
};

const parts = positionals.length > 0 ? positionals : Object.keys(PARTS);
for (const part of parts) assert(Object.hasOwn(PARTS, part), `${part} is none of ${Object.keys(PARTS).join(", ")}`);
console.log(`${MACHINE}; medians of ${flags.rounds}; target: at most ${MOST_RATIO} times what is added to one server`);
for (const part of parts) PARTS[part]();
