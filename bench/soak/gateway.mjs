// `toolrack serve` as a process, and what its operator can ask of it.
import { fork } from "node:child_process";
import { randomUUID } from "node:crypto";
import { EventEmitter, once } from "node:events";
import { renameSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import { request } from "undici";

const THIS_COPY = fileURLToPath(new URL("../..", import.meta.url));
const PROBE = new URL("probe.mjs", import.meta.url).href;
export const RELOADED = "reloaded the config";
export const KEPT_LAST_CONFIG = "the edited config is broken; the last good one still serves";

export class Gateway {
  url;
  /** Errors in its log, and whatever it printed that is no log line, such as a warning from Node. */
  complaints = [];
  /** Resolves to its exit code or signal. */
  exited;
  #child;
  #folder;
  #adminKey = `sk-${randomUUID()}`;
  #log = new EventEmitter();
  #cli;
  #nodeOptions;
  #edits = Promise.resolve();

  constructor(folder, { toolrack = THIS_COPY, heapMib } = {}) {
    this.#folder = folder;
    this.#cli = resolve(toolrack, "dist/cli/main.js");
    this.#nodeOptions = heapMib ? [`--max-old-space-size=${heapMib}`] : [];
  }

  get pid() {
    return this.#child.pid;
  }

  async start(config) {
    this.#write(JSON.stringify(config));
    this.#child = fork(this.#cli, ["serve", "--port", "0"], {
      cwd: this.#folder,
      env: { PATH: process.env.PATH, TOOLRACK_HOME: join(this.#folder, "home"), TOOLRACK_ADMIN_KEY: this.#adminKey },
      execArgv: ["--expose-gc", "--import", PROBE, ...this.#nodeOptions],
      silent: true,
    });
    this.exited = once(this.#child, "exit").then(([code, signal]) => code ?? signal);
    createInterface({ input: this.#child.stderr }).on("line", (line) => {
      const { level, message } = line.startsWith('{"time"') ? JSON.parse(line) : { level: "error" };
      if (level === "error" && message !== KEPT_LAST_CONFIG) this.complaints.push(line);
      else this.#log.emit(message);
    });
    const [greeting] = await this.whileRunning(once(this.#child.stdout, "data"));
    this.url = /http:\S+/.exec(greeting)[0];
  }

  whileRunning(work) {
    const died = this.exited.then((how) => {
      throw new Error(`The gateway ended with ${how}.\n${this.complaints.slice(-30).join("\n")}`);
    });
    return Promise.race([work, died]);
  }

  /** Edits the config, and waits for that message in the log. */
  async edit(text, message) {
    const logged = once(this.#log, message);
    this.#write(text);
    await logged;
  }

  /** Runs work that edits the config once earlier work has ended, so that each waits for its own log line. */
  inTurn(work) {
    this.#edits = this.#edits.then(work);
    return this.#edits;
  }

  async admin(path, body) {
    return (await this.#ask(path, body)).json();
  }

  /** Takes one of the readings of probe.mjs. A gateway that has ended never answers. */
  measure(reading = "now") {
    return new Promise((answered) => this.#child.once("message", answered).send(reading, () => {}));
  }

  async *auditRows() {
    for (let before = Number.MAX_SAFE_INTEGER, last; before !== last; ) {
      last = before;
      const input = await this.#ask(`/admin/audit/export?format=jsonl&before=${before}`);
      for await (const line of createInterface({ input })) {
        const row = JSON.parse(line);
        before = row.id;
        yield row;
      }
    }
  }

  stop(signal) {
    this.#child?.kill(signal);
    return this.exited;
  }

  async #ask(path, body) {
    const answer = await request(this.url + path, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer ${this.#adminKey}` },
      body: JSON.stringify(body),
    });
    if (answer.statusCode !== 200) throw new Error(`${path}: ${answer.statusCode} ${await answer.body.text()}`);
    return answer.body;
  }

  #write(text) {
    const path = join(this.#folder, "toolrack.json");
    writeFileSync(`${path}.new`, text);
    renameSync(`${path}.new`, path);
  }
}
