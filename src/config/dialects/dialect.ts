import type { Diagnostics } from "../diagnostics.ts";
import type { Fields, Path } from "../document.ts";
import type { Environment } from "../model.ts";
import type { RuleInput } from "../rules.ts";
import type { Piece, Variables } from "../variables.ts";
import type { SideFile } from "./side-files.ts";

export interface Context {
  /** Absolute. Absent for a config given as an object. */
  readonly file: string | undefined;
  readonly folder: string;
  readonly env: Environment;
  readonly diagnostics: Diagnostics;
  readonly variables: Variables;
}

export interface ServerContext extends Context {
  readonly name: string;
  /** Of this server, in our own format. */
  readonly path: Path;
  readonly root: Fields;
  readonly sides: readonly SideFile[];
  /** Collects the restrictions that take a rule in our own format. */
  readonly carried: RuleInput[];
}

export interface Dialect {
  /** Where the servers are, if the document is in this dialect. */
  serversAt(root: unknown, file: string | undefined): Path | undefined;
  /** Absent where the entries are in our own format already, and an unknown field is an error. */
  readonly foreign?: {
    /** Renames an entry's fields to ours. What it does not know stays, to be judged. Undefined skips the entry. */
    translate(entry: Fields, context: ServerContext): Fields | undefined;
    /** Reads the variables in a string. */
    pieces?(text: string, context: Context): Piece[];
    /** The other files in which the client keeps restrictions on this file's servers. */
    sideFiles?(context: Context): string[];
    /** Further such files, which the config or one of those names. */
    filesNamedIn?(settings: Fields, context: Context): string[];
    /** Applies the restrictions that stand outside the entry, once its variables are read. */
    narrow?(entry: Fields, context: ServerContext): Fields;
    /** Top-level settings that hold further servers, which are left out. */
    readonly unread?: readonly string[];
  };
}
