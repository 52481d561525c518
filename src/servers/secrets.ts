/** The values that are kept out of logs, errors, listings and results. */

import { escape as escapeForUrl } from "node:querystring";
import type { ServerConfig } from "../config/model.ts";
import { isPath, secretPartsOf } from "../config/secrets.ts";
import { isObject } from "../json/value.ts";
import { createRedactor, type Redact } from "../log/redact.ts";

/** For each login: its current tokens, and those of the last few refreshes. */
const MOST_TOKENS = 12;
/** A shorter secret may be an ordinary word in what another server returns, as the password "postgres" is. */
const SHORTEST_UNMISTAKABLE = 16;

/** Stands for a credential in a result. Ordinary text says "[redacted]" too often for that to be refused in a call. */
export const HIDDEN_CREDENTIAL = "[redacted by Toolrack]";

export class Secrets {
  redact: Redact = (text) => text;

  /** Of every config so far, since a retiring server may still print an old one. */
  readonly #lasting = new Set<string>();
  readonly #tokensByAccount = new Map<string, readonly string[]>();
  #inResults = new WeakMap<object, Redact>();

  add(secrets: Iterable<string>): void {
    for (const secret of secrets) this.#lasting.add(secret);
    this.#rebuild();
  }

  /** OAuth tokens are replaced at each refresh, so only the latest are kept. */
  addTokens(account: string, tokens: readonly string[]): void {
    const known = this.#tokensByAccount.get(account) ?? [];
    if (tokens.every((token) => known.includes(token))) return;
    this.#tokensByAccount.set(account, [...new Set([...tokens, ...known])].slice(0, MOST_TOKENS));
    this.#rebuild();
  }

  /** What a server returned, without its own credentials or any other that cannot be mistaken. Copies only to change. */
  hiddenIn<Value>(value: Value, server: ServerConfig | undefined): Value {
    let hide = this.#inResults.get(server ?? this);
    if (!hide) {
      const own = server ? settingsOf(server) : [];
      // A word in a folder's name is there by chance.
      const isHidden = (secret: string): boolean =>
        secret.length >= SHORTEST_UNMISTAKABLE ||
        own.some((setting) => (isPath(setting) ? setting === secret : setting.includes(secret)));
      hide = hiderOf([...[...this.#lasting].filter(isHidden), ...this.#tokens]);
      this.#inResults.set(server ?? this, hide);
    }
    return hideAll(value, hide, "") as Value;
  }

  get #tokens(): string[] {
    return [...this.#tokensByAccount.values()].flat();
  }

  #rebuild(): void {
    this.redact = createRedactor([...this.#lasting, ...this.#tokens]);
    this.#inResults = new WeakMap();
  }
}

/** A secret of several lines is hidden whole, but of its lines only those that are secret themselves. */
function hiderOf(secrets: readonly string[]): Redact {
  const hasLines = (secret: string): boolean => secret.trim().includes("\n");
  const wholes = secrets.filter(hasLines).map((secret) => secret.trim());
  const parts = wholes.flatMap((whole) => [
    JSON.stringify(whole).slice(1, -1),
    escapeForUrl(whole),
    ...secretPartsOf(whole),
  ]);
  const hide = createRedactor([...secrets.filter((secret) => !hasLines(secret)), ...parts], HIDDEN_CREDENTIAL);
  if (wholes.length === 0) return hide;
  return (text) => hide(wholes.reduce((shown, whole) => shown.replaceAll(whole, HIDDEN_CREDENTIAL), text));
}

/** All that a server is given, in which its credentials stand. */
function settingsOf(server: ServerConfig): string[] {
  if (server.transport === "stdio") return [server.command, ...server.args, ...Object.values(server.env)];
  const secret = server.oauth ? server.oauth.clientSecret : undefined;
  return [server.url, ...Object.values(server.headers), secret ?? ""];
}

/** A weak secret, such as "text", must not spoil the form of a result. */
const PROTOCOL_WORDS = new Set(
  "content contents type text image audio data blob resource resource_link name messages role user assistant".split(
    " ",
  ),
);

function hideAll(value: unknown, hide: Redact, key: string): unknown {
  if (typeof value === "string") {
    const shown = hide(value);
    return shown !== value && (key === "requestState" || PROTOCOL_WORDS.has(value)) ? value : shown;
  }
  if (Array.isArray(value)) {
    let copy: unknown[] | undefined;
    for (let index = 0; index < value.length; index += 1) {
      const shown = hideAll(value[index], hide, key);
      if (shown === value[index]) continue;
      copy ??= [...value];
      copy[index] = shown;
    }
    return copy ?? value;
  }
  if (!isObject(value)) return value;
  let changes: Map<string, [string, unknown]> | undefined;
  for (const name in value) {
    const member = value[name];
    const isBytes = name === "blob" || (name === "data" && typeof value.mimeType === "string");
    const shown = isBytes && typeof member === "string" ? hideInBytes(member, hide) : hideAll(member, hide, name);
    const shownName = hideAll(name, hide, "") as string;
    if (shown === member && shownName === name) continue;
    changes ??= new Map();
    changes.set(name, [shownName, shown]);
  }
  const changed = changes;
  return changed ? Object.fromEntries(Object.entries(value).map((entry) => changed.get(entry[0]) ?? entry)) : value;
}

/** A text file can be read as media too. Latin-1 keeps every other byte as it is. */
function hideInBytes(base64: string, hide: Redact): string {
  const bytes = Buffer.from(base64, "base64").toString("latin1");
  const shown = hide(bytes);
  return shown === bytes ? hide(base64) : Buffer.from(shown, "latin1").toString("base64");
}

/** Whether arguments carry the marker back, which would put it in the place of the credential. */
export function holdsHiddenCredential(value: unknown): boolean {
  if (typeof value === "string") return value.includes(HIDDEN_CREDENTIAL);
  if (Array.isArray(value)) return value.some(holdsHiddenCredential);
  if (!isObject(value)) return false;
  for (const name in value) if (name.includes(HIDDEN_CREDENTIAL) || holdsHiddenCredential(value[name])) return true;
  return false;
}
