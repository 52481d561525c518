// One neighbour's stay at a gateway, as the benchmark or the soak sees it.
import { fork } from "node:child_process";
import { EventEmitter, once } from "node:events";
import { fileURLToPath } from "node:url";
import { InvalidArgumentError } from "commander";
import { NEIGHBOURS } from "./neighbours.mjs";

const SCRIPT = fileURLToPath(new URL("process.mjs", import.meta.url));
export const KEY_PREFIX = "neighbour-";
let keysMade = 0;

/** Collects the names on a command line. */
export function oneOf(names) {
  return (name, earlier) => {
    if (!names.includes(name)) throw new InvalidArgumentError(`It must be one of: ${names.join(", ")}.`);
    return [...(earlier ?? []), name];
  };
}

export class Visit {
  /** The aliases of the keys that it was given. */
  keys = [];
  #child;
  #events = new EventEmitter();
  #ended;

  /** `configure` gets the neighbour's `servers` and `rules`, and resolves once the gateway has taken them on. */
  constructor(name, { gateway, folder, configure }) {
    const key = async (settings) => {
      const alias = `${KEY_PREFIX}${keysMade++}`;
      this.keys.push(alias);
      return (await gateway.admin("/key/generate", { key_alias: alias, ...settings })).key;
    };
    this.#child = fork(SCRIPT, [name, gateway.url, folder]);
    this.#ended = new Promise((resolve) => {
      this.#child.on("error", resolve);
      this.#child.on("exit", (code, signal) =>
        resolve(new Error(`The neighbour ${name} ended with ${code ?? signal}.`)),
      );
      this.#child.on("message", ({ event, value, id }) => {
        if (!id) return this.#events.emit(event, value);
        ({ configure, key })[event](value).then((answer) => this.#child.send({ event: id, value: answer }), resolve);
      });
    });
  }

  /** Resolves when its servers run and its bodies are built. */
  arrived() {
    return this.#next("arrived");
  }

  start() {
    this.#child.send({ event: "start" });
  }

  /** Lets the round under way end. Resolves to the neighbour's deeds. */
  stop() {
    this.#child.send({ event: "stop" });
    return this.#next("left");
  }

  async end() {
    this.#child.kill("SIGKILL");
    await this.#ended;
  }

  async #next(event) {
    const [value] = await Promise.race([once(this.#events, event), this.#ended.then((error) => Promise.reject(error))]);
    return value;
  }
}

/** Why the deeds do not show that the neighbour did what it is meant to, if they do not. */
export function doubtAbout(name, { outcomes, tally }) {
  const unexpected = Object.keys(outcomes).filter((outcome) => !NEIGHBOURS[name].outcomes.includes(outcome));
  if (unexpected.length > 0) return `it met ${unexpected.join(", ")}`;
  return NEIGHBOURS[name].tallied && !tally ? "its server never misbehaved" : undefined;
}
