import { spawn } from "node:child_process";
import { once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it, onTestFinished } from "vitest";
import { CLI, runCli } from "./support/cli.ts";
import { logInByCli, protectedServer } from "./support/oauth.ts";
import { scratch } from "./support/scratch.ts";

const LIBRARY = new URL("../dist/index.js", import.meta.url).href;
const command = (...words: string[]) => [CLI, ...words];
const host = (code: string) => [
  "--input-type=module",
  "-e",
  `const rack = await (await import("${LIBRARY}")).openRack({ start: "on-demand" });
   setInterval(() => {}, 1000); rack.view().list().catch(() => {}); ${code}`,
];
const CLOSING_HOST = host(`process.once("SIGINT", () => rack.close().then(() => process.exit(7)))`);
const INITIALIZE = { protocolVersion: "2025-11-25", capabilities: {}, clientInfo: { name: "test", version: "1" } };
const LISTING = [
  { id: 1, method: "initialize", params: INITIALIZE },
  { method: "notifications/initialized" },
  { id: 2, method: "tools/list" },
].map((message) => `${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

describe.skipIf(process.platform === "win32")("while an issuer that rotates refresh tokens is answering", () => {
  it.each(
    [
      ["call", command("call", "docs:echo"), ["SIGINT"], 2],
      ["call", command("call", "docs:echo"), ["SIGINT", "SIGINT"], expect.toBeOneOf([2, "SIGINT"])],
      ["list", command("list"), ["SIGTERM"], 2],
      ["status", command("status"), ["SIGHUP"], 2],
      ["lock", command("lock"), ["SIGINT"], 2],
      ["run", command("run", "--", process.execPath, "-e", "setInterval(() => {}, 1000)"), ["SIGINT"], 130],
      ["serve", command("serve", "--port", "0"), ["SIGINT", "SIGINT"], 0],
      ["serve --stdio", command("serve", "--stdio"), ["SIGINT"], 0],
      ["a program that closes its rack and exits", CLOSING_HOST, ["SIGINT"], 7],
      ["a program that listens to no signal", host(""), ["SIGINT"], "SIGINT"],
    ].map(([name, args, signals, end]) => ({ name, args, signals, end })),
  )("$name saves the new token and then ends, after $signals", async ({ args, signals, end }) => {
    const { server, issuer } = await protectedServer();
    // One shared instance, so that a gateway connects before it has a key.
    const cwd = scratch({ "toolrack.json": { servers: { docs: { url: server.url, isolation: "shared" } } } });
    await logInByCli("docs", { cwd });
    issuer.access.clear();

    const env = { PATH: process.env.PATH, HOME: cwd, TOOLRACK_HOME: `${cwd}/.toolrack` };
    const child = spawn(process.execPath, args, { cwd, env, stdio: ["pipe", "ignore", "ignore"] });
    onTestFinished(() => void child.kill("SIGKILL"));
    child.stdin.write(LISTING.join(""));
    issuer.beforeRefreshAnswer = async () => {
      for (const signal of signals) {
        child.kill(signal);
        // Time in which a process that does not wait would end.
        await sleep(400);
      }
    };
    const [code, signal] = await once(child, "exit");

    expect(await runCli(["call", "docs:echo", "text=hi"], { cwd })).toMatchObject({ stdout: "hi\n" });
    expect(issuer.grants("refresh_token")).toHaveLength(1);
    expect(code ?? signal).toEqual(end);
  });
});
