/** An amount for each key, and their sum. */
export class Tally {
  total = 0;
  readonly #byKey = new Map<string, number>();

  of(key: string): number {
    return this.#byKey.get(key) ?? 0;
  }

  add(key: string, by: number): void {
    this.total += by;
    const next = this.of(key) + by;
    if (next === 0) this.#byKey.delete(key);
    else this.#byKey.set(key, next);
  }
}
