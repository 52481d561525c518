// Measures what one bad key or server costs a good key at the same gateway. See docs/reference/performance.md.
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { Command, InvalidArgumentError } from "commander";
import { MACHINE, median } from "../measure.mjs";
import { Gateway } from "../soak/gateway.mjs";
import { Caller } from "./caller.mjs";
import { GoodKey } from "./good-key.mjs";
import { NEIGHBOURS } from "./neighbours.mjs";
import * as report from "./report.mjs";
import { localServer } from "./shapes.mjs";
import { REPEATS, SIZES } from "./sizes.mjs";
import { oneOf, Visit } from "./visit.mjs";

const HEAP_MIB = 400;
const WARM_UP_MS = 1500;
const ALONE_MS = 750;
/** How long anything may take before the gateway counts as stalled. */
const PATIENCE_MS = 10_000;
/** The gateway may rightly make a neighbour wait. */
const LAST_ROUND_MS = 20_000;
const ARRIVAL_MS = 60_000;
const RETURN_SECONDS = 5;
const ALL = [...Object.keys(NEIGHBOURS), ...Object.keys(SIZES)];

function seconds(text) {
  if (!(Number(text) > 0 && Number(text) <= 600))
    throw new InvalidArgumentError("It must be above 0, and at most 600.");
  return Number(text);
}

const command = new Command("bench:neighbours")
  .argument("[name...]", `which to run, of: ${ALL.join(", ")}`, oneOf(ALL))
  .option("--seconds <s>", "how long each neighbour acts", seconds, 3)
  .option("--toolrack <dir>", "another built copy of Toolrack to measure")
  .parse();
const options = command.opts();
const names = command.args.length > 0 ? command.args : ALL;

/** Resolves to nothing if the work fails to end in time, or the gateway ends first. */
function patiently(gateway, work, ms = PATIENCE_MS) {
  return Promise.race([work, gateway.exited.then(() => {}), sleep(ms, undefined, { ref: false })]);
}

/** Each measurement has a new gateway, so that none inherits another's memory. */
async function withGateway(work) {
  const folder = mkdtempSync(join(tmpdir(), "toolrack-neighbours-"));
  const gateway = new Gateway(folder, { toolrack: options.toolrack, heapMib: HEAP_MIB });
  const interrupt = () => {
    gateway.stop("SIGKILL");
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
    process.exit(130);
  };
  process.on("SIGINT", interrupt).on("SIGTERM", interrupt);
  try {
    return await work(gateway, folder);
  } finally {
    await gateway.stop("SIGKILL");
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
    process.off("SIGINT", interrupt).off("SIGTERM", interrupt);
  }
}

async function keyFor(gateway, servers) {
  return (await gateway.admin("/key/generate", { object_permission: { mcp_servers: Object.keys(servers) } })).key;
}

async function memoryAfterwards(gateway, before) {
  for (let waited = 0; ; waited += 1) {
    const after = await patiently(gateway, gateway.measure());
    if (!after || report.hasReturned(before, after) || waited === RETURN_SECONDS) return after;
    await sleep(1000);
  }
}

async function measureNeighbour(name, gateway, folder) {
  const healthy = { healthy: localServer(folder, "echo") };
  await gateway.start({ servers: healthy });
  const good = new GoodKey(gateway.url, await keyFor(gateway, healthy));
  await sleep(WARM_UP_MS);
  const aloneBefore = await good.rateDuring(sleep(ALONE_MS));

  const configure = ({ servers, rules }) => gateway.apply({ servers: { ...healthy, ...servers }, rules });
  const visit = new Visit(name, { gateway, folder, configure });
  try {
    const arrived = visit.arrived().then(() => gateway.measure());
    const before = await patiently(gateway, arrived, ARRIVAL_MS);
    if (!before) throw new Error(`The neighbour ${name} could not be set up.\n${gateway.complaints.join("\n")}`);
    await gateway.measure("watch");
    good.takeSlowestMs();
    visit.start();
    const beside = await good.rateDuring(patiently(gateway, sleep(options.seconds * 1000), 2 ** 30));
    // The peak is asked for first, while the neighbour still has everything open.
    const [peak, deeds] = await Promise.all([
      patiently(gateway, gateway.measure("peak")),
      patiently(
        gateway,
        sleep(100).then(() => visit.stop()),
        LAST_ROUND_MS,
      ),
    ]);
    const slowestMs = good.takeSlowestMs();
    await visit.end();
    const aloneAfter = peak ? await good.rateDuring(sleep(ALONE_MS)) : 0;
    good.stop();
    const after = peak && (await memoryAfterwards(gateway, before));
    const fate = after ? "lived" : await Promise.race([gateway.exited.then(() => "died"), sleep(100, "stalled")]);
    const alone = Math.max(aloneBefore, aloneAfter);
    return { alone, beside, slowestMs, fate, faults: good.faults, before, peak, after, deeds };
  } finally {
    good.stop();
    await visit.end();
  }
}

async function measureSize(name, factor, gateway, folder) {
  const { usual, prepare } = SIZES[name];
  const { servers, request, fewestBytes = 1, close } = await prepare(usual * factor, folder);
  try {
    await gateway.start({ servers });
    const caller = new Caller(gateway.url, await keyFor(gateway, servers));
    const before = await gateway.measure();
    const times = [];
    for (let number = 0; number < REPEATS; number += 1) {
      const began = performance.now();
      const asking = caller.ask(...request(number)).catch(() => {});
      const answer = await patiently(gateway, asking);
      times.push(performance.now() - began);
      if (answer?.outcome !== "ok") return { failure: `the request got ${answer?.outcome ?? "no answer"}` };
      if (answer.bytes < fewestBytes) return { failure: `the answer has only ${answer.bytes} bytes` };
    }
    const peak = await patiently(gateway, gateway.measure("peak"));
    return { time: median(times), memory: peak?.rss - before.rss };
  } finally {
    close?.();
  }
}

console.log(`${MACHINE}; a heap of ${HEAP_MIB} MiB; ${options.seconds} s for each neighbour\n`);
const misses = [];
for (const [index, name] of names.filter((name) => name in NEIGHBOURS).entries()) {
  if (index === 0) console.log(report.NEIGHBOUR_HEADING);
  const figures = await withGateway((gateway, folder) => measureNeighbour(name, gateway, folder));
  console.log(report.neighbourRow(name, figures));
  misses.push(...report.neighbourMisses(name, figures));
}
for (const [index, name] of names.filter((name) => name in SIZES).entries()) {
  if (index === 0) console.log(report.SIZE_HEADING);
  const figures = [];
  for (const factor of [1, 10])
    figures.push(await withGateway((gateway, folder) => measureSize(name, factor, gateway, folder)));
  console.log(report.sizeRow(name, figures));
  misses.push(...report.sizeMisses(figures));
}
process.exit(misses.length === 0 ? 0 : 1);
