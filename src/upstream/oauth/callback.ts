/** Where the browser comes back to after a login. */

import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import type { AddressInfo } from "node:net";
import type { OAuthSettings } from "../../config/model.ts";
import { messageOf } from "../../errors/index.ts";

const DEFAULT_REDIRECT = "http://127.0.0.1/callback";
/** What a machine without IPv6 says of ::1. */
const NO_SUCH_ADDRESS = ["EADDRNOTAVAIL", "EAFNOSUPPORT"];

export interface Callback {
  readonly redirectUrl: string;
  readonly state: string;
  /** The query of the first address that carries `state`. */
  readonly answer: Promise<URLSearchParams>;
  /** Takes an address that a person pasted. False if it does not belong to this login. */
  offer(address: string): boolean;
  close(): void;
}

/** Unless a port is set, that of `lastRedirect` comes first, since the last login's client is registered for it. */
export function openCallback(settings: OAuthSettings, lastRedirect: string | undefined): Promise<Callback> {
  const { redirectUri = DEFAULT_REDIRECT, callbackPort } = settings;
  const written = /^http:\/\/[^/]*:(\d+)/.exec(redirectUri)?.[1];
  const fixed = written === undefined ? callbackPort : Number(written);
  const last = lastRedirect === undefined ? 0 : Number(new URL(lastRedirect).port);
  // Issuers compare the text, so it changes only where an address on this machine leaves its port open.
  const addressAt = (port: number): string =>
    written === undefined ? redirectUri.replace(/^http:\/\/[^/?]+/, `$&:${port}`) : redirectUri;
  const { hostname } = new URL(redirectUri);
  return listen(hostname, fixed ?? last, addressAt).catch((error) => {
    if (fixed === undefined) return listen(hostname, 0, addressAt);
    const field = written === undefined ? "callback_port" : "redirect_uri";
    throw new Error(`cannot listen on the port of "oauth.${field}": ${messageOf(error)}`);
  });
}

/** Listens on loopback alone, whatever `hostname` is. Port 0 is any free one. */
async function listen(hostname: string, port: number, addressAt: (port: number) => string): Promise<Callback> {
  const state = randomBytes(24).toString("base64url");
  let resolve: (query: URLSearchParams) => void = () => {};
  const answer = new Promise<URLSearchParams>((done) => {
    resolve = done;
  });
  const offer = (address: string): boolean => {
    const query = new URLSearchParams(/\?([^#\s"']*)/.exec(address)?.[1]);
    const isAnswer = query.get("state") === state && (query.has("code") || query.has("error"));
    if (isAnswer) resolve(query);
    return isAnswer;
  };
  const servers: Server[] = [];
  const close = (): void => {
    for (const server of servers) server.close().closeAllConnections();
  };
  const serveAt = async (host: string, wanted: number): Promise<number> => {
    const server = createServer(({ url = "" }, response) => {
      const isAnswer = offer(url);
      response.writeHead(isAnswer ? 200 : 400, { "content-type": "text/plain; charset=utf-8", connection: "close" });
      response.end(isAnswer ? "Toolrack has the answer. Go back to the terminal." : "This is not the awaited login.");
    });
    await once(server.listen(wanted, host), "listening");
    servers.push(server);
    return (server.address() as AddressInfo).port;
  };

  const taken = await serveAt(hostname === "[::1]" ? "::1" : "127.0.0.1", port);
  // A browser tries both addresses of localhost, and another program must not get the code at either.
  if (hostname === "localhost") {
    await serveAt("::1", taken).catch((error: NodeJS.ErrnoException) => {
      if (NO_SUCH_ADDRESS.includes(error.code ?? "")) return;
      close();
      throw error;
    });
  }
  return { redirectUrl: addressAt(taken), state, answer, offer, close };
}
