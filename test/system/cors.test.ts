import { chromium } from "playwright-core";
import { expect, it, onTestFinished } from "vitest";
import { testGateway } from "../support/gateway.ts";
import { serve } from "../support/http.ts";
import { sessionServer } from "../support/http-servers.ts";
import { program } from "./installed.ts";

/** Runs in the page. */
async function useGateway({ url, key }) {
  const post = (method, params, more = {}) =>
    fetch(`${url}/mcp/web`, {
      method: "POST",
      headers: { authorization: `Bearer ${key}`, "content-type": "application/json", ...more },
      body: JSON.stringify({ jsonrpc: "2.0", id: 1, method, params }),
    });
  const clientInfo = { name: "page", version: "1" };
  const opened = await post("initialize", { protocolVersion: "2025-11-25", capabilities: {}, clientInfo });
  const session = { "mcp-session-id": opened.headers.get("mcp-session-id") };
  const called = await post("tools/call", { name: "echo", arguments: { text: "from a page" } }, session);
  const refused = await post("ping", {}, { authorization: "Bearer wrong" });
  const admin = await fetch(`${url}/key/list`, { headers: { authorization: `Bearer ${key}` } }).catch(() => "blocked");
  return [(await called.json()).result.content[0].text, refused.headers.get("www-authenticate"), admin];
}

it("lets a page of an allowed origin call a tool in Chromium, and no other page", async () => {
  const site = () => serve((_request, response) => response.writeHead(200, { "content-type": "text/html" }).end("<p>"));
  const [allowed, other, web] = [await site(), await site(), await sessionServer()];
  const gateway = await testGateway({
    servers: { web: { url: web.url } },
    gateway: { allowed_origins: [allowed.origin] },
  });
  const target = { url: gateway.url, key: await gateway.key(["web"]) };
  const browser = await chromium.launch({ executablePath: program("chromium") });
  onTestFinished(() => browser.close());
  const page = await browser.newPage();

  await page.goto(allowed.origin);
  expect(await page.evaluate(useGateway, target)).toEqual(["from a page", "Bearer", "blocked"]);
  await page.goto(other.origin);
  await expect(page.evaluate(useGateway, target)).rejects.toThrow("Failed to fetch");
  expect(web.runs).toHaveLength(1);
});
