import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import type { Config, RemoteServer } from "../../config/model.ts";
import { didYouMean, messageOf, ToolrackError } from "../../errors/index.ts";
import { createRedactor } from "../../log/redact.ts";
import { explainNetworkError } from "../http/network.ts";
import { waitFor } from "../wait.ts";
import { Account, type Authorization, type Challenge, usesOAuth } from "./account.ts";
import { challengeIn } from "./bearer.ts";
import { explainIssuerFailure, obtain, revoke, withFetch } from "./issuer.ts";
import type { TokenVault } from "./vault.ts";

const CONSENT_SECONDS = 600;

export interface LoginOptions {
  /** Brings a person to `url`, which is http or https. `offer` takes the address where their browser ended up. */
  visit(url: URL, offer: Callback["offer"]): void | Promise<void>;
  readonly signal?: AbortSignal;
  readonly vault?: TokenVault;
}

/** An earlier login stays as it is until the new one has succeeded. */
export async function logIn(
  config: Config,
  name: string,
  options: LoginOptions,
): Promise<Pick<Authorization, "issuer" | "scope">> {
  const account = accountOf(config, name, options.vault);
  if (!usesOAuth(account.server)) {
    const reason = account.server.oauth === false ? '"oauth" is false' : 'its "headers" or "url" hold a credential';
    throw new ToolrackError("usage", `${name} does not use OAuth, since ${reason}.`);
  }
  try {
    const { grant: before, challenge: noted } = await account.read();
    const fresh = await probe(account.server);
    const challenge = noted?.isStepUp ? { ...noted, metadataUrl: fresh?.metadataUrl ?? noted.metadataUrl } : fresh;
    const grant = await authorize(account, before, challenge ?? noted ?? {}, options);
    await account.update(async () => ({ grant }));
    return { issuer: grant.issuer, scope: grant.scope };
  } catch (error) {
    const cause = explainIssuerFailure(error, createRedactor([account.settings.clientSecret ?? ""]));
    const advice = /client registration/i.test(cause) ? '. Register a client there, and set "oauth.client_id"' : "";
    throw new ToolrackError("login_failed", `Cannot log in to ${name}: ${cause}${advice}`);
  }
}

export type Logout = { readonly outcome: "none" | "removed" | "revoked"; readonly whyNotRevoked?: string };

/** Forgets the login first, so that an issuer which is down cannot keep it alive here. */
export async function logOut(config: Config, name: string, vault?: TokenVault): Promise<Logout> {
  const account = accountOf(config, name, vault);
  let grant: Authorization | undefined;
  await account.update(async (saved) => {
    grant = saved.grant;
    return {};
  });
  if (!grant?.tokens) return { outcome: "none" };
  try {
    return { outcome: (await revoke(account, grant, grant.tokens)) ? "revoked" : "removed" };
  } catch (error) {
    return { outcome: "removed", whyNotRevoked: explainNetworkError(error).text };
  }
}

function accountOf(config: Config, name: string, vault: TokenVault | undefined): Account {
  const server = config.servers.get(name);
  if (!server) {
    const message = `The config has no server ${name}.${didYouMean(name, config.servers.keys())}`;
    throw new ToolrackError("unknown_server", message);
  }
  const { unresolved } = server;
  if (server.transport === "stdio") throw new ToolrackError("usage", `${name} is a local server, which has no login.`);
  if (unresolved.length > 0) throw new ToolrackError("config_invalid", unresolved.join("\n"));
  return new Account(server, { vault, loginConfig: () => config });
}

/** A request without a token, whose refusal names the metadata and the scope. */
function probe({ url, headers, transport }: RemoteServer): Promise<Challenge | undefined> {
  const sent = new Headers(headers);
  sent.set("accept", "application/json, text/event-stream");
  sent.set("content-type", "application/json");
  const post = { method: "POST", body: JSON.stringify({ jsonrpc: "2.0", id: 0, method: "tools/list" }) };
  return withFetch(async (fetchFn) => {
    const response = await fetchFn(url, { headers: sent, ...(transport === "http" && post) });
    void response.body?.cancel().catch(() => {});
    return challengeIn(response);
  });
}

async function authorize(
  account: Account,
  before: Authorization | undefined,
  challenge: Challenge,
  options: LoginOptions,
) {
  if (account.settings.grant === "client_credentials") return obtain(account, before, challenge);
  const callback = await listen(account.settings.callbackPort, before);
  const ask = async (url: URL): Promise<URLSearchParams> => {
    // The server chose this address, and a desktop would open a file or an application just as readily.
    if (!/^https?:$/.test(url.protocol)) throw new Error(`its login page is at a ${url.protocol} address`);
    await options.visit(url, callback.offer);
    return waitFor(callback.answer, { signal: options.signal, timeoutSeconds: CONSENT_SECONDS }).catch(() => {
      throw new Error(`the browser did not come back (the limit is ${CONSENT_SECONDS} s)`);
    });
  };
  return obtain(account, before, challenge, { ...callback, ask }).finally(callback.close);
}

/** The last login's port comes first, since its client is registered for that address. */
function listen(configured: number | undefined, before: Authorization | undefined): Promise<Callback> {
  const last = before?.redirectUrl === undefined ? 0 : Number(new URL(before.redirectUrl).port);
  return listenForCallback(configured ?? last).catch((error) => {
    if (configured === undefined) return listenForCallback(0);
    throw new Error(`cannot listen on "oauth.callback_port": ${messageOf(error)}`);
  });
}

/** Where the browser comes back to. */
export interface Callback {
  readonly redirectUrl: string;
  readonly state: string;
  /** The query of the first address that carries `state`. */
  readonly answer: Promise<URLSearchParams>;
  /** Takes an address that a person pasted. False if it does not belong to this login. */
  offer(address: string): boolean;
  close(): void;
}

/** Listens on loopback. Port 0 is any free one. */
async function listenForCallback(port: number): Promise<Callback> {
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
  const server = createServer(({ url = "" }, response) => {
    const isAnswer = offer(url);
    response.writeHead(isAnswer ? 200 : 400, { "content-type": "text/plain; charset=utf-8", connection: "close" });
    response.end(isAnswer ? "Toolrack has the answer. Go back to the terminal." : "This is not the awaited login.");
  });
  await once(server.listen(port, "127.0.0.1"), "listening");
  return {
    redirectUrl: `http://127.0.0.1:${(server.address() as AddressInfo).port}/callback`,
    state,
    answer,
    offer,
    close: () => server.close().closeAllConnections(),
  };
}
