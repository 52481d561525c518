import { Pool } from "undici";
import { LOAD_ARGS, SERIAL } from "./load.mjs";

/** For setting up, and for trials of one call at a time. Uses undici's lowest layer, since its time counts in theirs. */
export function httpClient(port) {
  const pool = new Pool(`http://127.0.0.1:${port}`);
  return (path, headers, message) =>
    new Promise((resolve, reject) => {
      const answer = { chunks: [] };
      const body = message && JSON.stringify(message);
      pool.dispatch(
        { path, method: body ? "POST" : "GET", headers: { "content-type": "application/json", ...headers }, body },
        {
          onRequestStart() {},
          onResponseStart: (_, status, headers) => Object.assign(answer, { status, headers }),
          onResponseData: (_, chunk) => answer.chunks.push(chunk),
          onResponseEnd: () => resolve(answer),
          onResponseError: (_, error) => reject(error),
        },
      );
    });
}

/** The JSON of a plain answer, or of a stream's last event. */
export function jsonIn({ status, headers, chunks }) {
  const text = Buffer.concat(chunks).toString();
  if (status !== 200) throw new Error(`HTTP ${status}: ${text.slice(0, 300)}`);
  const isStream = headers["content-type"].startsWith("text/event-stream");
  return JSON.parse(isStream ? text.match(/(?<=^data: )\{.*/gm).at(-1) : text);
}

const ACCEPT = { accept: "application/json, text/event-stream" };
const CLIENT_INFO = { name: "bench", version: "1" };

function mcpCall(headers, params) {
  const message = { jsonrpc: "2.0", id: SERIAL, method: "tools/call", params: { ...params, arguments: LOAD_ARGS } };
  return { path: "/mcp", headers, message };
}

/** The request for load in revision 2025-11-25. Opens one session for all connections. */
export async function olderMcpRequest(ask, name, credentials) {
  const protocolVersion = "2025-11-25";
  const params = { protocolVersion, capabilities: {}, clientInfo: CLIENT_INFO };
  const hello = { jsonrpc: "2.0", id: 1, method: "initialize", params };
  const opened = await ask("/mcp", { ...ACCEPT, ...credentials }, hello);
  const headers = {
    ...ACCEPT,
    ...credentials,
    "mcp-session-id": opened.headers["mcp-session-id"],
    "mcp-protocol-version": jsonIn(opened).result.protocolVersion,
  };
  await ask("/mcp", headers, { jsonrpc: "2.0", method: "notifications/initialized" });
  return mcpCall(headers, { name });
}

/** The request for load in revision 2026-07-28. */
export function newerMcpRequest(name, credentials) {
  const revision = "2026-07-28";
  const routing = { "mcp-protocol-version": revision, "mcp-method": "tools/call", "mcp-name": name };
  const headers = { ...ACCEPT, ...credentials, ...routing };
  const _meta = {
    "io.modelcontextprotocol/protocolVersion": revision,
    "io.modelcontextprotocol/clientInfo": CLIENT_INFO,
    "io.modelcontextprotocol/clientCapabilities": {},
  };
  return mcpCall(headers, { name, _meta });
}
