// Holds the figures to their targets, and prints them.
import { NEIGHBOURS } from "./neighbours.mjs";
import { SIZES } from "./sizes.mjs";
import { doubtAbout } from "./visit.mjs";

const MIB = 2 ** 20;
const LEAST_SHARE = 1 / 3;
const SLOWEST_MS = 1000;
const HEAP_SLACK = 16 * MIB;
/** "About ten times", with room for the noise in a short measurement. */
const MOST_GROWTH = 12;

const whole = (value) => (Number.isFinite(value) ? Math.round(value).toLocaleString("en") : "-");
const verdict = (misses) => (misses.length === 0 ? "met" : `MISSED: ${misses.join("; ")}`);
const line = (widths, [name, ...cells], last) =>
  `${name.padEnd(16)}${cells.map((cell, at) => cell.padStart(widths[at])).join("")}  ${last}`.trimEnd();
const neighbourLine = (cells, last = "") => line([8, 8, 7, 12, 9, 17, 17], cells, last);
const sizeLine = (cells, last = "") => line([22, 14, 7, 14, 7], cells, last);

export const hasReturned = (before, after) => after.heap <= before.heap + HEAP_SLACK;

export function neighbourMisses(name, { alone, beside, slowestMs, fate, faults, before, after, deeds }) {
  const doubt = deeds && doubtAbout(name, deeds);
  return [
    fate !== "lived" && `the gateway ${fate}`,
    !(beside / alone >= LEAST_SHARE) && "share",
    slowestMs >= SLOWEST_MS && "slowest call",
    fate === "lived" && faults.length > 0 && `${faults.length} good calls failed, the first with ${faults[0]}`,
    after && !hasReturned(before, after) && "memory did not return",
    fate === "lived" && !deeds && "the neighbour's last round did not end",
    doubt && `the deed is in doubt, since ${doubt}`,
    deeds?.longestRoundMs > NEIGHBOURS[name].longestRoundMs && `its call took ${whole(deeds.longestRoundMs)} ms`,
  ].filter(Boolean);
}

export const NEIGHBOUR_HEADING = [
  "The good key's calls a second, alone and beside each neighbour. Memory is in MiB: before/peak/afterwards.",
  "Targets: a share of at least a third, no call of 1 s, and a gateway that lives and whose live heap returns.",
  neighbourLine(["", "alone", "beside", "share", "slowest ms", "gateway", "live heap", "resident"]),
].join("\n");

export function neighbourRow(name, figures) {
  const { alone, beside, slowestMs, fate, before, peak, after, deeds } = figures;
  const memory = (gauge) => [before, peak, after].map((reading) => whole(reading?.[gauge] / MIB)).join("/");
  const cells = [name, whole(alone), whole(beside), (beside / alone).toFixed(2), whole(slowestMs), fate];
  const evidence = Object.entries(deeds?.outcomes ?? {}).map(([outcome, count]) => `${whole(count)} × ${outcome}`);
  if (deeds?.tally) evidence.push(`${whole(deeds.tally)} in its server's tally`);
  const row = neighbourLine([...cells, memory("heap"), memory("rss")], verdict(neighbourMisses(name, figures)));
  return `${row}\n    It ${NEIGHBOURS[name].does}: ${evidence.join(", ") || "no report"}`;
}

export const SIZE_HEADING = [
  `\nWork of the usual size/ten times that. Target: at most ${MOST_GROWTH} times the time and the rise in resident memory.`,
  sizeLine(["", "usual size", "ms", "ratio", "MiB", "ratio"]),
].join("\n");

export function sizeMisses([usual, tenfold]) {
  const failure = usual.failure ?? tenfold.failure;
  if (failure) return [failure];
  return ["time", "memory"].filter((figure) => !(tenfold[figure] / usual[figure] <= MOST_GROWTH));
}

export function sizeRow(name, [usual, tenfold]) {
  const pair = (figure, unit) => [
    `${whole(usual[figure] / unit)}/${whole(tenfold[figure] / unit)}`,
    (tenfold[figure] / usual[figure]).toFixed(1).replace("NaN", "-"),
  ];
  const size = `${whole(SIZES[name].usual)} ${SIZES[name].unit}`;
  return sizeLine([name, size, ...pair("time", 1), ...pair("memory", MIB)], verdict(sizeMisses([usual, tenfold])));
}
