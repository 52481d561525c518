import type { ToolDefinition } from "../catalog/definition.ts";
import { toolId } from "../catalog/id.ts";
import type { Config } from "../config/model.ts";
import { isPlaceholder } from "../config/placeholder.ts";
import { ABSENT, stampOf } from "../config/stamp.ts";
import type { Redact } from "../log/redact.ts";
import { type Lockfile, lockfilePath, readLockfile } from "./file.ts";
import { formOf, reveal, spell } from "./form.ts";

const POLL_MS = 250;

/** The lockfile that holds now. Its polling keeps no process alive. */
export class Lock {
  file: Lockfile | undefined;
  readonly #redact: Redact;
  readonly #timer: NodeJS.Timeout | undefined;

  constructor(config: Config, redact: Redact, onChange: () => void) {
    this.#redact = redact;
    const path = lockfilePath(config);
    if (path === undefined) return;
    let applied = stampOf(path);
    let previous = applied;
    this.file = readLockfile(path, config.path);
    this.#timer = setInterval(() => {
      const stamp = isPlaceholder(path) ? ABSENT : stampOf(path);
      const wasAbsent = previous === ABSENT;
      previous = stamp;
      if (stamp === applied) return;
      const file = readLockfile(path, config.path);
      // Git removes a file before it writes the next version, which must not lift the lock.
      if (!file && !wasAbsent) return;
      [applied, this.file] = [stamp, file];
      onChange();
    }, POLL_MS).unref();
  }

  /** The reason quotes nothing of the definition but its name, since a model may read it. */
  whyWithheld(server: string, definition: ToolDefinition): string | undefined {
    if (!this.file) return undefined;
    const withheld = `${toolId(server, this.shownName(definition.name))} is withheld`;
    if (this.file.problem) return `${withheld}: ${this.file.problem}`;
    const approved = this.file.servers.get(server)?.get(this.#redact(definition.name));
    const seen = spell(formOf(definition, this.#redact));
    if (approved?.some((form) => spell(form) === seen)) return undefined;
    const cause = approved ? "differs from its entry in" : "is not in";
    return `${withheld}: it ${cause} toolrack.lock. A person can review it with \`toolrack lock --check\``;
  }

  shownName(name: string): string {
    return reveal(this.#redact(name));
  }

  close(): void {
    clearInterval(this.#timer);
  }
}
