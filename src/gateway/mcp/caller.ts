import type { CallEnvironment } from "../../call/call.ts";
import type { Runtime } from "../../call/runtime.ts";

/** One caller at one MCP endpoint. */
export interface McpCaller {
  readonly runtime: Runtime;
  readonly environment: CallEnvironment;
  /** Sessions and request states are bound to it. The client of `serve --stdio` has a fixed one. */
  readonly keyId: string;
  /** Present at `/mcp/SERVER`, where names are the server's own. */
  readonly server: string | undefined;
  /** Seals a `requestState`. Without it, one holds in this process alone. */
  readonly stateSecret?: string | undefined;
}
