import { createHash } from "node:crypto";
import type { OAuthClientInformationMixed, OAuthDiscoveryState } from "@modelcontextprotocol/client";
import type { OAuthSettings, RemoteServer } from "../../config/model.ts";
import { ToolrackError } from "../../errors/index.ts";
import { isObject } from "../../json/value.ts";
import type { LinkContext } from "../link.ts";
import { postponeStopSignals } from "./uninterrupted.ts";
import { fileVault, type TokenVault } from "./vault.ts";

const VERSION = 1;

/** What a server asked for when it refused a request. */
export interface Challenge {
  readonly scope?: string | undefined;
  readonly metadataUrl?: string | undefined;
  /** The token was good, and lacked `scope`. */
  readonly isStepUp?: boolean;
}

export interface Tokens {
  readonly access: string;
  readonly refresh?: string | undefined;
  /** By `Date.now()`, a little before it expires. */
  readonly renewAt?: number | undefined;
}

/** What one issuer gave for one resource. It is replaced whole, so no part of it can reach another issuer. */
export interface Grant {
  readonly issuer: string;
  readonly discovery: OAuthDiscoveryState;
  /** Absent for the config's own client, whose secret is never copied here. */
  readonly client?: OAuthClientInformationMixed | undefined;
  readonly redirectUrl?: string | undefined;
  readonly scope?: string | undefined;
  readonly tokens?: Tokens | undefined;
}

export interface Saved {
  readonly grant?: Grant | undefined;
  readonly challenge?: Challenge | undefined;
}

export type AccountContext = Pick<LinkContext, "vault" | "hideTokens">;

/** Whether the config leaves this server's `Authorization` header to OAuth. */
export function usesOAuth({ oauth, headers, url }: RemoteServer): boolean {
  const { username, password } = new URL(url);
  return oauth !== false && !username && !password && !new Headers(headers).has("authorization");
}

/** One server's entry in the vault. It follows the address and the client, whatever a config calls the server. */
export class Account {
  readonly server: RemoteServer;
  readonly settings: OAuthSettings;

  readonly #name: string;
  readonly #vault: TokenVault;
  readonly #hideTokens: AccountContext["hideTokens"];

  constructor(server: RemoteServer, { vault = fileVault(), hideTokens }: AccountContext) {
    this.server = server;
    this.settings = server.oauth || { grant: "authorization_code" };
    const identity = [new URL(server.url).href, this.settings.grant, this.settings.clientId, this.settings.issuer];
    this.#name = createHash("sha256").update(JSON.stringify(identity)).digest("hex");
    this.#vault = vault;
    this.#hideTokens = hideTokens;
  }

  command(verb: "login" | "logout"): string {
    const { name } = this.server;
    const word = /^[\w./@-]+$/.test(name) ? name : `'${name.replaceAll("'", `'\\''`)}'`;
    return `toolrack ${verb} ${name.startsWith("-") ? "-- " : ""}${word}`;
  }

  async read(): Promise<Saved> {
    return this.#hidden(parse(await this.#vault.read(this.#name)));
  }

  async update(change: (current: Saved) => Promise<Saved>): Promise<Saved> {
    let next: Saved = {};
    let resumeSignals: (() => void) | undefined;
    const updated = this.#vault.update(this.#name, async (text) => {
      resumeSignals ??= postponeStopSignals();
      next = this.#hidden(await change(this.#hidden(parse(text))));
      const { grant, challenge } = next;
      return grant || challenge ? JSON.stringify({ version: VERSION, grant, challenge }) : undefined;
    });
    await updated.finally(() => resumeSignals?.());
    return next;
  }

  #hidden(saved: Saved): Saved {
    const { tokens, client } = saved.grant ?? {};
    const secrets = [tokens?.access, tokens?.refresh, client?.client_secret].filter((secret) => secret !== undefined);
    this.#hideTokens?.(this.#name, secrets);
    return saved;
  }
}

/** A damaged entry counts as none, since a login mends it. */
function parse(text = "{}"): Saved {
  let entry: unknown;
  try {
    entry = JSON.parse(text);
  } catch {
    return {};
  }
  if (!isObject(entry) || entry.version === undefined) return {};
  if (entry.version === VERSION) return entry as Saved;
  throw new ToolrackError("store_unavailable", "its login was saved by a newer Toolrack; upgrade this one");
}
