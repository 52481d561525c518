/**
 * Which configs may be used without being named. Each fact is a file of its own in Toolrack's home, which no sandbox
 * can see, so that processes need no lock to add one.
 */

import { createHash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, realpathSync, rmSync, writeFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { isWithin } from "./home.ts";

/**
 * - `agreed`: a config that the user has agreed to.
 * - `writable`: a path that a sandboxed server has been allowed to write.
 * - `covered`: a config under such a path, which was in force and so hidden from the server.
 */
type Fact = "agreed" | "writable" | "covered";

export class Trust {
  readonly #home: string;

  constructor(home: string) {
    this.#home = home;
  }

  agree(config: string): void {
    this.#add("agreed", placeOf(config));
  }

  revoke(config: string): void {
    for (const fact of ["agreed", "covered"] as const) rmSync(this.#fileOf(fact, placeOf(config)), { force: true });
  }

  isAgreed(config: string): boolean {
    return existsSync(this.#fileOf("agreed", placeOf(config)));
  }

  /** Takes real paths, before a server can write there. */
  noteSandbox(writable: readonly string[], config: string | undefined): void {
    if (config && isWithin(placeOf(config), writable)) this.#add("covered", placeOf(config));
    for (const path of writable) this.#add("writable", path);
  }

  couldBeFromSandbox(config: string): boolean {
    if (existsSync(this.#fileOf("covered", placeOf(config)))) return false;
    const writable = this.#list("writable");
    return [config, placeOf(config), realpathSync(config)].some((path) => isWithin(path, writable));
  }

  /** The configs that would be used with no question, which a sandbox must therefore leave as they are. */
  configs(): string[] {
    return [...new Set([...this.#list("agreed"), ...this.#list("covered")])];
  }

  /** It changes when a config is agreed to. */
  get folderOfAgreements(): string {
    return this.#folderOf("agreed");
  }

  #add(fact: Fact, path: string): void {
    if (this.#list(fact).includes(path)) return;
    mkdirSync(this.#folderOf(fact), { recursive: true, mode: 0o700 });
    writeFileSync(this.#fileOf(fact, path), path);
  }

  #list(fact: Fact): string[] {
    const folder = this.#folderOf(fact);
    if (!existsSync(folder)) return [];
    // A file that another process has only begun to write is empty.
    return readdirSync(folder).flatMap((name) => readFileSync(join(folder, name), "utf8") || []);
  }

  #folderOf(fact: Fact): string {
    return join(this.#home, "trust", fact);
  }

  #fileOf(fact: Fact, path: string): string {
    return join(this.#folderOf(fact), createHash("sha256").update(path).digest("hex"));
  }
}

/** A link to an agreed config is another config, since its relative paths start from another folder. */
function placeOf(config: string): string {
  const folder = dirname(config);
  return join(existsSync(folder) ? realpathSync(folder) : folder, basename(config));
}
