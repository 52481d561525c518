import { isDeepStrictEqual } from "node:util";
import { type Finding, fieldName, type Path } from "./document.ts";
import { StampedFiles } from "./files.ts";

/** What is noticed while a config is read. Paths are those of our own format: `["servers", NAME, ...]`. */
export class Diagnostics {
  readonly faults: Finding[] = [];
  readonly warnings: Finding[] = [];
  readonly secrets = new Set<string>();
  readonly secretVariables = new Set<string>();
  readonly secretFiles = new StampedFiles();
  readonly sideFiles = new StampedFiles();
  /** Variables and secrets that could not be resolved. Unlike a fault, each stops only what needs it. */
  readonly gaps: Finding[] = [];
  readonly #gapsByServer = new Map<unknown, Set<string>>();
  readonly #expanded = new Set<string>();

  fault(path: Path, message: string): void {
    this.faults.push({ path, message });
  }

  /** A fault that takes the place of any that was found at the same path. */
  restate(path: Path, message: string): void {
    const index = this.faults.findIndex((fault) => isDeepStrictEqual(fault.path, path));
    this.faults[index < 0 ? this.faults.length : index] = { path, message };
  }

  warn(path: Path, message: string): void {
    this.warnings.push({ path, message });
  }

  unresolved(path: Path, message: string): void {
    this.gaps.push({ path, message });
    const [section, server] = path;
    if (section !== "servers") return;
    const lines = this.#gapsByServer.get(server) ?? new Set();
    this.#gapsByServer.set(server, lines.add(`${fieldName(path)}: ${message}`));
  }

  unresolvedOf(server: string): string[] {
    return [...(this.#gapsByServer.get(server) ?? [])];
  }

  /** Notes that the value at this path came, at least in part, from a variable. */
  expanded(path: Path): void {
    this.#expanded.add(JSON.stringify(path));
  }

  /** A bad value that a variable supplied is no fault of the file. */
  invalid({ path, message }: Finding): void {
    const key = JSON.stringify(path);
    if (!this.#expanded.has(key)) this.fault(path, message);
    else if (!this.gaps.some((gap) => JSON.stringify(gap.path) === key)) this.unresolved(path, message);
  }

  secret(value: string, variable?: string): void {
    if (value.trim()) this.secrets.add(value.trim());
    if (variable) this.secretVariables.add(variable);
  }
}
