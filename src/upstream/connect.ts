import { LONGEST_TIMEOUT_SECONDS, type ServerConfig } from "../config/model.ts";
import { Connection, type ConnectionContext } from "./connection.ts";
import type { Link } from "./link.ts";
import type { Guarded } from "./sandbox/guarded.ts";

export interface ConnectContext extends ConnectionContext {
  /** Ends the attempt. Its reason is the cause, as text. */
  readonly signal: AbortSignal;
  /** Told of each link as it is made, so that its owner can wait for it to end. */
  onLink(link: Link): void;
  /** What a sandbox must protect, under the config that holds now. */
  guarded(): Guarded;
}

/** Opens a connection and runs `prepare` on it. A failure closes it, and its message is the finished cause. */
export async function connect<T>(
  server: ServerConfig,
  context: ConnectContext,
  prepare: (connection: Connection) => Promise<T>,
): Promise<{ connection: Connection; prepared: T }> {
  const attempt = async (kind: ServerConfig["transport"], make: () => Link) => {
    if (context.signal.aborted) throw new Error(String(context.signal.reason));
    const connection = new Connection(make(), context);
    const { link } = connection;
    context.onLink(link);
    const giveUp = (): void => void link.close(String(context.signal.reason));
    context.signal.addEventListener("abort", giveUp);
    try {
      // The signal holds the deadline, and names it in the cause.
      const opened = connection.open(kind, LONGEST_TIMEOUT_SECONDS).then(() => prepare(connection));
      const prepared = await Promise.race([opened, link.ended.then((cause) => Promise.reject(new Error(cause)))]);
      return { connection, prepared };
    } catch (error) {
      const cause = connection.whyNotOpened(error);
      void link.close();
      throw new Error(connection.withLastLines(cause), { cause: error });
    } finally {
      context.signal.removeEventListener("abort", giveUp);
    }
  };

  if (server.transport === "stdio") {
    const { StdioLink } = await import("./stdio/transport.ts");
    if (/np[xm](\.\w+)?$/i.test(server.command)) await (await import("./stdio/npx.ts")).refuseStandIns(server);
    return attempt("stdio", () => new StdioLink(server, context));
  }
  const { HttpLink, suggestsSse } = await import("./http/transport.ts");
  let latest: InstanceType<typeof HttpLink> | undefined;
  const over = (kind: "http" | "sse") =>
    attempt(kind, () => {
      latest = new HttpLink(server, kind, context);
      return latest;
    });
  return over(server.transport).catch((first: Error) => {
    if (server.transportNamed || !suggestsSse(first.cause)) throw first;
    // A server that has named its message address speaks HTTP+SSE, so that failure is the one that matters.
    return over("sse").catch((second: Error) => Promise.reject(latest?.isStarted ? second : first));
  });
}
