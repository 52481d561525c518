import { dirname } from "node:path";
import { Diagnostics } from "./diagnostics.ts";
import type { Context } from "./dialects/dialect.ts";
import type { Path } from "./document.ts";
import type { Environment } from "./model.ts";
import type { SecretReference } from "./schema/values.ts";
import { isPlainlyNoSecret, isSecretName } from "./secrets.ts";
import { variable } from "./servers.ts";

type Variable = { variable: string; fallback?: string; optional?: boolean };

/** A part of a string, once its dialect's syntax has been read. */
export type Piece = string | Variable | { file: string } | { problem: string };

/** What becomes of a dialect's variables: loading resolves them, and importing keeps them as references. */
export interface Variables {
  /** For a command, argument, folder or URL. */
  text(pieces: readonly Piece[], path: Path): string;
  /** For an env or header value. Null leaves it out. */
  value(pieces: readonly Piece[], path: Path): string | SecretReference | null;
  /** False where no value from outside the file may be written into the result. */
  readonly renders: boolean;
}

/** Every child gets these anyway, and hiding them would blot out ordinary paths. */
const PUBLIC_VARIABLES = new Set(["HOME", "LOGNAME", "PATH", "PWD", "SHELL", "TERM", "USER", "USERPROFILE", "APPDATA"]);
const FILE_ONLY_AT_END = "a file's content can only be the end of an env or header value";
const UNKNOWN = "<unresolved>";

export function resolvingVariables(env: Environment, diagnostics: Diagnostics): Variables {
  function render(piece: Piece, path: Path, secret: boolean): string {
    if (typeof piece === "string") return piece;
    diagnostics.expanded(path);
    if (!("variable" in piece)) {
      diagnostics.unresolved(path, "problem" in piece ? piece.problem : FILE_ONLY_AT_END);
      return UNKNOWN;
    }
    const found = variable(env, piece.variable);
    if (!found && piece.fallback !== undefined) return piece.fallback;
    if (found === undefined) diagnostics.unresolved(path, `the variable ${piece.variable} is not set`);
    const hidden = isSecretName(piece.variable) || (secret && !PUBLIC_VARIABLES.has(piece.variable));
    if (hidden && !isPlainlyNoSecret(found ?? "", piece.variable, String(path.at(-1)))) {
      diagnostics.secret(found ?? "", piece.variable);
    }
    return found ?? UNKNOWN;
  }

  return {
    renders: true,
    text: (pieces, path) => pieces.map((piece) => render(piece, path, false)).join(""),
    value(pieces, path) {
      const last = pieces.at(-1);
      const joined = (some: readonly Piece[]): string => some.map((piece) => render(piece, path, true)).join("");
      if (typeof last !== "object") return joined(pieces);
      if ("file" in last) return { file: last.file, prefix: joined(pieces.slice(0, -1)) };
      if ("optional" in last && variable(env, last.variable) === undefined) {
        diagnostics.warn(path, `is left out, since the variable ${last.variable} is not set`);
        return null;
      }
      return joined(pieces);
    },
  };
}

/** For reading a file whose entries are copied or edited, so that no variable's value gets into them. */
export function keepingContext(file: string, env: Environment): Context {
  const diagnostics = new Diagnostics();
  return { file, folder: dirname(file), env, diagnostics, variables: keptVariables(diagnostics) };
}

function keptVariables(diagnostics: Diagnostics): Variables {
  function literal(piece: Piece, path: Path): string {
    if (typeof piece === "string") return piece;
    if ("variable" in piece && piece.fallback !== undefined) {
      diagnostics.warn(path, `now has the default of ${piece.variable}, and no longer follows that variable`);
      return piece.fallback;
    }
    diagnostics.expanded(path);
    if ("variable" in piece) {
      const rule = "Toolrack's format takes a variable only at the end of an env or header value";
      diagnostics.unresolved(
        path,
        `uses the variable ${piece.variable}, and ${rule}. Use this file with --config instead`,
      );
    } else diagnostics.unresolved(path, "problem" in piece ? piece.problem : FILE_ONLY_AT_END);
    return UNKNOWN;
  }
  const text: Variables["text"] = (pieces, path) => pieces.map((piece) => literal(piece, path)).join("");

  return {
    renders: false,
    text,
    value(pieces, path) {
      const source = sourceOf(pieces.at(-1));
      if (!source) return text(pieces, path);
      const prefix = text(pieces.slice(0, -1), path);
      return { ...source, ...(prefix && { prefix }) };
    },
  };
}

function sourceOf(piece: Piece | undefined): SecretReference | undefined {
  if (typeof piece !== "object" || "problem" in piece) return undefined;
  if ("file" in piece) return { file: piece.file };
  return piece.fallback === undefined ? { env: piece.variable } : undefined;
}
