import { execFile } from "node:child_process";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, it } from "vitest";
import { CLI } from "../support/cli.ts";
import { scratch } from "../support/scratch.ts";
import { puppet } from "../support/servers.ts";

const IMAGE = { type: "image", mimeType: "image/png", data: Buffer.alloc(50_000).toString("base64") };

/** Runs a script that has 2 MiB at `disk`, for the home and the temporary folder. The mount is the script's alone. */
async function onSmallDisk(script: string) {
  const cwd = scratch({
    "toolrack.json": { servers: { p: puppet() }, agents: { a: { tools: ["p:*"], max_output_chars: 100 } } },
    "image.json": { result: { content: [{ type: "text", text: "precious" }, IMAGE] } },
  });
  const disk = join(cwd, "disk");
  const env = {
    PATH: process.env.PATH,
    HOME: cwd,
    TOOLRACK_HOME: join(disk, "home"),
    TMPDIR: disk,
    NODE: process.execPath,
    CLI,
  };
  const prelude = `
    mkdir disk && mount -t tmpfs -o size=2m small disk || exit
    toolrack() { "$NODE" "$CLI" "$@"; }
    fill() { cat /dev/zero > disk/filler 2> /dev/null; }`;
  return promisify(execFile)("unshare", ["--mount", "sh", "-c", `${prelude}\n${script}`], { cwd, env });
}

it("gives a result whole when it does not fit, and removes an expired output to make room for the next", async () => {
  const { stdout, stderr } = await onSmallDisk(`
    toolrack call p:repeat times=3000000 | wc -c
    ls disk/home/outputs | wc -l
    head -c 100000 /dev/zero > disk/home/outputs/old && touch -d '2 days ago' disk/home/outputs/old
    fill
    toolrack call p:repeat times=50000 | grep -c 'Output truncated'`);
  expect(stdout).toBe("3000001\n0\n1\n");
  expect(stderr).toContain("so it is not cut: ENOSPC");
});

it("gives the text of a result whose image does not fit", async () => {
  const { stdout } = await onSmallDisk(
    `fill; toolrack call p:reply --args "$(cat image.json)" && ls disk | grep -v home`,
  );
  expect(stdout).toMatch(/^precious\nThe tool has run, but its image\/png.*ENOSPC.*\nfiller\n$/);
});

it("leaves no key when the disk is too full for its file", async () => {
  const { stdout, stderr } = await onSmallDisk(`
    export TOOLRACK_HOME=$PWD/home
    fill
    toolrack keys create --agent a --alias ci > disk/ci.key; echo $?
    toolrack keys list --json`);
  expect(stdout).toBe("2\n[]\n");
  expect(stderr).toMatch(/ENOSPC/);
});

it("leaves a config whole and unlocked when its next text does not fit", async () => {
  const { stdout, stderr } = await onSmallDisk(`
    cp toolrack.json disk; fill
    toolrack --config disk/toolrack.json add q -- run-q; echo $?
    cmp toolrack.json disk/toolrack.json && ls -A disk | grep toolrack`);
  expect(stdout).toBe("2\ntoolrack.json\n");
  expect(stderr).toContain("toolrack.json cannot be edited: ENOSPC");
});

it("answers whole at a gateway whose store has no room for the output, and leaves the disk its room", async () => {
  const { stdout } = await onSmallDisk(`
    key=$(toolrack keys create --agent a)
    "$NODE" "$CLI" serve --port 0 > address & gateway=$!
    trap 'kill $gateway; wait' EXIT
    until grep -q serving address; do kill -0 $gateway || exit; sleep 0.1; done
    export TOOLRACK_URL=$(grep -om1 'http://[0-9.:]*' address) TOOLRACK_KEY=$key
    toolrack call p:repeat times=3000000 | wc -c
    head -c 1000000 /dev/zero > disk/other && rm disk/other && echo room
    toolrack call p:repeat times=50000 | grep -c 'Output truncated'`);
  expect(stdout).toBe("3000001\nroom\n1\n");
});
