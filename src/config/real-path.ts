/** Where a path leads on this machine, as a local server would find it. */

import { lstatSync, readdirSync, readlinkSync, type Stats } from "node:fs";
import { dirname, isAbsolute, join, parse, resolve, sep } from "node:path";

/** Linux gives up after as many. */
const MOST_LINKS = 40;
/** No spelling of a file's name is longer, and the time to normalize a run of accents grows with its square. */
const LONGEST_NAME = 1024;
const SEPARATORS = sep === "/" ? "/" : /[\\/]/;
export const NOT_ASCII = /[^\0-\x7f]/;
/** What lies there depends on which process looks. */
const PROCESS_FOLDER = /^\/proc\/\d+$/;

export interface Reading {
  /** Node's and Go's libraries remove `..` from the text. The kernel goes up from wherever a link has led. */
  readonly tidiesFirst: boolean;
  /** A write goes through a link at the path's end, and a rename or a removal acts on the link. */
  readonly followsLast: boolean;
  /** Most servers on Linux take an accent that is written another way for another name. */
  readonly keepsSpelling?: boolean;
}

/** Every way in which servers read a path, the commonest first. */
export const READINGS: readonly [Reading, ...Reading[]] = [
  { tidiesFirst: true, followsLast: true },
  { tidiesFirst: true, followsLast: false },
  { tidiesFirst: false, followsLast: true },
  { tidiesFirst: false, followsLast: false },
];

export interface Place {
  /** Absolute, with no link in it. What does not exist yet is kept as written. */
  readonly path: string;
  /** Absent where nothing is there. */
  readonly stats: Stats | undefined;
  /** Whether a link was met, without which all readings agree. */
  readonly hasLinks: boolean;
}

let looks = 0;

/** How often the disk has been asked, for a caller that limits its own work. */
export function looksSoFar(): number {
  return looks;
}

/** `base` is where a relative path starts, and has no link in it. */
export function locate(written: string, reading: Reading, base = ""): Place {
  const { tidiesFirst, followsLast, keepsSpelling } = reading;
  const route = tidiesFirst && written.includes("..") ? resolve(base, written) : written;
  const { root } = parse(route);
  const ahead = route.slice(root.length).split(SEPARATORS).reverse();
  let path = root || base;
  let stats: Stats | undefined;
  let links = 0;
  for (let name = ahead.pop(); name !== undefined; name = ahead.pop()) {
    if (name === "" || name === "." || name === "..") {
      if (name === "..") path = dirname(path);
      if (ahead.length === 0 || name === "..") stats = look(path);
      continue;
    }
    const folder = path;
    path = inside(folder, !keepsSpelling && NOT_ASCII.test(name) ? spellingIn(folder, name) : name);
    stats = PROCESS_FOLDER.test(folder) ? undefined : look(path);
    if (stats === undefined) {
      if (ahead.length === 0) break;
      // A server may create the missing folder, and then `..` leads back to what exists.
      const rest = join(path, ahead.reverse().join(sep));
      if (!tidiesFirst && ahead.includes("..")) return { ...locate(rest, reading), hasLinks: true };
      return { path: resolve(rest), stats, hasLinks: links > 0 };
    }
    if (!stats.isSymbolicLink()) continue;
    links += 1;
    if ((ahead.length === 0 && !followsLast) || links > MOST_LINKS) continue;
    const target = readlinkSync(path);
    const start = isAbsolute(target) ? parse(target).root : "";
    path = start || folder;
    ahead.push(...target.slice(start.length).split(SEPARATORS).reverse());
  }
  return { path, stats, hasLinks: links > 0 };
}

/** The places that a path means in any reading. */
export function placesOf(written: string, base?: string): Place[] {
  const usual = locate(written, READINGS[0], base);
  if (!usual.hasLinks && !written.includes("..")) return [usual];
  return [usual, ...READINGS.slice(1).map((reading) => locate(written, reading, base))];
}

function inside(folder: string, name: string): string {
  return folder.endsWith(sep) ? folder + name : folder + sep + name;
}

let survey: { seen: Map<string, Stats | undefined>; onLook(asksDisk: boolean): void } | undefined;

/** Runs a step that asks the disk about each path once. `onLook` may throw to end it. */
export function inOneSurvey<T>(step: () => T, onLook: (asksDisk: boolean) => void = () => {}): T {
  const outer = survey;
  survey = { seen: new Map(), onLook };
  try {
    return step();
  } finally {
    survey = outer;
  }
}

function look(path: string): Stats | undefined {
  looks += 1;
  if (!survey) return askDisk(path);
  const isNew = !survey.seen.has(path);
  survey.onLook(isNew);
  if (isNew) survey.seen.set(path, askDisk(path));
  return survey.seen.get(path);
}

function askDisk(path: string): Stats | undefined {
  try {
    return lstatSync(path, { throwIfNoEntry: false });
  } catch {
    return undefined;
  }
}

/** macOS and the filesystem server take an accent that is written another way for the same name. */
function spellingIn(folder: string, name: string): string {
  if (name.length > LONGEST_NAME || look(inside(folder, name))) return name;
  return entriesOf(folder).get(name.normalize()) ?? name;
}

/** Kept only until the running check ends, which may try thousands of names in one folder. */
const listings = new Map<string, Map<string, string>>();

function entriesOf(folder: string): Map<string, string> {
  let entries = listings.get(folder);
  if (entries) return entries;
  try {
    entries = new Map(readdirSync(folder).map((entry) => [entry.normalize(), entry]));
  } catch {
    entries = new Map();
  }
  looks += 1 + entries.size / 4;
  if (listings.size === 0) queueMicrotask(() => listings.clear());
  listings.set(folder, entries);
  return entries;
}
