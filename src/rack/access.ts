import type { Mode } from "../config/model.ts";
import type { ErrorCode } from "../errors/index.ts";
import type { JsonObject } from "../json/value.ts";
import type { Shelf } from "../outputs/shelf.ts";
import type { Caller } from "../policy/decide.ts";
import type { Arrival } from "../telemetry/spans.ts";
import type { Signal } from "../upstream/signal.ts";
import type { ToolResult } from "./types.ts";

/** What the pipeline needs to know of a caller. Each door (the library, the CLI, REST, MCP) supplies one. */
export interface Access {
  /** Called again after every wait, so that a change of mode or grant holds for a call not yet sent. May throw. */
  caller(): Caller;
  /** Where the whole of a cut result is kept for this caller. */
  readonly shelf: Shelf;
  /** For the span of a call. Absent in the library. */
  readonly arrival?: Arrival;
  /** Throws for a caller over a limit. The returned function is called when the call has settled. */
  admit?(): (() => void) | Promise<() => void>;
  /** Resolves once a person has approved this very call, and throws otherwise. Absent where there is nobody to ask. */
  approve?(request: HeldCall, signal: Signal | undefined): Promise<void>;
  /** Told of a call that is about to be sent, whose outcome is still unknown. */
  sending?(call: CallRecord): void;
  /** Told of every call and every refusal, once. */
  record?(call: CallRecord): void;
}

export interface HeldCall {
  readonly tool: string;
  /** A copy of what will be sent. */
  readonly args: JsonObject;
  readonly agent: string | undefined;
  readonly mode: Mode;
  readonly reason: string;
}

export interface CallRecord {
  /** The same in both records of one call, and unique in this process. Absent for a request that never became a call. */
  readonly id?: number;
  /** The id, or where no tool was found, the name as it was given. */
  readonly tool: string;
  readonly server: string | undefined;
  /** Whether the catalog has the tool, so that its name is not of the caller's making. */
  readonly isKnown: boolean;
  readonly mode: Mode | undefined;
  /** Whether it passed every check, whatever the server then made of it. */
  readonly isAllowed: boolean;
  readonly outcome: "ok" | "tool_error" | "unknown" | ErrorCode;
  readonly reason: string | undefined;
  readonly durationMs: number;
  readonly args: unknown;
  readonly result: ToolResult | undefined;
}
