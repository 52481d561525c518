import { median } from "../measure.mjs";

const shown = (value) => value.toLocaleString("en", { maximumFractionDigits: value < 100 ? 1 : 0 });

/** Ratios are taken within a round, since a shared machine's speed drifts between them. */
function ratios(rounds, figure, of, over) {
  return rounds.map((round) => round[of][figure] / round[over][figure]);
}

/** `rounds` holds each contestant's figures for each round. The first contestant and figure are the yardstick. */
export function report({ title, targets }, rounds) {
  const names = Object.keys(rounds[0]);
  const figures = Object.keys(rounds[0][names[0]]);
  const rows = names.map((name) => [
    name,
    ...figures.map((figure) => shown(median(rounds.map((round) => round[name][figure])))),
    median(ratios(rounds, figures[0], name, names[0])).toFixed(2),
  ]);
  const nameWidth = Math.max(...names.map((name) => name.length));
  const table = [["", ...figures, "ratio"], ...rows].map(
    ([name, ...cells]) => name.padEnd(nameWidth) + cells.map((cell) => cell.padStart(13)).join(""),
  );
  const played = targets.filter(({ over }) => names.includes(over));
  const verdicts = played.map(({ of = "Toolrack", figure, over, atLeast = 0, atMost = Infinity }) => {
    const all = ratios(rounds, figure, of, over);
    const [ratio, least, most] = [median(all), Math.min(...all), Math.max(...all)];
    const verdict = ratio >= atLeast && ratio <= atMost ? "met   " : "MISSED";
    const bound = atLeast ? `at least ${atLeast}` : `at most ${atMost}`;
    const spread = `${least.toFixed(2)} to ${most.toFixed(2)}`;
    return `${verdict}  ${figure} of ${of} over ${over}: ${ratio.toFixed(2)} (${spread}); the target is ${bound}`;
  });
  return [title, ...table, ...verdicts, ""].join("\n");
}
