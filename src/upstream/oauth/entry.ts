/** A vault's entry has the logins to one address. Each belongs to one server of one config. */

import { existsSync } from "node:fs";
import { type ConfigPlace, withoutLinks } from "../../config/place.ts";
import { ToolrackError, unlessThrown } from "../../errors/index.ts";
import { isObject } from "../../json/value.ts";
import type { Saved } from "./account.ts";

const VERSION = 2;
const MOST_MARKS = 64;

export interface Owner {
  readonly server: string;
  readonly place: ConfigPlace;
  /** The config's `gateway.name`. */
  readonly name?: string | undefined;
  /** In a database: the paths and the hashes of texts under which replicas have used the login, oldest first. */
  readonly marks?: readonly string[];
}

export interface Login extends Saved {
  /** Absent from the one login of version 1, which served every server with the address. */
  readonly owner?: Owner | undefined;
}

/** A damaged entry counts as none, since a login mends it. */
export function parseEntry(text = "{}"): Login[] {
  const entry: unknown = unlessThrown(() => JSON.parse(text));
  if (!isObject(entry) || entry.version === undefined) return [];
  const { version, logins, ...only } = entry;
  if (version === 1) return [only];
  if (version === VERSION) return Array.isArray(logins) ? logins.filter(isObject) : [];
  throw new ToolrackError("store_unavailable", "its login was saved by a newer Toolrack; upgrade this one");
}

export function writeEntry(logins: readonly Login[]): string | undefined {
  const kept = logins.filter(({ grant, challenge }) => grant || challenge);
  return kept.length > 0 ? JSON.stringify({ version: VERSION, logins: kept }) : undefined;
}

/**
 * Where several of the config's servers have the address, nobody knows whose account an ownerless login is. Each of
 * them keeps only its issuer, to which a configured secret is bound.
 */
export function withoutAmbiguity(logins: readonly Login[], owners: readonly Owner[], isShared: boolean) {
  const { grant } = logins.find(({ owner }) => !owner) ?? {};
  if (owners.length < 2 || !grant) return logins;
  const owned = logins.filter(({ owner }) => owner);
  const heirs = owners.filter((owner) => !loginOf(owned, owner, isShared));
  return [...owned, ...heirs.map((owner) => ({ owner, grant: { issuer: grant.issuer, discovery: grant.discovery } }))];
}

/** From the surest sign to the weakest. `isShared` says that the vault is a database, which other machines reach. */
export function loginOf(
  logins: readonly Login[],
  { server, place, name }: Owner,
  isShared: boolean,
): Login | undefined {
  const candidates = logins.filter(
    ({ owner }) => owner?.server === server && (name === undefined || (owner.name ?? name) === name),
  );
  const find = (test: (owner: Owner) => boolean): Login | undefined =>
    candidates.find(({ owner }) => owner && test(owner));
  const ownerless = logins.find(({ owner }) => !owner);
  const named = find((owner) => name !== undefined && owner.name === name);
  if (named) return named;

  if (place.path === "") {
    // `toolrack login` needs a file, so a config that is an object uses a file's login, where only one can be meant.
    const own = find((owner) => owner.place.path === "" && owner.name === name);
    const active = candidates.filter(({ grant }) => grant?.tokens);
    const borrowed = name === undefined && active.length === 1 ? active[0] : undefined;
    return own?.grant?.tokens ? own : (borrowed ?? own ?? ownerless);
  }
  const isHere = (path: string): boolean => place.links.includes(path) || withoutLinks(path) === place.path;
  return (
    find((owner) => place.folder !== null && owner.place.folder === place.folder) ??
    // Containers of different projects often have one path, and one database.
    find((owner) => (!isShared || owner.name === name) && [owner.place.path, ...owner.place.links].some(isHere)) ??
    find((owner) => place.digest !== null && owner.place.digest === place.digest && !existsSync(owner.place.path)) ??
    find((owner) => isShared && owner.name === name && isReplica(owner, place)) ??
    ownerless
  );
}

/** Notes a replica, so that it keeps the login once its text is edited, and its successor once its path changes. */
export function withReplica(owner: Owner, { place, name }: Owner): Owner {
  return { ...owner, name, marks: [...new Set([...(owner.marks ?? []), ...marksOf(place)])].slice(-MOST_MARKS) };
}

/** As for keys, a config on another machine is the same one if it has the same path or the same text. */
function isReplica(owner: Owner, place: ConfigPlace): boolean {
  const known = [...marksOf(owner.place), ...(owner.marks ?? [])];
  return marksOf(place).some((mark) => known.includes(mark));
}

function marksOf({ path, links, digest }: ConfigPlace): string[] {
  return [path, ...links, ...(digest?.split(":", 1) ?? [])];
}
