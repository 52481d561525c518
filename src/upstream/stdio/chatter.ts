import type { Logger } from "../../log/logger.ts";
import type { Redact } from "../../log/redact.ts";
import type { LongLine } from "../lines.ts";

const LINES_KEPT = 10;
const CHARS_PER_LINE = 1000;
const LINES_LOGGED_PER_SECOND = 1000;

/** Whatever a server prints besides its messages: logged, at a bounded rate, with the last lines kept. */
export class Chatter {
  readonly #log: Logger;
  readonly #redact: Redact;
  readonly #last: string[] = [];
  #second = 0;
  #linesThisSecond = 0;

  constructor(log: Logger, redact: Redact) {
    this.#log = log;
    this.#redact = redact;
  }

  add(stream: "stdout" | "stderr", line: string | LongLine): void {
    // Secrets go before the cut, which could leave half of one unrecognised.
    const text = typeof line === "string" ? this.#redact(line).trimEnd() : `(a line of ${line.bytes} bytes)`;
    if (text === "") return;
    const shown = text.length > CHARS_PER_LINE ? `${text.slice(0, CHARS_PER_LINE)}…` : text;
    if (this.#last.push(shown) > LINES_KEPT) this.#last.shift();

    const second = Math.floor(performance.now() / 1000);
    if (second !== this.#second) [this.#second, this.#linesThisSecond] = [second, 0];
    this.#linesThisSecond += 1;
    if (this.#linesThisSecond <= LINES_LOGGED_PER_SECOND) {
      this.#log.info({ line: shown }, stream === "stderr" ? "stderr" : "skipped a line on stdout that is no message");
    } else if (this.#linesThisSecond === LINES_LOGGED_PER_SECOND + 1) {
      this.#log.info({}, "too much output; the rest of this second's is not logged");
    }
  }

  get lastLines(): readonly string[] {
    return [...this.#last];
  }
}
