import { readFile } from "node:fs/promises";
import { Hono } from "hono";
import { PACKAGE_ROOT } from "../config/package.ts";
import { ToolrackError } from "../errors/index.ts";
import type { Gateway, GatewayEnv } from "./context.ts";
import { type ListenAddress, whyForeign } from "./http/guards.ts";

const BUILT = new URL("dist/console/", PACKAGE_ROOT);

const FILES = [
  { route: "/console", name: "index.html", type: "text/html" },
  { route: "/console/main.js", name: "main.js", type: "text/javascript" },
  { route: "/console/style.css", name: "style.css", type: "text/css" },
  { route: "/console/icon.svg", name: "icon.svg", type: "image/svg+xml" },
];

const HEADERS = {
  "content-security-policy": [
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
  ].join("; "),
  "cross-origin-opener-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "referrer-policy": "same-origin",
  "cache-control": "no-cache",
};

/** These files hold no data, so they need no key. All that the console shows comes from the admin API. */
export function consoleRoutes({ runtime }: Gateway, address: ListenAddress): Hono<GatewayEnv> {
  const routes = new Hono<GatewayEnv>();
  for (const { route, name, type } of FILES) {
    routes.get(route, async (c) => {
      const foreign = whyForeign(c.env.incoming.headers, address, runtime.config.gateway);
      if (foreign) throw new ToolrackError("forbidden", foreign);
      const text = await readFile(new URL(name, BUILT), "utf8");
      return c.body(text, 200, { ...HEADERS, "content-type": `${type}; charset=utf-8` });
    });
  }
  return routes;
}
