/** The exchanges with an authorization server. The SDK speaks the protocol, and nothing here is stored. */

import {
  assertSecureTokenEndpoint,
  auth,
  computeScopeUnion,
  type FetchLike,
  type OAuthClientInformationMixed,
  type OAuthClientProvider,
  OAuthError,
  type OAuthTokens,
  refreshAuthorization,
  selectClientAuthMethod,
} from "@modelcontextprotocol/client";
import type { OAuthSettings } from "../../config/model.ts";
import type { Redact } from "../../log/redact.ts";
import { fetchOver, introduce, sendOver } from "../http/exchange.ts";
import { createDispatcher, explainNetworkError } from "../http/network.ts";
import type { Account, Authorization, Challenge, Tokens } from "./account.ts";
import { withTidyAnswers } from "./answers.ts";
import { discover, IssuerRefused, issuerIn, requirePkce } from "./discovery.ts";

const REQUEST_MS = 20_000;
const MAX_CAUSE_CHARS = 300;
const LONGEST_MARGIN_SECONDS = 30;
/** After any other error, such as an outage, the refresh token may still be good. */
const FINAL_ERRORS = [
  ...["invalid_grant", "invalid_client", "unauthorized_client", "invalid_scope", "invalid_request", "access_denied"],
  // OpenID Connect's, which Entra sends when a policy wants the person back.
  ...["interaction_required", "login_required", "consent_required"],
  // GitHub's and Slack's own.
  ...["bad_refresh_token", "invalid_refresh_token", "token_revoked", "token_expired"],
];
/** By the host of the login page. Google gives a refresh token only for these, and ignores `offline_access`. */
const USUAL_PARAMS = new Map([["accounts.google.com", { access_type: "offline", prompt: "consent" }]]);
/** The setting that mends a refusal, by the words of the issuer or the SDK. */
const ADVICE: readonly [RegExp, string][] = [
  [/invalid_target|AADSTS(901002|9010010)\b/, 'set "oauth.resource" to false, or to the value that the issuer expects'],
  [/^Protected resource .* does not match/, 'if the first is right, set "oauth.resource" to it'],
  [/(?<!"oauth\.)redirect.ur[il]/i, 'set "oauth.redirect_uri" to an address that the issuer accepts'],
  [/client registration/i, 'register a client there, and set "oauth.client_id"'],
];

/** The person's part of the authorization code flow. */
export interface Consent {
  readonly redirectUrl: string;
  readonly state: string;
  /** Resolves to the query that the browser came back with, once its `state` has been checked. */
  ask(url: URL): Promise<URLSearchParams>;
}

/** Connections apart from a link's: closing one must not cut off an answer that holds the next refresh token. */
export async function withFetch<T>(work: (fetchFn: FetchLike) => Promise<T>): Promise<T> {
  const dispatcher = createDispatcher();
  const send = fetchOver(sendOver(dispatcher));
  try {
    return await work((url, init) => {
      const headers = new Headers(init?.headers);
      introduce(headers);
      return send(url, { ...init, headers, signal: AbortSignal.timeout(REQUEST_MS) });
    });
  } finally {
    await dispatcher.destroy();
  }
}

/** For discovery, registration and tokens. The SDK has no way to choose a token request's `resource`. */
function withIssuer<T>(settings: OAuthSettings, work: (fetchFn: FetchLike) => Promise<T>): Promise<T> {
  return withFetch((fetchFn) =>
    work(
      withTidyAnswers((url, init) => {
        if (init?.body instanceof URLSearchParams) setResource(init.body, settings);
        return fetchFn(url, init);
      }),
    ),
  );
}

/** Discovers the issuer and gets a new grant: with `consent` for a person, and without it by client credentials. */
export function obtain(account: Account, before: Authorization | undefined, challenge: Challenge, consent?: Consent) {
  const { settings, server } = account;
  const { scope, metadataUrl, isStepUp } = challenge;
  const wanted = settings.scope ?? (isStepUp ? computeScopeUnion(before?.scope, scope) : scope);
  const flow: { client?: Authorization["client"]; url?: URL; tokens?: OAuthTokens } = {};
  let verifier = "";

  const provider: OAuthClientProvider = {
    redirectUrl: consent?.redirectUrl,
    ...(settings.clientMetadataUrl && { clientMetadataUrl: settings.clientMetadataUrl }),
    clientMetadata: {
      client_name: "Toolrack",
      redirect_uris: consent ? [consent.redirectUrl] : [],
      grant_types: consent ? ["authorization_code", "refresh_token"] : ["client_credentials"],
      response_types: ["code"],
      token_endpoint_auth_method: "none",
    },
    ...(consent ? { state: () => consent.state } : { prepareTokenRequest: clientCredentialsRequest }),
    clientInformation(context) {
      const configured = configuredClient(settings);
      if (configured) return { ...configured, ...(context && { issuer: context.issuer }) };
      const isReusable = before?.issuer === context?.issuer && before?.redirectUrl === consent?.redirectUrl;
      flow.client ??= isReusable && before?.tokens ? before.client : undefined;
      return flow.client;
    },
    saveClientInformation: (client) => void Object.assign(flow, { client }),
    tokens: () => undefined,
    saveTokens: (tokens) => void Object.assign(flow, { tokens }),
    redirectToAuthorization: (url) => void Object.assign(flow, { url }),
    codeVerifier: () => verifier,
    saveCodeVerifier(made) {
      verifier = made;
    },
  };

  return withIssuer(settings, async (fetchFn): Promise<Authorization> => {
    const discovery = await discover(account, before, metadataUrl, fetchFn);
    if (consent) requirePkce(discovery, settings);
    const issuer = issuerIn(discovery);
    provider.discoveryState = () => discovery;
    // The SDK takes only the server's own address for a resource, and the config may vouch for another.
    if (settings.resource && settings.resource === discovery.resourceMetadata?.resource)
      provider.validateResourceURL = async () => undefined;

    const options = { serverUrl: server.url, fetchFn, ...(wanted && { scope: wanted }) };
    await auth(provider, options);
    if (consent && flow.url) {
      await auth(provider, { ...options, ...codeIn(await consent.ask(loginPage(flow.url, settings)), issuer) });
    }
    const { client, url, tokens } = flow;
    if (!tokens) throw new Error("the authorization server gave no token");
    const scope = computeScopeUnion(url?.searchParams.get("scope") ?? wanted, tokens.scope);
    return { issuer, discovery, client, redirectUrl: consent?.redirectUrl, scope, asked: wanted, tokens: kept(tokens) };
  });
}

/** The config's schema keeps the flow's own parameters out of `authorizationParams`. */
function loginPage(url: URL, settings: OAuthSettings): URL {
  const page = new URL(url);
  const extra = { ...USUAL_PARAMS.get(page.hostname), ...settings.authorizationParams };
  for (const [name, value] of Object.entries(extra)) page.searchParams.set(name, value);
  setResource(page.searchParams, settings);
  return page;
}

function setResource(params: URLSearchParams, { resource }: OAuthSettings): void {
  if (resource === false) params.delete("resource");
  else if (resource !== undefined) params.set("resource", resource);
}

/** Goes to the saved issuer, with no new discovery. The grant comes back without tokens if the issuer has ended it. */
export async function refresh(
  { settings }: Account,
  grant: Authorization,
  refreshToken: string,
): Promise<Authorization> {
  const { authorizationServerUrl, authorizationServerMetadata: metadata, resourceMetadata } = grant.discovery;
  const request = {
    clientInformation: clientOf(settings, grant),
    refreshToken,
    ...(metadata && { metadata }),
    ...(resourceMetadata && { resource: resourceMetadata.resource }),
  };
  try {
    const tokens = await withIssuer(settings, (fetchFn) =>
      refreshAuthorization(authorizationServerUrl, { ...request, fetchFn }),
    );
    return { ...grant, tokens: kept(tokens) };
  } catch (error) {
    if (error instanceof OAuthError && FINAL_ERRORS.includes(error.code)) return { ...grant, tokens: undefined };
    throw error;
  }
}

/** RFC 7009. False where the issuer does not offer it. */
export async function revoke({ settings }: Account, grant: Authorization, tokens: Tokens): Promise<boolean> {
  const metadata = grant.discovery.authorizationServerMetadata;
  if (!metadata || !("revocation_endpoint" in metadata) || typeof metadata.revocation_endpoint !== "string")
    return false;
  const endpoint = assertSecureTokenEndpoint(metadata.revocation_endpoint);
  const client = clientOf(settings, grant);
  const { client_id, client_secret = "" } = client;
  const method = selectClientAuthMethod(client, metadata.token_endpoint_auth_methods_supported ?? []);
  const isBasic = method === "client_secret_basic";
  const headers = {
    "content-type": "application/x-www-form-urlencoded",
    ...(isBasic && { authorization: `Basic ${btoa(`${client_id}:${client_secret}`)}` }),
  };
  const identity = isBasic ? {} : { client_id, ...(method === "client_secret_post" && { client_secret }) };
  for (const [kind, token] of Object.entries({ refresh_token: tokens.refresh, access_token: tokens.access })) {
    if (token === undefined) continue;
    const body = new URLSearchParams({ token, token_type_hint: kind, ...identity });
    const { ok, status } = await withFetch((fetchFn) => fetchFn(endpoint, { method: "POST", headers, body }));
    if (!ok) throw new Error(`HTTP ${status} for the ${kind}`);
  }
  return true;
}

/** One short line. For an answer that is no OAuth error, the SDK quotes its parser and then the whole page. */
export function explainIssuerFailure(error: unknown, redact: Redact): string {
  const text = explainNetworkError(error).text.replace(/Invalid OAuth error response.*/s, "no OAuth answer");
  const short = (part: string): string => redact(part).replace(/\s+/g, " ").slice(0, MAX_CAUSE_CHARS);
  const advice = error instanceof IssuerRefused ? error.advice : ADVICE.find(([sign]) => sign.test(text))?.[1];
  return (advice ? [text, advice] : [text]).map(short).join("; ");
}

function codeIn(query: URLSearchParams, issuer: string): { authorizationCode: string; iss?: string } {
  const { code, iss, error = "no code", error_description: details } = Object.fromEntries(query);
  if (code) return { authorizationCode: code, ...(iss !== undefined && { iss }) };
  if (iss !== undefined && iss !== issuer) throw new Error(`the answer is not from the issuer ${issuer}`);
  throw new Error(`the authorization server answered ${error}${details ? `: ${details}` : ""}`);
}

function clientCredentialsRequest(scope?: string): URLSearchParams {
  return new URLSearchParams({ grant_type: "client_credentials", ...(scope && { scope }) });
}

function configuredClient({ clientId, clientSecret }: OAuthSettings): OAuthClientInformationMixed | undefined {
  return clientId ? { client_id: clientId, ...(clientSecret && { client_secret: clientSecret }) } : undefined;
}

function clientOf(settings: OAuthSettings, grant: Authorization): OAuthClientInformationMixed {
  const client = configuredClient(settings) ?? grant.client;
  if (!client) throw new Error("the saved login names no client");
  return client;
}

function kept({ access_token: access, refresh_token: refresh, expires_in: seconds }: OAuthTokens): Tokens {
  if (!seconds) return { access, refresh };
  return { access, refresh, renewAt: Date.now() + (seconds - Math.min(seconds / 10, LONGEST_MARGIN_SECONDS)) * 1000 };
}
