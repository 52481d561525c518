// Requests of one key. Bodies are passed as bytes, and large answers are counted and not parsed.
import { request } from "node:http";

const REVISION = "2026-07-28";
const ENVELOPE = {
  "io.modelcontextprotocol/protocolVersion": REVISION,
  "io.modelcontextprotocol/clientInfo": { name: "neighbour", version: "1" },
  "io.modelcontextprotocol/clientCapabilities": {},
};
const KEPT_BYTES = 4096;
export const CALL = "/mcp-rest/tools/call";

/** `args` is JSON text. */
export const callBody = (tool, args = "{}", fields = {}) =>
  Buffer.from(`${JSON.stringify({ tool, ...fields }).slice(0, -1)},"arguments":${args}}`);

export class Caller {
  #url;
  #key;
  #open = new Set();

  constructor(url, key) {
    this.#url = url;
    this.#key = key;
  }

  /** Resolves to the response, of which nothing has been read. */
  open(path, body, headers) {
    return new Promise((resolve, reject) => {
      const sent = request(this.#url + path, {
        method: body ? "POST" : "GET",
        headers: { authorization: `Bearer ${this.#key}`, "content-type": "application/json", ...headers },
      });
      this.#open.add(sent);
      sent.on("close", () => this.#open.delete(sent));
      // The rest of a body that was refused early can fail to be written after the request has let go of its socket.
      sent.on("socket", (socket) => sent.reusedSocket || socket.on("error", () => {}));
      sent.on("response", resolve).on("error", reject).end(body);
    });
  }

  openMcp(method, { _meta, ...params }) {
    const message = { jsonrpc: "2.0", id: 1, method, params: { ...params, _meta: { ...ENVELOPE, ..._meta } } };
    return this.open("/mcp", JSON.stringify(message), {
      accept: "application/json, text/event-stream",
      "mcp-protocol-version": REVISION,
      "mcp-method": method,
      ...(params.name && { "mcp-name": params.name }),
    });
  }

  /** Resolves to `ok` or the error's code as `outcome`, with the answer's size and its start. */
  async ask(path, body) {
    const response = await this.open(path, body);
    let [start, bytes] = ["", 0];
    for await (const chunk of response) {
      if (bytes < KEPT_BYTES) start += chunk.toString("utf8", 0, KEPT_BYTES);
      bytes += chunk.length;
    }
    const outcome = response.statusCode === 200 ? "ok" : (/"error":"(\w+)"/.exec(start)?.[1] ?? start);
    return { outcome, start, bytes };
  }

  async call(body) {
    return (await this.ask(CALL, body)).outcome;
  }

  hangUp() {
    for (const sent of this.#open) sent.destroy();
  }
}
