import { hash } from "node:crypto";
import { REDACTED } from "../../log/redact.ts";

/** A whole token, which may follow an escape in JSON or a URL. Random letters hold a capital, and a branch's name seldom. */
const WHOLE_KEY = /(?<=^|[^\w-]|\\[bfnrt]|\\u[\da-fA-F]{4}|%[\dA-Fa-f]{2})sk-(?=[\w-]{0,42}[A-Z])[\w-]{43,}/g;

/** Keys are looked up by hash, so the time of a lookup tells nothing of how near a guess was. */
export function hashOf(secret: string): string {
  return hash("sha256", secret);
}

/** Hides the keys that a gateway makes. It keeps only their hashes, so it has to recognise them by their form. */
export function hideSecrets(text: string): string {
  return text.replace(WHOLE_KEY, REDACTED);
}
