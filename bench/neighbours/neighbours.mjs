// The bad neighbours, which the benchmark and the soak share. Each runs in a process of its own: see visit.mjs.
//
// `arrive` adds the neighbour's servers and keys to the gateway, and returns its `round`, which is then repeated
// without a pause. A round resolves to an outcome, which must be one of `outcomes`: any other means that the deed was
// not done as meant. `tallied` names a role of server.mjs that must have misbehaved at least once.
import { EventEmitter, once } from "node:events";
import { setTimeout as sleep } from "node:timers/promises";
import { CALL, callBody } from "./caller.mjs";
import { manyTools, remoteServers, repeated } from "./shapes.mjs";

const BACKTRACKING_TEXT = `{"text":"${"a".repeat(40)}!"}`;
const CALM = '{"calm":true}';
const MOST_UNREAD_RESULTS = 200;
const POLL_MS = 20;

/** Repeats one call to a server that plays `role`. */
function calls(role, args = () => "{}", { rules, isGranted = true } = {}) {
  return async (scene) => {
    const caller = await scene.settle(role, { rules });
    const sender = isGranted ? caller : await scene.key([]);
    const body = callBody(`${role}:run`, args());
    return { round: () => sender.call(body) };
  };
}

const denying = (when) => [{ tools: ["paths:run"], when, effect: "deny" }];

/** Hangs up, and waits until the server has got rid of what it still had to send. */
async function calmDown(caller, role) {
  caller.hangUp();
  while ((await caller.call(callBody(`${role}:run`, CALM))) !== "ok") await sleep(POLL_MS);
}

export const NEIGHBOURS = {
  "wrong-items": {
    does: "sends 4 million numbers for a list of strings",
    outcomes: ["invalid_arguments", "too_large", "rate_limited"],
    arrive: calls("paths", () => `{"paths":[${repeated("1", 4_000_000)}]}`),
  },
  "fewer-items": {
    does: "sends 2 million such numbers, which are few enough to reach the validator",
    outcomes: ["invalid_arguments", "rate_limited"],
    arrive: calls("paths", () => `{"paths":[${repeated("1", 2_000_000)}]}`),
  },
  "many-paths": {
    does: "sends 200,000 different paths to a local server",
    outcomes: ["ok", "too_large", "rate_limited"],
    arrive: calls("paths", () =>
      JSON.stringify({ paths: Array.from({ length: 200_000 }, (_, at) => `/srv/app/${at}`) }),
    ),
  },
  "long-integers": {
    does: "sends 1.5 million integers of 19 digits, with no grant",
    outcomes: ["not_granted", "too_large", "rate_limited"],
    arrive: calls("paths", () => `{"ids":[${repeated("1234567890123456789", 1_500_000)}]}`, { isGranted: false }),
  },
  "integer-answer": {
    does: "answers with 1.5 million integers of 19 digits",
    outcomes: ["ok", "too_large"],
    arrive: calls("integers"),
  },
  "endless-list": {
    does: "lists tools in pages of 1 MB that never end",
    outcomes: ["ok"],
    tallied: "endless",
    arrive: calls("endless"),
  },
  "unread-results": {
    does: "asks for results of 8 MB, and reads none",
    outcomes: ["HTTP 200", "HTTP 413", "HTTP 429", "waiting"],
    tallied: "text",
    async arrive(scene) {
      const caller = await scene.settle("text", { size: 8e6 });
      const body = callBody("text:run");
      const heads = [];
      let asked = 0;
      return {
        async round() {
          if (++asked <= MOST_UNREAD_RESULTS)
            caller.open(CALL, body).then(
              ({ statusCode }) => heads.push(`HTTP ${statusCode}`),
              ({ code }) => heads.push(code),
            );
          await sleep(POLL_MS);
          return heads.shift() ?? "waiting";
        },
        leave: () => calmDown(caller, "text"),
      };
    },
  },
  "unread-progress": {
    does: "sends 600 MB of progress to an MCP stream that nobody reads",
    outcomes: ["HTTP 200"],
    tallied: "progress",
    async arrive(scene) {
      const caller = await scene.settle("progress");
      return {
        async round() {
          const params = { name: "progress__run", arguments: {}, _meta: { progressToken: 1 } };
          const { statusCode } = await caller.openMcp("tools/call", params);
          await scene.stopped;
          return `HTTP ${statusCode}`;
        },
        leave: () => calmDown(caller, "progress"),
      };
    },
  },
  "deep-filter": {
    does: "sends a valid filter 25 levels deep to a recursive anyOf",
    outcomes: ["ok", "too_large", "rate_limited"],
    arrive: calls("filter", () => `{"filter":${'{"of":['.repeat(25)}{"op":"equals"}${'],"op":"or"}'.repeat(25)}}`),
  },
  "schema-pattern": {
    does: "sends text on which a schema's pattern backtracks",
    outcomes: ["invalid_arguments", "rate_limited"],
    arrive: calls("pattern", () => BACKTRACKING_TEXT),
  },
  "rule-pattern": {
    does: "sends text on which a rule's pattern backtracks",
    outcomes: ["rule_denied", "rate_limited"],
    arrive: calls("paths", () => BACKTRACKING_TEXT, { rules: denying("!args.text.matches('^(a+)+$')") }),
  },
  lookahead: {
    does: "sends text on which a rule's pattern backtracks inside a lookahead",
    outcomes: ["rule_denied", "rate_limited"],
    arrive: calls("paths", () => BACKTRACKING_TEXT, { rules: denying("!args.text.matches('^(?=(a+)+$)')") }),
  },
  "slow-condition": {
    does: "sends 10,000 numbers to a rule that compares every pair",
    outcomes: ["rule_denied", "rate_limited"],
    arrive: calls("paths", () => `{"a":[${repeated("1", 10_000)}]}`, {
      rules: denying("args.a.all(x, args.a.all(y, x + y > 0.0))"),
    }),
  },
  "wide-schema": {
    does: "makes first calls to ever new schemas of 20,000 properties",
    outcomes: ["ok"],
    async arrive(scene) {
      const caller = await scene.settle("wide");
      let version = 0;
      return {
        async round() {
          const body = callBody(`wide:run${version++}`, '{"p1":"x"}');
          for (; ; await sleep(POLL_MS)) {
            const outcome = await caller.call(body);
            if (outcome !== "unknown_tool") return outcome;
          }
        },
      };
    },
  },
  "many-members": {
    does: "sends an object of 2.5 million members, with no grant",
    outcomes: ["not_granted", "too_large", "rate_limited"],
    arrive: calls("paths", () => `{${Array.from({ length: 2_500_000 }, (_, index) => `"k${index.toString(36)}":1`)}}`, {
      isGranted: false,
    }),
  },
  "stdout-flood": {
    does: "floods stdout with lines that are no messages",
    outcomes: ["ok"],
    tallied: "stdout",
    arrive: calls("stdout"),
  },
  "stderr-flood": { does: "floods stderr", outcomes: ["ok"], tallied: "stderr", arrive: calls("stderr") },
  "grep-loop": {
    does: "searches a saved output for (a+)+$ in a loop, with an rpm_limit of 2",
    outcomes: ["ok", "usage", "rate_limited"],
    async arrive(scene) {
      await scene.settle("echo", { name: "saved" });
      const caller = await scene.key(["saved"], { rpm_limit: 2 });
      const args = JSON.stringify({ text: `${"a".repeat(40)}!\n`.repeat(1000) });
      const { start } = await caller.ask(CALL, callBody("saved:echo", args, { max_output_chars: 100 }));
      const path = `/mcp-rest/outputs/${/out_\w+/.exec(start)[0]}?grep=${encodeURIComponent("(a+)+$")}`;
      return { round: async () => (await caller.ask(path)).outcome };
    },
  },
  reloads: {
    does: "edits 3 of 200 servers, with 10,000 tools, while 1,000 streams are open",
    outcomes: ["all streams told"],
    async arrive(scene) {
      const { url } = await remoteServers((path) => manyTools(50, path));
      const names = Array.from({ length: 200 }, (_, index) => `many${index}`);
      const entry = (name, index, edition) => ({ url: `${url}/${name}/${index < 3 ? edition : 0}` });
      const edit = (edition) =>
        scene.configure({ servers: Object.fromEntries(names.map((name, at) => [name, entry(name, at, edition)])) });
      await edit(0);
      const callers = await Promise.all(Array.from({ length: 10 }, () => scene.key(names)));
      await scene.ready(callers[0], names);
      const [told, progress] = [new Set(), new EventEmitter()];
      const listen = async (caller) => {
        const stream = await caller.openMcp("subscriptions/listen", { notifications: { toolsListChanged: true } });
        if (stream.statusCode !== 200) throw new Error(`A stream got HTTP ${stream.statusCode}.`);
        stream.on("data", (chunk) => {
          if (chunk.includes("tools/list_changed") && told.add(stream).size === 1000) progress.emit("all");
        });
      };
      for (const caller of callers) await Promise.all(Array.from({ length: 100 }, () => listen(caller)));
      let edition = 0;
      return {
        async round() {
          told.clear();
          await Promise.all([once(progress, "all"), edit(++edition)]);
          return "all streams told";
        },
      };
    },
  },
  "hanging-start": {
    does: "hangs at its start, while a call by bare name has a deadline of 1 s",
    outcomes: ["ok", "timeout", "server_unavailable"],
    tallied: "hanging",
    longestRoundMs: 1500,
    async arrive(scene) {
      const servers = { paths: scene.server("paths"), hanging: scene.server("hanging") };
      await scene.configure({ servers });
      const caller = await scene.key(Object.keys(servers));
      await scene.ready(caller, ["paths"]);
      while (scene.tally("hanging") === 0) await sleep(POLL_MS);
      const body = callBody("run", "{}", { timeout_seconds: 1 });
      return { round: () => caller.call(body) };
    },
  },
};
