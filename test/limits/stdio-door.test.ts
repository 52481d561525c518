/** The limits on a message to `toolrack serve --stdio`. */

import { expect, it } from "vitest";
import { scratch } from "../support/scratch.ts";
import { MIB, nested, runCapped, tryLimits } from "./capped.ts";

const ping = (id: number, value = "0") => `{"jsonrpc":"2.0","id":${id},"method":"ping","params":{"a":${value}}}`;

/** What comes of a ping with this value in it. The next ping must be answered too. */
async function pinged(value: string, cwd: string) {
  const { stdout, stderr, code } = await runCapped(["serve", "--stdio"], cwd, `${ping(1, value)}\n${ping(2)}\n`);
  expect(code, stderr).toBe(0);
  const answers = stdout.split("\n", 2).map((line) => JSON.parse(line));
  const [first, second] = answers.sort((a, b) => a.id - b.id);
  expect([first.id, second]).toEqual([1, { jsonrpc: "2.0", id: 2, result: {} }]);
  return first.error?.message ?? "answered";
}

tryLimits(
  [
    {
      name: "a message may have 32 MiB",
      attempt: (bytes, cwd) => pinged(`"${"x".repeat(bytes - ping(1, '""').length)}"`, cwd),
      within: [32 * MIB, "answered"],
      beyond: [400 * MIB, expect.stringContaining("over the limit of 32 MiB")],
    },
    {
      name: "a message may nest 200 levels",
      attempt: (levels, cwd) => pinged(nested(levels - 2), cwd),
      within: [200, "answered"],
      beyond: [1_000_000, expect.stringContaining("deeper than the limit of 200")],
    },
    {
      name: "a message may hold 1,200,000 lists and objects",
      attempt: (count, cwd) => pinged(`[${"{},".repeat(count - 3)}0]`, cwd),
      within: [1_200_000, "answered"],
      beyond: [11_000_000, expect.stringContaining("over 2,500,000 values")],
    },
  ],
  () => scratch({ "toolrack.json": { servers: {} } }),
);

it("names a refused request by its id, wherever that stands", async () => {
  const params = `"params":{"id":7,"a":[${"[],".repeat(2_000_000)}0],"b":{"id":8}}`;
  const rest = '"jsonrpc":"2.0","method":"ping"';
  const requests = {
    '"req:4"': `{"id":"req:4",${rest},${params}}`,
    "9007199254740993": `{${rest},"id":9007199254740993,${params}}`,
    "-3": `{${params}, "id" : -3, ${rest}}`,
    null: `{${rest},${params}}`,
  };
  const cwd = scratch({ "toolrack.json": { servers: {} } });
  const { stdout } = await runCapped(["serve", "--stdio"], cwd, Object.values(requests).join("\n"));
  expect(stdout.match(/(?<="id":)[^,]+/g)).toEqual(Object.keys(requests));
});
