import type { ServerConfig } from "../config/model.ts";
import { messageOf } from "../errors/index.ts";
import type { Connection } from "./connection.ts";
import type { LinkContext } from "./link.ts";
import type { ServerState } from "./status.ts";
import { listTools, NO_TOOLS, type ToolList } from "./tool-list.ts";
import { trailing } from "./trailing.ts";

const REFRESH_QUIET_MS = 50;
const REFRESH_LONGEST_MS = 1000;

/** What a server says of itself when it connects. */
export type Profile = Pick<ToolList, "definitions"> & Pick<Connection, "capabilities" | "instructions">;

/** Neither method fails: a server with no cache only has to be started. */
export interface ProfileCache {
  read(): Profile | undefined;
  write(profile: Profile): Promise<void>;
}

export interface ToolContext extends LinkContext {
  readonly cache: ProfileCache | undefined;
  /** Of another instance of the same server. */
  readonly profile: Profile | undefined;
  /** Called when the definitions have changed. */
  onTools(): void;
}

/** The server as its supervisor has it at the moment of asking. */
interface Supervised {
  readonly config: ServerConfig;
  readonly state: ServerState;
  readonly owner: string | undefined;
  readonly isLazy: boolean;
  readonly connection: Connection | undefined;
  readonly connecting: Promise<void> | undefined;
}

/** One server's tools. It lists them again when the server announces a change, and caches those of a lazy server. */
export class ToolKeeper {
  list: ToolList = NO_TOOLS;
  remembered: Profile | undefined;

  readonly #server: Supervised;
  readonly #context: ToolContext;
  readonly #refreshSoon = trailing(async () => void (await this.catchUp()), REFRESH_QUIET_MS, REFRESH_LONGEST_MS);
  #refreshing: Promise<void> | undefined;
  #changesAnnounced = 0;
  #changesListed = 0;

  constructor(server: Supervised, context: ToolContext) {
    this.#server = server;
    this.#context = context;
    this.remembered = context.profile ?? context.cache?.read();
    if (this.remembered) this.list = { ...NO_TOOLS, definitions: this.remembered.definitions };
  }

  get isStale(): boolean {
    return this.#changesListed < this.#changesAnnounced;
  }

  noteChange(): void {
    this.#changesAnnounced += 1;
    this.#refreshSoon();
  }

  async catchUp(): Promise<boolean> {
    const announced = this.#changesAnnounced;
    // A list that is already on its way may be older than the last change.
    await this.#refreshing;
    if (this.#changesListed >= announced) return true;
    this.#refreshing ??= this.#refresh().finally(() => {
      this.#refreshing = undefined;
    });
    await this.#refreshing;
    return this.#changesListed >= announced;
  }

  fetch(connection: Connection): Promise<ToolList> {
    return listTools(connection, this.#server.config, this.#context);
  }

  /** Equal definitions keep their old objects, since catalogs and validators are cached by those. */
  set(tools: ToolList): void {
    const changed = JSON.stringify(tools.definitions) !== JSON.stringify(this.list.definitions);
    this.list = changed ? tools : { ...tools, definitions: this.list.definitions };
    if (changed) this.#context.onTools();
  }

  async remember({ capabilities, instructions }: Connection, { definitions }: ToolList): Promise<void> {
    const profile = { definitions, capabilities, instructions: instructions && this.#context.redact(instructions) };
    await this.#context.cache?.write(profile);
    this.remembered = profile;
  }

  async #refresh(): Promise<void> {
    const server = this.#server;
    // A change can be announced while the first list is still on its way.
    await server.connecting;
    const { connection } = server;
    if (!connection) return;
    try {
      const announced = this.#changesAnnounced;
      const tools = await this.fetch(connection);
      if (connection !== server.connection) return;
      this.#changesListed = announced;
      this.set(tools);
      // What one key has made of its own instance must not reach the others through the cache.
      if (server.isLazy && server.owner === undefined) await this.remember(connection, tools);
    } catch (error) {
      if (server.state === "ready") this.#context.log.warn({ cause: messageOf(error) }, "cannot refresh the tool list");
    }
  }
}
