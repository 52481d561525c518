import { setMaxListeners } from "node:events";
import type { Config } from "../config/model.ts";
import { type Logger, withoutSecrets } from "../log/logger.ts";
import type { Redact } from "../log/redact.ts";
import { type RegistryOptions, ServerRegistry } from "../servers/registry.ts";
import { Secrets } from "../servers/secrets.ts";
import type { Middleware } from "./middleware.ts";

/** What all the calls of one rack or gateway share: the config that holds now, its servers, secrets and middleware. */
export class Runtime {
  readonly secrets = new Secrets();
  readonly redact: Redact = this.secrets.redact;
  readonly log: Logger;
  readonly servers: ServerRegistry;
  /** What the host has added, outermost first. It is replaced and never changed, so a call keeps its own. */
  middleware: readonly Middleware[] = [];
  /** Why the latest edit of the config was not taken on. It may hold a secret. */
  reloadError: string | undefined;
  readonly #closing = new AbortController();

  constructor(config: Config, logger: Logger, options: RegistryOptions = {}) {
    setMaxListeners(0, this.#closing.signal);
    this.log = withoutSecrets(logger, this.redact);
    this.servers = new ServerRegistry(config, this, options);
  }

  get config(): Config {
    return this.servers.config;
  }

  get closing(): AbortSignal {
    return this.#closing.signal;
  }

  reload(config: Config): Promise<void> {
    this.reloadError = undefined;
    return this.servers.reload(config);
  }

  requireOpen(): void {
    this.servers.requireOpen();
  }

  close(): Promise<void> {
    const closed = this.servers.close();
    this.#closing.abort();
    return closed;
  }
}
