import { lstatSync, readFileSync, realpathSync, statSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { isDeepStrictEqual } from "node:util";
import { printParseErrorCode, visit } from "jsonc-parser";
import { type ToolDefinition, toolId } from "../catalog/definition.ts";
import { ABSENT, isPlaceholder, stampOf } from "../config/files.ts";
import type { Config } from "../config/model.ts";
import { messageOf, unlessThrown } from "../errors/index.ts";
import { isObject, type JsonObject } from "../json/value.ts";
import { hideIn, type Redact } from "../log/redact.ts";
import { formOf, type LockedServers, type LockedTools, reveal, spell } from "./form.ts";
import { INSTRUCTIONS, pinOf, withoutPin } from "./instructions.ts";

/**
 * Version 2 adds `configs`, and version 3 `instructions`. A file has the lowest version that says all of it, so that
 * an older Toolrack refuses a file whose pins it would not enforce.
 */
const VERSION = 3;
const LARGEST_MEBIBYTES = 64;
const MEND = "Mend it or restore it from version control";

/** One that has a `problem` approves nothing. */
export interface Lockfile {
  readonly path: string;
  /** What holds for the config that it was read for: that config's section, or else the common entries. */
  readonly servers: LockedServers;
  readonly common: LockedServers;
  /** By the name of a config's file. */
  readonly sections: ReadonlyMap<string, LockedServers>;
  readonly problem?: string;
}

class Fault extends Error {
  readonly line: number;

  constructor(line: number, message: string) {
    super(message);
    this.line = line;
  }
}

export function lockfilePath({ path }: Config): string | undefined {
  return path && join(dirname(path), "toolrack.lock");
}

/** A link to a config in the same folder is that config. */
export function sectionName(config: string): string {
  try {
    const real = realpathSync.native(config);
    return basename(dirname(real) === realpathSync.native(dirname(config)) ? real : config);
  } catch {
    return basename(config);
  }
}

/** Synchronous, so that no tool is served before it is known. Only a file that is absent gives nothing. */
export function readLockfile(path: string, config?: string): Lockfile | undefined {
  try {
    if (!lstatSync(path, { throwIfNoEntry: false }) || isPlaceholder(path)) return undefined;
    const stats = statSync(path);
    if (!stats.isFile()) throw new Error("it is not a file");
    if (stats.size > LARGEST_MEBIBYTES * 2 ** 20) throw new Error(`it is over ${LARGEST_MEBIBYTES} MiB`);
    const { common, sections } = parse(new TextDecoder("utf-8", { fatal: true }).decode(readFileSync(path)));
    const own = config === undefined ? undefined : sections.get(sectionName(config));
    return { path, servers: own ?? common, common, sections };
  } catch (error) {
    const problem =
      error instanceof Fault
        ? `${path}:${error.line} ${error.message}`
        : `${path} cannot be read: ${messageOf(error)}. ${MEND}`;
    return { path, servers: new Map(), common: new Map(), sections: new Map(), problem: reveal(problem) };
  }
}

export function lockfileText(common: LockedServers, sections: Lockfile["sections"] = new Map()): string {
  const entriesOf = (entries: Iterable<readonly [string, readonly JsonObject[]]>): JsonObject =>
    Object.fromEntries([...entries].map(([name, forms]) => [name, forms.length === 1 ? forms[0] : forms]));
  const pinsOf = (servers: LockedServers) =>
    [...servers].flatMap(([name, entries]) => {
      const pins = entries.get(INSTRUCTIONS);
      return pins ? [[name, pins] as const] : [];
    });
  const sectionOf = (servers: LockedServers): JsonObject => ({
    ...(pinsOf(servers).length > 0 && { instructions: entriesOf(pinsOf(servers)) }),
    servers: Object.fromEntries([...servers].map(([name, entries]) => [name, entriesOf(withoutPin(entries))])),
  });
  const configs = Object.fromEntries([...sections].map(([name, servers]) => [name, sectionOf(servers)]));
  const hasPins = [common, ...sections.values()].some((servers) => pinsOf(servers).length > 0);
  const head = { lockfile_version: hasPins ? 3 : sections.size > 0 ? 2 : 1, ...(sections.size > 0 && { configs }) };
  const text = `${spell({ ...head, ...sectionOf(common) })}\n`;
  if (Buffer.byteLength(text) > LARGEST_MEBIBYTES * 2 ** 20) throw new Error(`it is over ${LARGEST_MEBIBYTES} MiB`);
  return text;
}

function parse(text: string): Pick<Lockfile, "common" | "sections"> {
  const conflict = text.split("\n").findIndex((line) => /^([<=>|])\1{6}/.test(line));
  if (conflict !== -1) {
    throw new Fault(conflict + 1, "has merge-conflict marks. Take either side, then run `toolrack lock`");
  }
  const lineOf = checkSyntax(text);
  const objectAt = (value: unknown, ...path: string[]): JsonObject => {
    if (isObject(value)) return value;
    throw new Fault(lineOf(path), `needs an object at ${path.join(".") || "its top"}. ${MEND}`);
  };
  const top = objectAt(JSON.parse(text));
  const { lockfile_version: version, configs = version === 2 ? undefined : {} } = top;
  if (version !== 1 && version !== 2 && version !== VERSION) {
    const cause =
      typeof version === "number" && version > VERSION
        ? `is of version ${version}, and this Toolrack reads up to version ${VERSION}. Upgrade Toolrack`
        : `needs "lockfile_version": 1, 2 or ${VERSION}. ${MEND}`;
    throw new Fault(lineOf(["lockfile_version"]), cause);
  }
  const toolsAt = (tools: unknown, ...path: string[]): LockedTools =>
    new Map(
      Object.entries(objectAt(tools, ...path)).map(([name, forms]) => [
        name,
        [forms].flat().map((form) => objectAt(form, ...path, name)),
      ]),
    );
  const sectionAt = (value: unknown, ...path: string[]): LockedServers => {
    const { servers, instructions = {} } = objectAt(value, ...path);
    const pins = toolsAt(instructions, ...path, "instructions");
    if (pins.size > 0 && version !== VERSION) {
      const cause = `has "instructions", which need "lockfile_version": ${VERSION}. ${MEND}`;
      throw new Fault(lineOf([...path, "instructions"]), cause);
    }
    return new Map(
      Object.entries(objectAt(servers, ...path, "servers")).map(([name, entries]) => {
        const [tools, pin] = [withoutPin(toolsAt(entries, ...path, "servers", name)), pins.get(name)];
        return [name, pin ? new Map(tools).set(INSTRUCTIONS, pin) : tools];
      }),
    );
  };
  const sections = Object.entries(version === 1 ? {} : objectAt(configs, "configs")).map(
    ([name, section]) => [name, sectionAt(section, "configs", name)] as const,
  );
  return { common: sectionAt(top), sections: new Map(sections) };
}

/** Refuses a repeated key too, since a reviewer could read one entry while another holds. */
function checkSyntax(text: string): (path: readonly string[]) => number {
  const lines = new Map<string, number>();
  visit(
    text,
    {
      onObjectProperty(key, _offset, _length, line, _column, parents) {
        const place = JSON.stringify([...parents(), key]);
        if (lines.has(place)) throw new Fault(line + 1, `has the key ${JSON.stringify(key)} twice. ${MEND}`);
        lines.set(place, line + 1);
      },
      onError(code, _offset, _length, line) {
        throw new Fault(line + 1, `is not valid JSON (${printParseErrorCode(code)}). ${MEND}`);
      },
    },
    { disallowComments: true },
  );
  return (path) => lines.get(JSON.stringify(path)) ?? 1;
}

/** A link that leads nowhere withholds every tool, so it must differ from no file at all. */
export function lockStamp(path: string): string {
  if (isPlaceholder(path)) return ABSENT;
  const stamp = stampOf(path);
  return stamp === ABSENT && unlessThrown(() => lstatSync(path, { throwIfNoEntry: false })) ? "dangling" : stamp;
}

/** The lockfiles that apply now. */
export class Lock {
  /** The one that serves, and any newer ones that have yet to be taken on. It is replaced only when it differs. */
  files: readonly Lockfile[] = [];
  readonly #redact: Redact;

  constructor(redact: Redact) {
    this.#redact = redact;
  }

  get file(): Lockfile | undefined {
    return this.files[0];
  }

  /** Returns whether that is a change. */
  use(given: readonly (Lockfile | undefined)[]): boolean {
    const files = [...new Set(given)].filter((file) => file !== undefined);
    if (isDeepStrictEqual(files, this.files)) return false;
    this.files = files;
    return true;
  }

  /** The reason quotes nothing of the definition but its name, since a model may read it. */
  whyWithheld(server: string, definition: ToolDefinition): string | undefined {
    if (this.files.length === 0) return undefined;
    const withheld = `${toolId(server, this.shownName(definition.name))} is withheld`;
    const seen = spell(formOf(definition, this.#redact));
    for (const { problem, servers } of this.files) {
      if (problem) return `${withheld}: ${problem}`;
      const approved = servers.get(server)?.get(this.#redact(definition.name));
      // An entry may spell a secret in a way that its writer did not recognise.
      if (approved?.some((form) => spell(form) === seen || spell(hideIn(form, this.#redact)) === seen)) continue;
      const cause = approved ? "differs from its entry in" : "is not in";
      return `${withheld}: it ${cause} toolrack.lock. A person can review it with \`toolrack lock --check\``;
    }
    return undefined;
  }

  /** A server that has entries and no pin passes, as each does in a file of version 1 or 2. */
  withholdsInstructions(server: string, instructions: string): boolean {
    if (this.files.length === 0) return false;
    const seen = spell(pinOf(instructions, this.#redact));
    const isSeen = (pin: JsonObject): boolean => spell(pin) === seen || spell(hideIn(pin, this.#redact)) === seen;
    return this.files.some(
      ({ servers }) => !servers.has(server) || servers.get(server)?.get(INSTRUCTIONS)?.some(isSeen) === false,
    );
  }

  shownName(name: string): string {
    return reveal(this.#redact(name));
  }
}
