import { Hono } from "hono";
import type { Gateway, GatewayEnv } from "../context.ts";
import { accessGrid } from "./access-grid.ts";
import { exportAudit } from "./audit-export.ts";
import { AccessQuery, ExportQuery, StatsQuery } from "./operator-schemas.ts";
import { parseRequest } from "./schemas.ts";
import { restartServer, serversView } from "./servers.ts";
import { statsOf } from "./stats.ts";
import { toolsView } from "./tools.ts";

/** Whoever mounts these checks for the admin key first. */
export function operatorRoutes({ runtime, store, audit }: Gateway): Hono<GatewayEnv> {
  return new Hono<GatewayEnv>()
    .get("/admin/servers", (c) => c.json(serversView(runtime)))
    .post("/admin/servers/:name/restart", async (c) => c.json(await restartServer(runtime, c.req.param("name"))))
    .get("/admin/tools", (c) => c.json(toolsView(runtime)))
    .get("/admin/access", async (c) => c.json(await accessGrid(runtime, parseRequest(AccessQuery, c.req.query()))))
    .get("/admin/stats", async (c) => {
      const { window } = parseRequest(StatsQuery, c.req.query());
      await audit.flush();
      return c.json(await statsOf(store.audit, window, Date.now()));
    })
    .get("/admin/audit/export", async (c) => {
      const query = parseRequest(ExportQuery, c.req.query());
      await audit.flush();
      return exportAudit(store.audit, query);
    });
}
