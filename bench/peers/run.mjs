// npm run bench -- [WORK...] [--rounds N] [--seconds S] [--against DIR] [--no-peers]
import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { parseArgs } from "node:util";
import { MACHINE } from "../measure.mjs";
import { installPeers } from "./install.mjs";
import { cliOf } from "./relays.mjs";
import { report } from "./report.mjs";
import { Stage } from "./stage.mjs";
import { WORK } from "./work.mjs";

const WARM_UP_ROUNDS = 4;

const { values, positionals } = parseArgs({
  allowPositionals: true,
  options: {
    rounds: { type: "string", default: "9" },
    seconds: { type: "string", default: "1" },
    against: { type: "string" },
    "no-peers": { type: "boolean" },
    isolated: { type: "boolean" },
  },
});
const [roundCount, seconds] = [Number(values.rounds), Number(values.seconds)];
const chosen = positionals.length > 0 ? positionals : Object.keys(WORK);
const peers = !values["no-peers"];
// npm runs a script in the package's folder, and keeps the one where the command was typed in INIT_CWD.
const against = values.against && cliOf(resolve(process.env.INIT_CWD ?? ".", values.against));

function refuse(message) {
  console.error(message);
  process.exit(2);
}

if (!chosen.every((name) => name in WORK) || !(roundCount >= 1) || process.platform !== "linux") {
  const flags = "[--rounds N] [--seconds S] [--against DIR] [--no-peers]";
  refuse(`Usage, on Linux: npm run bench -- [${Object.keys(WORK).join(" ")}] ${flags}`);
}
if (!(Number.isInteger(seconds) && seconds >= 1)) refuse("--seconds takes a whole number from 1, as wrk does.");
if (against && !existsSync(against)) {
  refuse(`${against} does not exist. --against takes a checkout of Toolrack in which "npm ci" has run.`);
}
if (spawnSync("wrk", ["--version"]).error) {
  refuse('The benchmark makes its load with wrk, which is not on PATH. On Debian, run "apt-get install wrk".');
}

// Some peers listen on every interface and call home, so all of it runs where there is only loopback.
if (!values.isolated) {
  if (peers) installPeers();
  const namespaces = process.getuid() === 0 ? ["--net"] : ["--net", "--map-root-user"];
  const inside = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh", ...process.argv, "--isolated"];
  const { status, error } = spawnSync("unshare", [...namespaces, ...inside], { stdio: "inherit" });
  if (error) throw error;
  process.exit(status ?? 1);
}

async function playRound(contestants, first) {
  const names = Object.keys(contestants);
  const figures = Object.fromEntries(names.map((name) => [name, undefined]));
  // Each round begins with another, so that none always follows the same one.
  for (const turn of names.keys()) {
    const name = names[(first + turn) % names.length];
    figures[name] = await contestants[name]({ seconds });
  }
  return figures;
}

let stage;
process.once("SIGINT", () => stage.clear().finally(() => process.exit(130)));

console.log(`${MACHINE}. Medians of ${roundCount} interleaved rounds, after ${WARM_UP_ROUNDS} to warm up.\n`);
for (const name of chosen) {
  stage = new Stage();
  try {
    const contestants = await WORK[name].contestants(stage, { peers, against });
    const rounds = [];
    while (rounds.length < WARM_UP_ROUNDS + roundCount) rounds.push(await playRound(contestants, rounds.length));
    for (const check of stage.checks) await check();
    console.log(report(WORK[name], rounds.slice(WARM_UP_ROUNDS)));
  } finally {
    await stage.clear();
  }
}
