// A trial is one run of one contestant. It checks every reply, and returns its figures.
import assert from "node:assert/strict";
import { setTimeout as sleep } from "node:timers/promises";
import { median, milliseconds } from "../measure.mjs";
import { requestTemplates, runWrk } from "./load.mjs";
import { toolName } from "./relays.mjs";

/** Long enough for a relay to finish the calls that wrk left, and for Toolrack to write its last audit rows. */
const SETTLE_MS = 150;

let serial = 0;

const uniqueText = () => `call ${++serial}.`;

export function underLoad(stage, { port, requests, usage, countCalls }) {
  const templates = stage.file(`${++serial}.requests`, requestTemplates(port, requests));
  return async ({ seconds }) => {
    const before = usage();
    const { sent, answered, microseconds } = await runWrk(port, templates, seconds);
    countCalls?.({ sent, answered });
    await sleep(SETTLE_MS);
    const { cpuMicroseconds, megabytes } = usage();
    return {
      "calls/s": (answered * 1_000_000) / microseconds,
      "CPU µs/call": (cpuMicroseconds - before.cpuMicroseconds) / answered,
      "resident MB": megabytes,
    };
  };
}

function oneAtATime(repeats, work) {
  return async () => {
    const times = [];
    while (times.length < repeats) times.push(await milliseconds(work));
    return { ms: median(times) };
  };
}

export function listing({ list }, toolCount) {
  const names = Array.from({ length: toolCount }, (_, index) => toolName(index)).join();
  return oneAtATime(50, async () => assert.ok((await list()).map(({ name }) => name).join() === names));
}

export function largeResult({ call }, chars) {
  const padding = 'A line of a large result, with "quotes" and the number 1234567.\n';
  const times = Math.ceil(chars / padding.length);
  const expected = padding.repeat(times);
  return oneAtATime(1, async () => {
    const text = uniqueText();
    const echoed = (await call({ text, padding, times })).content[0].text;
    assert.ok(echoed.startsWith(text) && echoed.slice(text.length) === expected);
  });
}

export function command(stage, words, { variables, countCalls } = {}) {
  return oneAtATime(3, async () => {
    const text = uniqueText();
    countCalls?.({ sent: 1, answered: 1 });
    assert.equal((await stage.run([...words, `text=${text}`], variables)).trim(), text);
  });
}

export function emptyCommand(stage) {
  return oneAtATime(3, () => stage.run(["-e", "0"]));
}
