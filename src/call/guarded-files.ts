/** Keeps an agent's calls to local servers away from the files that govern it. */

import { existsSync, readdirSync, statSync } from "node:fs";
import { basename, dirname, isAbsolute, join, normalize, sep } from "node:path";
import { unescape as percentDecode } from "node:querystring";
import { fileURLToPath } from "node:url";
import { LOCAL_FILES, Trust } from "../config/find.ts";
import { userHome } from "../config/home.ts";
import type { Config, StdioServer } from "../config/model.ts";
import { PACKAGE_ROOT } from "../config/package.ts";
import { inOneSurvey, locate, NOT_ASCII, type Place, placesOf, READINGS } from "../config/real-path.ts";
import { ToolrackError, unlessThrown } from "../errors/index.ts";
import { isObject, type JsonObject } from "../json/value.ts";
import { inStage, Postponed, postponeCheck } from "../patterns/pattern.ts";
import { guardedBy, withCopies } from "../upstream/sandbox/guarded.ts";
import { childEnvironment } from "../upstream/stdio/environment.ts";

/** Links and folders change, so where the guarded files lie is looked up again after this long. */
const FRESH_MS = 1000;
const LONGEST_PATH = 4096;
/** Of the folders that one call names, how many are tried as the start of its other paths. */
const MOST_NAMED_FOLDERS = 16;
/** A process's memory, variables and open files, and its own view of the file system. */
const PROCESS_SECRETS = /^\/proc\/\d+\/(environ|cmdline|mem|cwd|root|fd|map_files|task)(\/|$)/;
/** One name, with nothing that a server would strip, expand or decode. */
const WORD = /^\w([\w ,.!?()-]*[\w,.!?()-])?$/;
const CLIMBS = /(?:^|\/)\.\.(?:\/|$)/;
/** With more strings than this, a call is worth a fresh list of each folder, and waits for its turn. */
const MANY_TEXTS = 500;
/** What one call's check may cost. A step is about a microsecond. */
const MOST_STEPS = { inAll: 20_000_000, inTurn: 50_000, atOnce: 500_000 };
const STEPS = { text: 1 / 4, listed: 1 / 4, path: 4, look: 1, disk: 12, home: 50, character: 1 / 50 };
/** Of the names in the folders that one check has listed. */
const MOST_LISTED = 100_000;
/** No spelling of a file's name is longer. */
const LONGEST_NAME = 1024;
const LONGEST_WORD = 255;
const COARSEST_CLOCK_MS = 2000;
const LARGEST_LISTED_BYTES = 32 * 1024;
const LARGEST_LISTED_FOR_MANY_BYTES = 256 * 1024;
const MAY_NEED_READING = /^[\s"'~]|[\s"']$|^file:/i;

const anyWord = (words: string): RegExp => new RegExp(`(^|_)(${words})($|_)`);
const MOVES = anyWord(
  "move|mv|rename|copy|cp|clone|duplicate|delete|remove|rm|rmdir|trash|unlink|link|symlink|ln|archive|zip|tar|compress",
);
const SOURCE = anyWord("source|sources|src|from|old");
const DESTINATION = anyWord("destination|dest|dst|to|new|output|into");
/** Such an argument says where a tool works, and is not what it acts on. */
const WORKPLACE = anyWord("repo|repository|root|cwd|project|workspace|workdir|working|base");
/** Lines in such an argument are what a tool writes, as in a `.gitignore` that names a secret's file. */
const PROSE = /(^|_)(contents?|text|string|body|message)$/;

/** A call's strings, and the argument that each stands in. There may be millions, so they are not paired in objects. */
interface Texts {
  readonly texts: string[];
  readonly names: string[];
}

/** Where the guarded files of one config lie now. Paths are kept without case, which some file systems ignore. */
class GuardedPlaces {
  readonly foundAt = performance.now();
  readonly #files = new Set<string>();
  readonly #lengths = new Set<number>();
  readonly #inodes = new Set<string>();
  /** The folders and links on the way to a guarded file, and whether any such file exists. */
  readonly #above = new Map<string, boolean>();
  /** The last part of every path above, and the folders whose own parents are there already. */
  readonly #names = new Set<string>();
  readonly #climbed = new Map<string, boolean>();
  readonly #bases = new Map<StdioServer, Folder[]>();

  constructor(config: Config) {
    const { home, hiddenFiles, readOnlyFiles } = guardedBy(config);
    // A config that appeared in one of these folders would be the next to be used.
    const searched = config.path === undefined ? [process.cwd()] : [process.cwd(), dirname(config.path)];
    const configs = searched.flatMap((folder) => LOCAL_FILES.map((name) => join(folder, name)));
    const files = [...hiddenFiles, ...readOnlyFiles, ...config.sideFiles, ...configs, ...new Trust(home).configs()];
    const own = [join(userHome(process.env), ".rune", "mcp.json"), home, fileURLToPath(new URL("dist", PACKAGE_ROOT))];
    const launchers = [...config.servers.values()].flatMap((server) =>
      server.transport === "stdio" ? readByNpx(server) : [],
    );
    // Only those that exist, since a new copy holds nothing that governs, and each name costs look-ups.
    const copies = [...new Set([...files, ...own])].flatMap(withCopies).filter((path) => existsSync(path));
    for (const guarded of new Set([...files, ...own, ...copies, ...launchers])) this.#add(guarded);
  }

  isGuarded({ path, stats }: Omit<Place, "hasLinks">): boolean {
    const key = keyOf(path);
    if (this.#files.has(key)) return true;
    // A path under a missing file would make a folder of its name.
    for (let end = key.indexOf(sep); end !== -1; end = key.indexOf(sep, end + 1)) {
      if (this.#lengths.has(end) && this.#files.has(key.slice(0, end))) return true;
    }
    if (stats && stats.nlink > 1 && this.#inodes.has(`${stats.dev}:${stats.ino}`)) return true;
    return PROCESS_SECRETS.test(path);
  }

  /** Nothing for a place with no guarded file under it, and false where all of those have yet to be made. */
  holdsFiles({ path }: Place): boolean | undefined {
    return this.#above.get(keyOf(path));
  }

  /** Whether a string surely leads nowhere. Most do not, and this tells without asking the disk about each. */
  isMereWord(text: string, server: StdioServer): boolean {
    if (text.length > LONGEST_WORD || !WORD.test(text)) return false;
    const name = text.toLowerCase();
    return !this.#names.has(name) && this.basesOf(server).every((base) => !base.isGuarded && base.lacks(name));
  }

  /** The same for many strings, such as the rows of a table: a path leads nowhere if a folder lacks its next name. */
  leadingNowhere(): (written: string, base?: string) => boolean {
    const own = new Set([...this.#names].map(looselyOf));
    const lists = new Map<string, Listing | undefined>();
    let listed = 0;
    const listOf = (folder: string): Listing | undefined => {
      const known = lists.get(folder);
      if (known || listed > MOST_LISTED || lists.has(folder)) return known;
      const list = this.#isWhollyGuarded(folder) ? undefined : listingOf(folder);
      const size = 2 * STEPS.disk + (list?.names.size ?? 0);
      listed += size;
      spend(size);
      lists.set(folder, list);
      return list;
    };
    return (written, base = sep) => {
      // Windows has other spellings of a name, such as with a dot at its end.
      if (written.length > LONGEST_PATH || (sep === "/" ? CLIMBS.test(written) : !WORD.test(written))) return false;
      let folder: string | undefined = base;
      for (let start = 0, end = 0; folder !== undefined && start < written.length; start = end + 1) {
        end = written.indexOf("/", start);
        if (end === -1) end = written.length;
        const name = written.slice(start, end);
        spend(STEPS.listed);
        if (name === "" || name === ".") continue;
        const list = listOf(folder);
        if (!list) return false;
        if (name.length > LONGEST_NAME) return true;
        const loose = looselyOf(name);
        if (!list.names.has(loose)) return !own.has(loose);
        folder = list.folders.get(name);
      }
      return false;
    };
  }

  #isWhollyGuarded(folder: string): boolean {
    return this.isGuarded({ path: join(folder, "environ"), stats: undefined });
  }

  /** Where a server may start a relative path: its working folder, and each folder that its entry names. */
  basesOf(server: StdioServer): Folder[] {
    let bases = this.#bases.get(server);
    if (!bases) {
      const cwd = locate(server.cwd ?? process.cwd(), READINGS[0]).path;
      const words = [...server.args, ...Object.values(server.env)].flatMap((word) => [word, ...word.split(/[=,;:\s]/)]);
      const named = words.flatMap((word) => spellingsOf(word, server)).map((word) => locate(word, READINGS[0], cwd));
      const paths = new Set([cwd, ...named.filter(({ stats }) => stats?.isDirectory()).map(({ path }) => path)]);
      bases = [...paths].map((path) => new Folder(path, this.#isWhollyGuarded(path)));
      this.#bases.set(server, bases);
    }
    return bases;
  }

  #add(file: string): void {
    const places = placesOf(file);
    const stats = places[0]?.stats;
    if (stats?.isFile()) this.#inodes.add(`${stats.dev}:${stats.ino}`);
    for (const start of new Set([file, ...places.map(({ path }) => path)])) {
      for (let folder = start; folder !== dirname(folder); ) {
        folder = dirname(folder);
        if (this.#climbed.get(folder) || (this.#climbed.has(folder) && !stats)) break;
        this.#climbed.set(folder, stats !== undefined);
        for (const place of placesOf(folder)) {
          this.#names.add(basename(keyOf(place.path)));
          this.#above.set(keyOf(place.path), this.holdsFiles(place) === true || stats !== undefined);
        }
      }
    }
    for (const key of places.map(({ path }) => keyOf(path))) {
      this.#lengths.add(key.length);
      this.#files.add(key);
      this.#names.add(basename(key));
    }
  }
}

/** A tool may have changed any folder, so each is looked at again after a call has ended. */
let callsEnded = 0;

export function noteCallEnded(): void {
  callsEnded += 1;
}

/** A folder that relative paths start from. Calls that arrive together share one look at what it holds. */
class Folder {
  readonly path: string;
  readonly isGuarded: boolean;
  #names: Set<string> | undefined;
  #changedAt = 0;
  #lookedAt = 0;
  #lookedAfter = -1;

  constructor(path: string, isGuarded: boolean) {
    this.path = path;
    this.isGuarded = isGuarded;
  }

  /** False where it cannot tell. `name` is in lower case. */
  lacks(name: string): boolean {
    const now = Date.now();
    if (this.#lookedAfter !== callsEnded || this.#lookedAt !== now) this.#look(now);
    return this.#names?.has(name) === false;
  }

  #look(now: number): void {
    [this.#lookedAt, this.#lookedAfter] = [now, callsEnded];
    try {
      const { ctimeMs, size } = statSync(this.path);
      if (ctimeMs === this.#changedAt) return;
      // A second change within the same tick of the file system's clock would leave the time as it is.
      const isSettled = now - ctimeMs > COARSEST_CLOCK_MS && size <= LARGEST_LISTED_BYTES;
      this.#names = isSettled ? new Set(readdirSync(this.path).map(keyOf)) : undefined;
      this.#changedAt = isSettled ? ctimeMs : 0;
    } catch {
      [this.#names, this.#changedAt] = [undefined, 0];
    }
  }
}

interface Listing {
  /** As `looselyOf` writes them. */
  readonly names: ReadonlySet<string>;
  /** The path of each name that is a folder, and no link to one. */
  readonly folders: ReadonlyMap<string, string>;
}

/** What a folder holds at this moment, where that can be told. Linux leaves threads out of the list of /proc. */
function listingOf(folder: string): Listing | undefined {
  return unlessThrown(() => {
    if (folder === "/proc" || statSync(folder).size > LARGEST_LISTED_FOR_MANY_BYTES) return undefined;
    const entries = readdirSync(folder, { withFileTypes: true });
    return {
      names: new Set(entries.map(({ name }) => looselyOf(name))),
      folders: new Map(entries.filter((one) => one.isDirectory()).map(({ name }) => [name, join(folder, name)])),
    };
  });
}

/** The same for any two names that some file system takes for one. Half of a surrogate pair is written as U+FFFD. */
function looselyOf(name: string): string {
  if (!NOT_ASCII.test(name)) return name.toUpperCase();
  spend(STEPS.look + name.length * STEPS.listed);
  return name
    .normalize("NFKD")
    .toLowerCase()
    .toUpperCase()
    .replace(/[\p{M}\p{DI}\p{Cs}\ufffd]/gu, "");
}

/** What `npx` takes from its working folder, and through which it would run an agent's code in the server's place. */
function readByNpx({ command, args, cwd = process.cwd() }: StdioServer): string[] {
  if (!/^np[xm](\.cmd)?$/.test(basename(command))) return [];
  // Any word that could be the package's name, since an option may take the word after it.
  const names = args.flatMap((arg) => /^(?:--package=)?((?:@[\w.-]+\/)?\w[\w.-]*)(?:@.*)?$/.exec(arg)?.[1] ?? []);
  const found: string[] = [];
  for (let folder = cwd; folder !== dirname(folder); folder = dirname(folder)) {
    found.push(join(folder, ".npmrc"), ...[".bin", ...names].map((name) => join(folder, "node_modules", name)));
  }
  return found;
}

const known = new WeakMap<Config, GuardedPlaces>();

function placesUnder(config: Config): GuardedPlaces {
  let places = known.get(config);
  if (!places || performance.now() - places.foundAt > FRESH_MS) {
    places = inOneSurvey(() => new GuardedPlaces(config));
    known.set(config, places);
  }
  return places;
}

/**
 * Why these arguments may not go to a local server, if they lead to the config, the lockfile, a secret or the home.
 * Throws `too_large` where there is too much to look at.
 */
export function whyGuarded(config: Config, server: StdioServer, tool: string, args: JsonObject): string | undefined {
  const guarded = placesUnder(config);
  steps = 0;
  const search = inStage([whyGuarded, config, server, tool, args], (): Search | undefined => {
    const found = textsIn(args, "", { texts: [], names: [] });
    const { texts, names } = found;
    const isMany = texts.length > MANY_TEXTS;
    if (!isMany && texts.every((text, at) => guarded.isMereWord(text, server) || isProse(text, names[at]))) return;
    return { isMany, steps: 0, turns: whyAnyGuarded(guarded, server, found, isMany, () => isMove(tool, args)) };
  });
  if (!search) return undefined;
  if (search.isMany && postponeCheck("unless in a long turn")) throw new Postponed();
  while (!search.outcome) {
    if (search.steps > MOST_STEPS.inAll) throw tooMany();
    if (steps > 0 && search.steps > 0 && postponeCheck("always")) throw new Postponed();
    steps = 0;
    // A generator that has thrown would go on as one that found nothing.
    const before = search.steps;
    search.steps = Number.POSITIVE_INFINITY;
    const { done, value } = inOneSurvey(
      () => search.turns.next(),
      (asksDisk) => spend(asksDisk ? STEPS.disk : STEPS.look),
    );
    search.steps = before + steps;
    if (done) search.outcome = { cause: value };
  }
  return search.outcome.cause;
}

/** One call's check, which may take many turns of the event loop. */
interface Search {
  readonly isMany: boolean;
  readonly turns: Generator<undefined, string | undefined>;
  steps: number;
  outcome?: { readonly cause: string | undefined };
}

/** Of the running turn, which is synchronous. */
let steps = 0;

function spend(count: number): void {
  steps += count;
  if (steps > MOST_STEPS.atOnce) throw tooMany();
}

/** No string is ever skipped, so a call with too many is refused. */
function tooMany(): ToolrackError {
  const message =
    "the arguments hold too many strings that could be paths to check them all against Toolrack's own files. Send fewer in each call";
  return new ToolrackError("too_large", message);
}

/** Yields whenever it has used up a turn. */
function* whyAnyGuarded(
  guarded: GuardedPlaces,
  server: StdioServer,
  { texts, names }: Texts,
  isMany: boolean,
  isMoving: () => boolean,
): Search["turns"] {
  const leadsNowhere = isMany ? guarded.leadingNowhere() : () => false;
  const bases = guarded.basesOf(server);
  const folders = new Set<string>();
  let moves: boolean | undefined;

  const check = (at: number, written: string, base?: string): string | undefined => {
    spend(written.length * STEPS.character);
    if (leadsNowhere(written, base)) return undefined;
    spend(STEPS.path);
    const [text = "", name = ""] = [texts[at], names[at]];
    for (const place of placesOf(written, base)) {
      if (guarded.isGuarded(place))
        return `${quoted(text)} is a file that governs Toolrack or its servers, so no agent may use it`;
      if (place.stats?.isDirectory() && folders.size < MOST_NAMED_FOLDERS) folders.add(place.path);
      const holdsFiles = guarded.holdsFiles(place);
      if (holdsFiles === undefined) continue;
      moves ??= isMoving();
      if (!moves) continue;
      spend(name.length * STEPS.character);
      const role = wordsOf(name);
      if (WORKPLACE.test(role) || (holdsFiles && DESTINATION.test(role) && !SOURCE.test(role))) continue;
      return `${quoted(text)} is a folder for Toolrack's own files, so no agent may move, copy, replace or remove it`;
    }
    return undefined;
  };

  for (let at = 0; at < texts.length; at++) {
    if (steps > MOST_STEPS.inTurn) yield;
    spend(STEPS.text);
    const text = texts[at] as string;
    if (isProse(text, names[at])) continue;
    for (const written of spellingsOf(text, server)) {
      for (const base of isAbsolute(written) ? [undefined] : bases) {
        const cause = check(at, written, base?.path);
        if (cause) return cause;
      }
    }
  }
  // A tool may take a folder and a name in it, or put a file into a folder under the name that it has.
  for (const folder of [...folders]) {
    moves ??= isMoving();
    for (let at = 0; at < texts.length; at++) {
      if (steps > MOST_STEPS.inTurn) yield;
      spend(STEPS.text);
      const text = texts[at] as string;
      if (text.length > LONGEST_PATH || isProse(text, names[at])) continue;
      const inFolder = isAbsolute(text) || text === "" ? undefined : check(at, text, folder);
      const isPlaced = moves && !leadsNowhere(basename(text), folder);
      const cause = inFolder ?? (isPlaced ? movedInto(guarded, folder, text) : undefined);
      if (cause) return cause;
    }
  }
  return undefined;
}

function movedInto(guarded: GuardedPlaces, folder: string, text: string): string | undefined {
  const name = basename(text);
  if (/^\.{0,2}$/.test(name)) return undefined;
  spend(STEPS.path);
  const place = locate(name, READINGS[0], folder);
  if (!guarded.isGuarded(place) && guarded.holdsFiles(place) !== false) return undefined;
  return `${quoted(text)} could take the place of one of Toolrack's own files, which no agent may use`;
}

/** Every string, and each member's name that could be a file's. */
function textsIn(value: unknown, name: string, found: Texts): Texts {
  if (typeof value === "string") {
    found.texts.push(value);
    found.names.push(name);
  } else if (Array.isArray(value)) for (const item of value) textsIn(item, name, found);
  else if (isObject(value)) {
    for (const key in value) {
      // A member's name is never prose.
      if (key.includes(".") || key.includes("/")) textsIn(key, key.includes("\n") ? `${name}_name` : name, found);
      textsIn(value[key], key, found);
    }
  }
  return found;
}

/** Only the end of the name counts, however long it is. */
function isProse(text: string, name = ""): boolean {
  return text.includes("\n") && PROSE.test(wordsOf(name.slice(-16)));
}

/** The paths that a server may take a string for. */
function spellingsOf(text: string, server: StdioServer): string[] {
  if (!MAY_NEED_READING.test(text)) return couldBePath(text) ? [text] : [];
  spend(STEPS.look);
  const bare = text.trim().replace(/^["']|["']$/g, "");
  const underHome = /^~[^\\/]*/.exec(bare) ? [bare.replace(/^~[^\\/]*/, () => homeOf(server))] : [];
  const address = /^file:/i.test(bare) ? pathsOfAddress(bare) : [];
  return [...new Set([text, bare, ...underHome, ...address])].filter(couldBePath);
}

function homeOf(server: StdioServer): string {
  spend(STEPS.home);
  return userHome(childEnvironment(server.env));
}

/** Only a path that shrinks when it is tidied can be over the limit and still work. */
function couldBePath(text: string): boolean {
  if (text.length <= LONGEST_PATH) return text !== "";
  // Only `..` takes letters away, so most long texts, such as Base64, need no tidying.
  const letters = text.slice(0, 2 * LONGEST_PATH).replace(/[\\/.]/g, "").length;
  if (letters > LONGEST_PATH && !text.includes("..")) return false;
  return /[\\/]\.{0,2}[\\/]/.test(text) && normalize(text).length <= LONGEST_PATH;
}

/** Some servers parse the address, and others only cut its scheme off. */
function pathsOfAddress(address: string): string[] {
  spend(STEPS.path);
  const cut = address.replace(/^file:(\/\/)?/i, "");
  const parsed = URL.canParse(address) ? [new URL(address).pathname.replace(/^\/(?=[A-Za-z]:)/, "")] : [];
  return [cut, ...[cut, ...parsed].map((path) => percentDecode(path))];
}

/** A folder above a guarded file may be listed and searched, so only the tool's and arguments' names tell of a move. */
function isMove(tool: string, args: JsonObject): boolean {
  const operations = [args.operation, args.action, args.op, args.command].filter((value) => typeof value === "string");
  if ([tool, ...operations].some((name) => name.length < 300 && MOVES.test(wordsOf(name)))) return true;
  const names = Object.keys(args).map(wordsOf);
  return names.some((name) => SOURCE.test(name)) && names.some((name) => DESTINATION.test(name));
}

function wordsOf(name: string): string {
  return name
    .replace(/([a-z])([A-Z])/g, "$1_$2")
    .replace(/[^A-Za-z0-9]+/g, "_")
    .toLowerCase();
}

function keyOf(path: string): string {
  return path.normalize().toLowerCase();
}

function quoted(text: string): string {
  return JSON.stringify(text.slice(0, 200));
}
