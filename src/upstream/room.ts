/** Memory that all servers share for what is still arriving. When it is full, the largest occupant is put out. */
export class Room {
  readonly #mostBytes: number;
  readonly #occupants = new Map<() => void, number>();
  #bytes = 0;

  constructor(mostBytes: number) {
    this.#mostBytes = mostBytes;
  }

  /** An occupant is known by `evict`, which must let go of its memory. It may be called before this returns. */
  occupy(evict: () => void, bytes: number): void {
    this.#bytes += bytes - (this.#occupants.get(evict) ?? 0);
    this.#occupants.set(evict, bytes);
    while (this.#bytes > this.#mostBytes) {
      const [largest] = [...this.#occupants].reduce((one, other) => (other[1] >= one[1] ? other : one));
      this.leave(largest);
      largest();
    }
  }

  leave(evict: () => void): void {
    if (this.#bytes === 0) return;
    this.#bytes -= this.#occupants.get(evict) ?? 0;
    this.#occupants.delete(evict);
  }
}
