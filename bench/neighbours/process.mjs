// The process of one neighbour: process.mjs NAME URL FOLDER. It takes its orders from visit.mjs.
import { EventEmitter } from "node:events";
import { rmSync, statSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";
import { Caller, callBody } from "./caller.mjs";
import { NEIGHBOURS } from "./neighbours.mjs";
import { localServer, tallyFile } from "./shapes.mjs";

const [name, url, folder] = process.argv.slice(2);
const { arrive, tallied } = NEIGHBOURS[name];
const callers = [];
const orders = new EventEmitter();
let asked = 0;

process.on("disconnect", () => process.exit());
process.on("message", ({ event, value }) => orders.emit(event, value));
const fromParent = (event) => new Promise((resolve) => orders.once(event, resolve));

/** Only the parent has the config file and the admin key. */
function askParent(event, value) {
  process.send({ event, value, id: ++asked });
  return fromParent(asked);
}

const scene = {
  stopped: fromParent("stop"),
  server: (role, size) => localServer(folder, role, size),
  tally: (role) => statSync(tallyFile(folder, role), { throwIfNoEntry: false })?.size ?? 0,
  configure: (config) => askParent("configure", config),
  async key(servers, settings) {
    const caller = new Caller(
      url,
      await askParent("key", { object_permission: { mcp_servers: servers }, ...settings }),
    );
    callers.push(caller);
    return caller;
  },
  /** Only a server that has listed its tools can say that one is unknown. */
  async ready(caller, servers) {
    for (const server of servers)
      while ((await caller.call(callBody(`${server}:?`))) !== "unknown_tool") await sleep(50);
  },
  /** Adds one server, and returns the caller of a key that is granted it. */
  async settle(role, { name = role, size, rules } = {}) {
    await scene.configure({ servers: { [name]: scene.server(role, size) }, rules });
    const caller = await scene.key([name]);
    await scene.ready(caller, [name]);
    return caller;
  },
};

if (tallied) rmSync(tallyFile(folder, tallied), { force: true });
const { round, leave } = await arrive(scene);
process.send({ event: "arrived" });
await fromParent("start");

const deeds = { outcomes: {}, longestRoundMs: 0 };
let isStopped = false;
scene.stopped.then(() => {
  isStopped = true;
});
do {
  const began = performance.now();
  const outcome = await round().catch((error) => error.code ?? error.message);
  deeds.outcomes[outcome] = (deeds.outcomes[outcome] ?? 0) + 1;
  deeds.longestRoundMs = Math.max(deeds.longestRoundMs, performance.now() - began);
} while (!isStopped);
// On a busy machine, a round that reads no answer can end before its request has reached the server.
for (let waits = 0; tallied && scene.tally(tallied) === 0 && waits < 100; waits += 1) await sleep(50);
await leave?.();
for (const caller of callers) caller.hangUp();
process.send({ event: "left", value: { ...deeds, tally: tallied && scene.tally(tallied) } });
