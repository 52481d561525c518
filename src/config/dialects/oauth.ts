import { isFields } from "../document.ts";
import { OAUTH_FIELDS } from "../schema/server.ts";
import type { ServerContext } from "./dialect.ts";
import { withhold } from "./entry.ts";

/** With these, a client sends its secret to one issuer only, whichever the server names. */
const ISSUER_PINS = ["token_url", "auth_server_metadata_url"];

/** Other clients write `clientId`, `clientSecret`, `callbackPort`, and `scope` or `scopes`. */
export function translateOAuth(written: unknown, context: ServerContext): unknown {
  const { diagnostics, path } = context;
  if (!isFields(written)) return written === false ? false : undefined;
  const { enabled, ...settings } = written;
  if (enabled === false) return false;
  const hasUnboundSecret = Boolean(settings.clientSecret ?? settings.client_secret) && !settings.issuer;
  const entries = Object.entries(settings).flatMap(([name, value]) => {
    if (value === null || value === "") return [];
    const field = name === "scope" ? "scopes" : name.replace(/[A-Z]/g, (capital) => `_${capital.toLowerCase()}`);
    if (OAUTH_FIELDS.includes(field)) return [[field, value]];
    if (hasUnboundSecret && ISSUER_PINS.includes(field)) {
      const cause = `"${name}" says where the client secret may go, and Toolrack does not read it`;
      withhold(context, "oauth", cause, 'Add "issuer" beside it, with the authorization server\'s address.');
    } else diagnostics.warn([...path, "oauth", name], "is not applied by Toolrack.");
    return [];
  });
  return entries.length > 0 ? Object.fromEntries(entries) : undefined;
}
