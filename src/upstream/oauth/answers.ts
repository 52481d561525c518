/** Puts an issuer's answers into the form that the RFCs give them, which is the only one that the SDK reads. */

import type { FetchLike } from "@modelcontextprotocol/client";
import { unlessThrown } from "../../errors/index.ts";
import { isObject } from "../../json/value.ts";

type Members = Record<string, unknown>;

/** Links for people. Toolrack follows none, so one that is no address must not stop a login. */
const UNUSED_LINK = /_(documentation|policy_uri|tos_uri)$/;
const LIST = /^authorization_servers$|(types|methods|modes|values|scopes|claims|locales)_supported$/;
const FLAG = /_(supported|required)$/;

/** For the requests of discovery, registration and the token endpoint. */
export function withTidyAnswers(fetchFn: FetchLike): FetchLike {
  return async (url, init) => {
    const response = await fetchFn(url, init);
    const { ok, status } = response;
    const isMetadata = init?.method !== "POST";
    if (!ok && (isMetadata || status < 400)) return response;

    const text = await response.text();
    const members = membersIn(text);
    // A site that answers every path with its front page has no metadata here, and may have it at the next address.
    if (isMetadata) return members ? Response.json(metadataOf(members)) : new Response(null, { status: 404 });

    const isRegistration = typeof init?.body === "string";
    const needed = isRegistration ? "client_id" : "access_token";
    if (ok && members?.[needed] !== undefined)
      return Response.json(isRegistration ? clientOf(members) : tokensOf(members));
    if (members?.error !== undefined) return Response.json(errorOf(members), { status: ok ? 400 : status });
    if (!ok) return new Response(text, { status });
    // The answer is not quoted, since it may have a token under another name.
    throw new Error(`the answer of ${new URL(url).origin}${new URL(url).pathname} has no ${needed}`);
  };
}

/** From JSON or a form, whatever its label says. Serialisers write an absent member as null, "" or []. */
function membersIn(text: string): Members | undefined {
  const isForm = /^\w+=/.test(text);
  const parsed: unknown = isForm
    ? Object.fromEntries(new URLSearchParams(text.trim()))
    : unlessThrown(() => JSON.parse(text));
  if (!isObject(parsed)) return undefined;
  const isAbsent = (value: unknown): boolean =>
    value === null || value === "" || (Array.isArray(value) && !value.length);
  return Object.fromEntries(Object.entries(parsed).filter(([, value]) => !isAbsent(value)));
}

function metadataOf(members: Members): Members {
  const entries = Object.entries(members).flatMap(([name, value]) => {
    if (UNUSED_LINK.test(name)) return [];
    if (typeof value !== "string") return [[name, value]];
    if (LIST.test(name)) return [[name, value.split(" ")]];
    return [[name, FLAG.test(name) ? value.toLowerCase() === "true" : value]];
  });
  return { ...("issuer" in members && { response_types_supported: ["code"] }), ...Object.fromEntries(entries) };
}

/** The rest of a registration only repeats the request, or gives dates that Toolrack does not use. */
function clientOf({ client_id, client_secret, token_endpoint_auth_method }: Members): Members {
  return { client_id: String(client_id), client_secret, token_endpoint_auth_method, redirect_uris: [] };
}

function tokensOf({ access_token, refresh_token, token_type = "Bearer", expires_in, scope }: Members): Members {
  return {
    access_token,
    refresh_token,
    token_type,
    expires_in: Number(expires_in) > 0 ? Number(expires_in) : undefined,
    scope: Array.isArray(scope) ? scope.join(" ") : scope,
  };
}

function errorOf({ error, error_description }: Members): Members {
  const { code = "server_error", message = error_description } = isObject(error) ? error : { code: error };
  // The SDK shows only the description, and the code is what a person searches for.
  return { error: String(code), error_description: message ? `${code}: ${message}` : undefined };
}
