import type { ResourceOrPromptTarget } from "../../call/call.ts";
import { fixedTools, shownUpFront } from "../../call/fixed-tools.ts";
import { callResourceOrPrompt } from "../../call/pipeline.ts";
import type { Entry } from "../../catalog/catalog.ts";
import { ToolrackError } from "../../errors/index.ts";
import type { JsonObject } from "../../json/value.ts";
import type { Notice } from "../../servers/registry.ts";
import { readableServers, visibleEntries } from "../../servers/visibility.ts";
import { unavailable } from "../../upstream/send.ts";
import type { Supervisor } from "../../upstream/supervisor.ts";
import type { McpCaller } from "./caller.ts";
import { resourceTarget } from "./resources-and-prompts.ts";
import { exposureAt } from "./tools.ts";

const MAX_SUBSCRIPTIONS = 256;
const UPDATED = "notifications/resources/updated";
const LIST_CHANGES = ["notifications/resources/list_changed", "notifications/prompts/list_changed"];

export type Tell = (method: string, params?: JsonObject) => void;

interface Subscribed {
  readonly instance: Supervisor;
  readonly release: () => void;
}

/** Tells one client of changes to what it can see, and of no others. */
export class Watch {
  readonly #caller: McpCaller;
  readonly #tell: Tell;
  readonly #subscribed = new Map<string, Subscribed>();
  #tools: readonly Entry[] = [];
  #fixed = "";
  #serversWithItems = ":";
  #isClosed = false;

  constructor(caller: McpCaller, tell: Tell) {
    this.#caller = caller;
    this.#tell = tell;
    this.#compare();
    caller.runtime.servers
      .on("tools", this.#onTools)
      .on("server", this.#onServer)
      .on("reload", this.review)
      .on("notice", this.#onNotice);
  }

  /** For after anything that may have changed what the caller sees. */
  readonly review = (): void => {
    for (const method of this.#compare()) this.#tell(method);
  };

  async subscribe(uri: string, signal?: AbortSignal): Promise<void> {
    const { runtime, environment } = this.#caller;
    const send: ResourceOrPromptTarget["send"] = async (instance, params, sending) => {
      if (!instance.connection) throw unavailable(instance);
      const release = await instance.subscriptions.hold(
        instance.connection,
        String(params.uri),
        sending.timeoutSeconds,
      );
      this.unsubscribe(uri);
      if (this.#isClosed || this.#subscribed.size >= MAX_SUBSCRIPTIONS) {
        release();
        throw new ToolrackError("too_large", `a client may watch ${MAX_SUBSCRIPTIONS} resources`);
      }
      this.#subscribed.set(uri, { instance, release });
      return {};
    };
    const target = { ...resourceTarget(this.#caller, "resources/subscribe", uri, { signal }), send };
    await callResourceOrPrompt(runtime, environment, target, { uri }, { signal });
  }

  unsubscribe(uri: string): void {
    this.#subscribed.get(uri)?.release();
    this.#subscribed.delete(uri);
  }

  close(): void {
    this.#isClosed = true;
    this.#caller.runtime.servers
      .off("tools", this.#onTools)
      .off("server", this.#onServer)
      .off("reload", this.review)
      .off("notice", this.#onNotice);
    for (const uri of this.#subscribed.keys()) this.unsubscribe(uri);
  }

  readonly #onTools = ({ server, owner }: Pick<Notice, "server"> & { owner?: string | undefined }): void => {
    if ((this.#caller.server ?? server) === server && (owner ?? this.#caller.keyId) === this.#caller.keyId)
      this.review();
  };

  readonly #onServer = ({ name }: { name: string }): void => this.#onTools({ server: name });

  readonly #onNotice = ({ server, owner, method, params }: Notice): void => {
    const principal = this.#principal();
    if (!principal || (this.#caller.server ?? server) !== server) return;
    const kind = method.startsWith("notifications/prompts/") ? "prompt" : "resource";
    const [instance] = readableServers(this.#caller.runtime.servers, principal, kind, server);
    if (!instance || instance.owner !== owner) return;
    if (LIST_CHANGES.includes(method)) this.#tell(method);
    else if (method === UPDATED && this.#subscribed.get(String(params.uri))?.instance.config.name === server) {
      this.#tell(method, { uri: params.uri });
    }
  };

  /** Nothing, once the key is gone. */
  #principal() {
    try {
      this.#caller.runtime.requireOpen();
      return this.#caller.environment.principal();
    } catch {
      return undefined;
    }
  }

  /** Takes a new look, and returns the notifications that it calls for. */
  #compare(): string[] {
    const { runtime, server } = this.#caller;
    const principal = this.#principal();
    if (!principal) return [];
    const exposure = exposureAt(this.#caller);
    const tools = shownUpFront(visibleEntries(runtime.servers, principal, server), exposure);
    const fixed = fixedTools(exposure)
      .map(({ definition }) => definition.name)
      .join();
    const [withResources = [], withPrompts = []] = (["resource", "prompt"] as const).map((kind) =>
      readableServers(runtime.servers, principal, kind, server).filter(
        ({ profile }) => profile?.capabilities[`${kind}s`],
      ),
    );
    const serversWithItems = [withResources, withPrompts]
      .map((servers) => servers.map(({ config }) => config.name))
      .join(":");
    const changes = [
      ...(isSameList(tools, this.#tools) && fixed === this.#fixed ? [] : ["notifications/tools/list_changed"]),
      ...(serversWithItems === this.#serversWithItems ? [] : LIST_CHANGES),
    ];
    [this.#tools, this.#fixed, this.#serversWithItems] = [tools, fixed, serversWithItems];
    this.#follow(withResources);
    return changes;
  }

  /** A reload replaces an instance, and the new one knows of no subscription. */
  #follow(current: readonly Supervisor[]): void {
    for (const [uri, { instance }] of this.#subscribed) {
      const successor = current.find(({ config }) => config.name === instance.config.name);
      if (successor && successor !== instance) this.subscribe(uri).catch(() => {});
    }
  }
}

function isSameList(now: readonly Entry[], before: readonly Entry[]): boolean {
  const isSame = ({ id, definition }: Entry, other: Entry | undefined): boolean =>
    id === other?.id &&
    (definition === other.definition || JSON.stringify(definition) === JSON.stringify(other.definition));
  return now.length === before.length && now.every((entry, index) => isSame(entry, before[index]));
}

/** For the params of `subscriptions/listen`. A URI that cannot be watched stays silent, and the rest still work. */
export async function subscribeAll(watch: Watch, { notifications }: JsonObject, signal?: AbortSignal): Promise<void> {
  const uris = (notifications as JsonObject | undefined)?.resourceSubscriptions;
  if (!Array.isArray(uris)) return;
  await Promise.allSettled(uris.slice(0, MAX_SUBSCRIPTIONS).map((uri) => watch.subscribe(String(uri), signal)));
}
