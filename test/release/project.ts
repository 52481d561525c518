/** The project for which release 0.1.0 wrote the files in `written/`, and the services that it talks to. */

import { once } from "node:events";
import { cpSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { onTestFinished } from "vitest";
import { scratch } from "../support/scratch.ts";

export const WRITTEN = join(import.meta.dirname, "written");

/** What the saved outputs hold. */
export const LONG_TEXT = `first é😀\0 ${"0123456789".repeat(30)}\nlast`;

/** A copy of the config, its lockfile and the home, in another folder than they were written in. */
export function copyOfProject() {
  const cwd = scratch({ "puppet.mjs": readFileSync("test/fixtures/servers/puppet.mjs") });
  cpSync(join(WRITTEN, "project"), cwd, { recursive: true });
  cpSync(join(WRITTEN, "home"), join(cwd, ".toolrack"), { recursive: true });
  return cwd;
}

/**
 * A proxy that plays the server `docs` and its issuer. A login is stored under the server's address, and behind a proxy
 * that address needs no free port. The tool `whoami` says which access token it was sent.
 */
export async function docsBehindProxy() {
  const world = { env: { HTTP_PROXY: "" }, access: "access-1", tokenRequests: [] as Record<string, string>[] };
  const results = {
    initialize: () => ({
      protocolVersion: "2025-11-25",
      capabilities: { tools: {} },
      serverInfo: { name: "docs", version: "1" },
    }),
    "tools/list": () => ({ tools: [{ name: "whoami", inputSchema: { type: "object" } }] }),
    "tools/call": () => ({ content: [{ type: "text", text: `token number ${world.access.at(-1)}` }] }),
  };
  const proxy = createServer(async (request, response) => {
    const body = await text(request);
    const json = (value: object) =>
      response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(value));
    if (request.url === "http://localhost/token") {
      world.tokenRequests.push(Object.fromEntries(new URLSearchParams(body)));
      return json({ access_token: world.access, refresh_token: "refresh-2", token_type: "Bearer" });
    }
    if (request.url !== "http://docs.test/mcp" || request.method !== "POST") return response.writeHead(405).end();
    if (request.headers.authorization !== `Bearer ${world.access}`) {
      return response.writeHead(401, { "www-authenticate": "Bearer" }).end();
    }
    const { id, method } = JSON.parse(body);
    if (id === undefined) return response.writeHead(202).end();
    return method in results ? json({ jsonrpc: "2.0", id, result: results[method]() }) : response.writeHead(400).end();
  });
  await once(proxy.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => proxy.close().closeAllConnections());
  world.env.HTTP_PROXY = `http://127.0.0.1:${(proxy.address() as AddressInfo).port}`;
  return world;
}
