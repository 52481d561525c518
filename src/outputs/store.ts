import { randomBytes } from "node:crypto";

/** The oldest go first when a size is passed. */
export const OUTPUT_LIMITS = { hours: 24, bytesPerCaller: 256 * 1024 * 1024, countPerCaller: 1000 } as const;

/** Where one caller's whole outputs are kept. No other caller's can be reached through it. */
export interface OutputStore {
  save(id: string, text: string): Promise<void>;
  /** Nothing for an id that is unknown, expired or another caller's. */
  load(id: string): Promise<string | undefined>;
}

export interface Kept {
  readonly id: string;
  readonly savedAt: number;
  readonly bytes: number;
}

export function newOutputId(): string {
  return `out_${randomBytes(8).toString("hex")}`;
}

export function isOutputId(text: string): boolean {
  return /^out_[0-9a-f]{16}$/.test(text);
}

export function expiredBefore(): number {
  return Date.now() - OUTPUT_LIMITS.hours * 3_600_000;
}

/** Those of one caller's outputs that must go. */
export function overLimits(kept: readonly Kept[]): Kept[] {
  let bytes = 0;
  return kept
    .toSorted((a, b) => b.savedAt - a.savedAt)
    .filter((output, rank) => {
      bytes += output.bytes;
      const isCrowdedOut = rank >= OUTPUT_LIMITS.countPerCaller || (rank > 0 && bytes > OUTPUT_LIMITS.bytesPerCaller);
      return isCrowdedOut || output.savedAt < expiredBefore();
    });
}
