import {
  Client,
  type ClientCapabilities,
  type JSONRPCMessage,
  ProtocolError,
  type RequestId,
  SdkError,
  SdkErrorCode,
  SdkHttpError,
  type ServerCapabilities,
  type Transport,
  type VersionNegotiationOptions,
} from "@modelcontextprotocol/client";
import { CLIENT_INFO, type Link, LoginNeeded, NotDelivered } from "./link.ts";

const PROBE_MS = 2000;
const OPENING_METHODS = new Set(["initialize", "server/discover"]);
const UNANSWERED = { code: -32603, message: "the stream ended with no answer" };

export interface Agreement {
  readonly protocolVersion: string | undefined;
  readonly capabilities: ServerCapabilities;
  readonly instructions: string | undefined;
  /** Present in revision 2026-07-28, where changes are told only to a client that listens. */
  readonly listen?: Client["listen"];
}

interface Opening {
  readonly negotiation: VersionNegotiationOptions;
  /** Whether this failure leaves hope for the next opening. */
  mayGoOn(error: unknown): boolean;
}

const INITIALIZE: Opening = {
  negotiation: { mode: "legacy" },
  mayGoOn: (error) => error instanceof ProtocolError || (error instanceof SdkHttpError && error.status === 400),
};
const DISCOVER: Opening = { negotiation: { mode: { pin: "2026-07-28" } }, mayGoOn: () => false };
const PROBE_THEN_INITIALIZE: Opening = {
  negotiation: { mode: "auto", probe: { timeoutMs: PROBE_MS } },
  mayGoOn: (error) =>
    refusesCredentials(error) ||
    (error instanceof SdkError &&
      !(error.cause instanceof NotDelivered) &&
      (error.code === SdkErrorCode.RequestTimeout || error.code === SdkErrorCode.EraNegotiationFailed)),
};

/** Some older servers answer so to any method that they do not know, and only `initialize` tells them apart. */
function refusesCredentials(error: unknown): boolean {
  if (error instanceof SdkHttpError) return error.status === 401 || error.status === 403;
  return error instanceof SdkError && error.cause instanceof LoginNeeded;
}

const OPENINGS = {
  /** Once the process has refused `initialize`. */
  stdio: [DISCOVER],
  http: [PROBE_THEN_INITIALIZE, INITIALIZE, DISCOVER],
  sse: [INITIALIZE],
} as const;

/** Agrees on a revision. `take` sees each message first, and the SDK's client gets what it leaves. */
export async function shakeHands(
  link: Link,
  kind: keyof typeof OPENINGS,
  take: (message: JSONRPCMessage) => boolean,
  timeoutMs: number,
  capabilities: ClientCapabilities,
): Promise<Agreement> {
  await link.start();
  const failures: unknown[] = [];
  for (const opening of OPENINGS[kind]) {
    const client = new Client(CLIENT_INFO, { capabilities, versionNegotiation: opening.negotiation });
    link.loginNeeded = undefined;
    try {
      await client.connect(borrow(link, take), { timeout: timeoutMs });
      return {
        protocolVersion: client.getNegotiatedProtocolVersion(),
        capabilities: client.getServerCapabilities() ?? {},
        instructions: client.getInstructions(),
        ...(client.getProtocolEra() === "modern" && { listen: client.listen.bind(client) }),
      };
    } catch (error) {
      // Where the probe went unanswered, the answer to `initialize` says more.
      const goesOn = link.endedBecause === undefined && !link.pause && opening.mayGoOn(error);
      if (opening !== PROBE_THEN_INITIALIZE || !goesOn) failures.push(error);
      if (!goesOn) break;
    }
  }
  throw failures.find(refusesCredentials) ?? failures[0];
}

/** A client closes its transport when its handshake fails, yet the next opening needs the same process. */
function borrow(link: Link, take: (message: JSONRPCMessage) => boolean): Transport {
  /** The handshake's request, until it is answered. The SDK's client would wait for an answer that cannot come. */
  let awaited: RequestId | undefined;
  const send: Transport["send"] = (message, options) => {
    if (!("method" in message && "id" in message && OPENING_METHODS.has(message.method)))
      return link.send(message, options);
    const { id } = message;
    awaited = id;
    const onRequestStreamEnd = (): void => {
      if (awaited === id) link.onmessage?.({ jsonrpc: "2.0", id, error: UNANSWERED });
    };
    return link.send(message, { ...options, onRequestStreamEnd });
  };
  const borrowed: Transport = {
    hasPerRequestStream: link.hasPerRequestStream,
    start: async () => {},
    send,
    close: async () => borrowed.onclose?.(),
    setProtocolVersion: (version) => link.setProtocolVersion(version),
  };
  link.onmessage = (received) => {
    const isStray = awaited !== undefined && "error" in received && (received.id ?? null) === null;
    const message = isStray ? { ...received, id: awaited } : received;
    if (!("method" in message) && String(message.id) === String(awaited)) awaited = undefined;
    if (!take(message)) borrowed.onmessage?.(message);
  };
  link.ended.then(() => borrowed.onclose?.());
  return borrowed;
}
