// The well-behaved caller. It writes HTTP by hand, because a client library would cost as much as the gateway's work.
import { connect } from "node:net";
import { CALL } from "./caller.mjs";

const CONNECTIONS = 4;

export class GoodKey {
  /** Answers that were not the echo of their call, and connections that were lost. */
  faults = [];
  #answered = 0;
  #slowestMs = 0;
  #sentAt = new Map();
  #isStopped = false;

  /** Each connection makes its next call as soon as the last is answered. */
  constructor(url, key) {
    const { hostname, host, port } = new URL(url);
    const head = `POST ${CALL} HTTP/1.1\r\nHost: ${host}\r\nAuthorization: Bearer ${key}\r\nContent-Type: application/json`;
    for (let index = 0; index < CONNECTIONS; index += 1)
      this.#keepCalling(connect({ host: hostname, port, noDelay: true }), head, index);
  }

  /** Resolves to the calls a second that were answered until `work` ended. */
  async rateDuring(work) {
    const [answered, began] = [this.#answered, performance.now()];
    await work;
    return ((this.#answered - answered) * 1000) / (performance.now() - began);
  }

  /** The slowest call since this was last asked. A call that still waits counts with its time so far. */
  takeSlowestMs() {
    const slowest = Math.max(this.#slowestMs, performance.now() - Math.min(...this.#sentAt.values()));
    this.#slowestMs = 0;
    return slowest;
  }

  stop() {
    this.#isStopped = true;
    for (const socket of this.#sentAt.keys()) socket.destroy();
  }

  #keepCalling(socket, head, index) {
    let [count, text, received] = [0, "", ""];
    const call = () => {
      text = `"text":"${index}-${count++}"`;
      const body = `{"tool":"healthy:echo","arguments":{${text}}}`;
      received = "";
      this.#sentAt.set(socket, performance.now());
      socket.write(`${head}\r\nContent-Length: ${body.length}\r\n\r\n${body}`);
    };
    socket.setEncoding("latin1").on("data", (chunk) => {
      received += chunk;
      const bodyAt = received.indexOf("\r\n\r\n") + 4;
      if (bodyAt < 4 || received.length < bodyAt + Number(/content-length: (\d+)/i.exec(received)?.[1])) return;
      this.#slowestMs = Math.max(this.#slowestMs, performance.now() - this.#sentAt.get(socket));
      if (received.startsWith("HTTP/1.1 200") && received.includes(text)) this.#answered += 1;
      else this.faults.push(received.slice(bodyAt));
      call();
    });
    socket.on("error", () => {}).on("close", () => this.#isStopped || this.faults.push("a connection was lost"));
    call();
  }
}
