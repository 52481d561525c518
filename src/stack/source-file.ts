import { parse } from "yaml";
import type { z } from "zod";
import {
  type Document,
  type Finding,
  findingLines,
  isFields,
  nearestPosition,
  type Path,
  valueAt,
} from "../config/document.ts";
import { readConfigFile } from "../config/read.ts";
import { parseText } from "../config/syntax/index.ts";
import { didYouMean, ToolrackError } from "../errors/index.ts";

type Shape = Record<string, z.ZodType>;
export type Values<S extends Shape> = { [Field in keyof S]?: z.output<S[Field]> };

/** A YAML file, read a field at a time, so that one fault hides no other. */
export class SourceFile {
  readonly path: string;
  readonly #document: Document;
  readonly #faults: Finding[] = [];
  readonly #warnings: Finding[] = [];

  private constructor(path: string, document: Document) {
    this.path = path;
    this.#document = document;
  }

  /** Every scalar but null stays text as typed: `1.10` in a command is not 1.1, and each field reads its own type. */
  static async open(path: string): Promise<SourceFile> {
    const text = await readConfigFile(path);
    const { locate } = await parseText(text, path);
    const data = parse(text, {
      schema: "failsafe",
      customTags: ["null"],
      merge: true,
      stringKeys: true,
      logLevel: "error",
    });
    return new SourceFile(path, { data, locate });
  }

  at(path: Path): unknown {
    return valueAt(this.#document.data, path);
  }

  /** Undefined for a field that is faulty, null or absent. */
  field<T>(path: Path, schema: z.ZodType<T>): T | undefined {
    const value = this.at(path) ?? undefined;
    const { data, error } = schema.safeParse(value);
    for (const issue of error?.issues ?? []) {
      this.fault(
        [...path, ...(issue.path as Path)],
        value === undefined ? `is missing; it ${issue.message}` : issue.message,
      );
    }
    return data;
  }

  /** An unknown field may be a restriction, so it is a fault. One that starts with `x-` is the user's own. */
  fields<S extends Shape>(path: Path, shape: S): Values<S> {
    const entry = this.at(path);
    if (!isFields(entry)) {
      this.fault(path, `must be a map of fields such as ${Object.keys(shape).slice(0, 2).join(" and ")}`);
      return {};
    }
    const known = Object.keys(shape);
    for (const key of Object.keys(entry).filter((key) => !known.includes(key) && !key.startsWith("x-"))) {
      const hint =
        didYouMean(key.toLowerCase(), known) ||
        ` Nothing would enforce it. Use one of ${known.join(", ")}; or, for a note, rename it x-${key}`;
      this.fault([...path, key], `is not a known field.${hint}`);
    }
    const values = Object.entries(shape).map(([key, schema]) => [key, this.field([...path, key], schema)]);
    return Object.fromEntries(values);
  }

  /** Where leaving a field out allows everything, a blank one may have been meant to allow nothing. */
  refuseBlank(path: Path): void {
    if (this.at(path) === null) this.fault(path, "is blank; write [] for none, or remove it for all");
  }

  fault(path: Path, message: string): void {
    this.#faults.push({ path, message });
  }

  warn(path: Path, message: string): void {
    this.#warnings.push({ path, message });
  }

  get faults(): string[] {
    return this.#lines(this.#faults);
  }

  get warnings(): string[] {
    return this.#lines(this.#warnings);
  }

  #lines(findings: readonly Finding[]): string[] {
    return findingLines(this.path, findings, (path) => nearestPosition(this.#document, path));
  }
}

/** The file, or the line that says why it cannot be read. */
export async function openOrExplain(path: string): Promise<SourceFile | string> {
  try {
    return await SourceFile.open(path);
  } catch (error) {
    if (error instanceof ToolrackError) return error.message;
    throw error;
  }
}
