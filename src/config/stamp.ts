import { statSync } from "node:fs";

export const ABSENT = "absent";
export const PIPE = "pipe";

/** Changes whenever the file does. Take it before a read, so that a write between the two is seen. */
export function stampOf(path: string): string {
  try {
    const stats = statSync(path, { throwIfNoEntry: false });
    if (!stats) return ABSENT;
    // A pipe's times change as it is filled, and it cannot be read again.
    return stats.isFIFO() ? PIPE : [stats.ino, stats.size, stats.mtimeMs, stats.ctimeMs].join();
  } catch (error) {
    return String(error);
  }
}

/** Paths, each with the stamp that it had when it was first added. Add a file before reading it. */
export class StampedFiles {
  readonly stamps = new Map<string, string>();

  add(path: string): void {
    if (!this.stamps.has(path)) this.stamps.set(path, stampOf(path));
  }

  [Symbol.iterator](): Iterator<string> {
    return this.stamps.keys();
  }
}
