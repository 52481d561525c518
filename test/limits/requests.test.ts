/** The limits in docs/reference/limits.md that concern requests and sessions. */

import { once } from "node:events";
import { type ClientRequest, request } from "node:http";
import { Readable } from "node:stream";
import { json } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { ADMIN_KEY } from "../support/gateway.ts";
import { wireClient } from "../support/mcp-clients.ts";
import { type Gateway, MIB, nested, outcomeOf, tryGatewayLimits } from "./capped.ts";

const CALL = "/mcp-rest/tools/call";
const SPACES = Buffer.alloc(MIB, " ");
const MEASURE = '{"tool":"s:measure"}';
const [TOO_LARGE, RATE_LIMITED] = ["413 too_large", "429 rate_limited"];
const ignore = () => {};

/** A request whose body the caller writes. */
function begin({ url }: Gateway, key: string, path = CALL) {
  const headers = { "x-api-key": key, "content-type": "application/json" };
  const client = request(url + path, { method: "POST", headers }).on("error", ignore);
  // The rest of a refused body can fail after the request has stopped listening.
  client.on("socket", (socket) => socket.off("error", ignore).on("error", ignore));
  onTestFinished(() => void client.destroy());
  const outcome = once(client, "response").then(async ([answer]) =>
    outcomeOf({ status: answer.statusCode, json: await json(answer) }),
  );
  return { client, outcome };
}

/** Sends the text and then spaces, with no length, for as long as the gateway has not answered. */
async function padded(gateway: Gateway, path: string, text: string, bytes: number) {
  const { client, outcome } = begin(gateway, ADMIN_KEY, path);
  const body = Readable.from(
    (function* () {
      yield text;
      for (let left = bytes - text.length; left > 0; left -= MIB) yield SPACES.subarray(0, left);
    })(),
  );
  body.pipe(client);
  return outcome.finally(() => body.destroy());
}

function tally(outcomes: unknown[]) {
  const counts = {};
  for (const outcome of outcomes) counts[outcome] = (counts[outcome] ?? 0) + 1;
  return counts;
}

/** Opens so many requests, and ends their bodies only when all but `room` have been refused. */
async function heldOpen(gateway: Gateway, count: number, room: number, write: (client: ClientRequest) => unknown) {
  const key = await gateway.key(["s"]);
  const requests = Array.from({ length: count }, () => begin(gateway, key));
  let answered = 0;
  for (const { outcome } of requests) outcome.then(() => (answered += 1));
  await Promise.all(requests.map(({ client, outcome }) => Promise.race([write(client), outcome])));
  await expect.poll(() => answered).toBeGreaterThanOrEqual(count - room);
  const outcomes = [];
  // In batches, to keep under the limit on calls.
  while (requests.length > 0) {
    const batch = requests.splice(0, 128);
    for (const { client } of batch) client.end();
    outcomes.push(...(await Promise.all(batch.map(({ outcome }) => outcome))));
  }
  return tally(outcomes);
}

/** Each key makes so many calls, which the server holds until all have reached it or been refused. */
async function callsUnderWay(gateway: Gateway, keys: number, callsEach: number) {
  const outcomes = [];
  let refused = 0;
  const waiting = async () =>
    Number(/^toolrack_calls_in_flight (\d+)/m.exec((await gateway.admin("/metrics")).text)[1]);
  await gateway.call(ADMIN_KEY, "s:measure");
  for (let made = 0; made < keys; made += 1) {
    const key = await gateway.key(["s"]);
    for (let call = 0; call < callsEach; call += 1) {
      const { client, outcome } = begin(gateway, key);
      client.end('{"tool":"s:wait"}');
      outcomes.push(outcome.finally(() => (refused += 1)));
    }
    await expect.poll(async () => (await waiting()) + refused).toBe(outcomes.length);
  }
  await gateway.call(ADMIN_KEY, "s:release");
  return tally(await Promise.all(outcomes));
}

const written = (client: ClientRequest, data: string | Buffer) => new Promise((done) => client.write(data, done));

tryGatewayLimits([
  ...[
    [CALL, MEASURE, 200],
    ["/key/generate", "{}", 200],
    ["/mcp", '{"jsonrpc":"2.0","id":1,"method":"ping"}', "400 -32600"],
  ].map(([path, text, outcome]) => ({
    name: `a body for ${path} may have 32 MiB`,
    attempt: (bytes, gateway) => padded(gateway, path, text, bytes),
    within: [32 * MIB, outcome],
    beyond: [Number.POSITIVE_INFINITY, TOO_LARGE],
  })),
  {
    name: "a body may nest 200 levels",
    attempt: async (levels, { admin }) =>
      outcomeOf(await admin(CALL, `{"tool":"s:measure","a":${nested(levels - 1)}}`)),
    within: [200, 200],
    beyond: [15 * MIB, TOO_LARGE],
  },
  {
    name: "a body may hold 1,200,000 lists and objects",
    attempt: async (count, { admin }) =>
      outcomeOf(await admin(CALL, `{"tool":"s:measure","a":[${"{},".repeat(count - 2)}0]}`)),
    within: [1_200_000, 200],
    beyond: [11_000_000, TOO_LARGE],
  },
  {
    name: "the bodies of a key's open requests may have 256 MiB",
    async attempt(count, gateway) {
      const body = Buffer.from(MEASURE.padEnd(31 * MIB));
      return Object.keys(await heldOpen(gateway, count, 8, (client) => written(client, body))).sort();
    },
    within: [8, ["200"]],
    beyond: [32, ["200", RATE_LIMITED]],
  },
  {
    name: "a key may have 1,024 requests open",
    attempt: (count, gateway) => heldOpen(gateway, count, 1024, (client) => written(client, MEASURE)),
    within: [1024, { 200: 1024 }],
    beyond: [2000, { 200: 1024, [RATE_LIMITED]: 976 }],
  },
  {
    name: "a key may have 256 calls under way",
    attempt: (calls, gateway) => callsUnderWay(gateway, 1, calls),
    within: [256, { 200: 256 }],
    beyond: [1000, { 200: 256, [RATE_LIMITED]: 744 }],
  },
  {
    name: "4,096 calls may be under way, and then 8 for each further key",
    attempt: (keys, gateway) => callsUnderWay(gateway, keys, 256),
    within: [16, { 200: 4096 }],
    beyond: [20, { 200: 4096 + 4 * 8, [RATE_LIMITED]: 4 * 248 }],
  },
  {
    name: "a key may make its rpm_limit of calls",
    async attempt(calls, { key, call }) {
      const own = await key({ rpm_limit: 20, object_permission: { mcp_servers: ["s"] } });
      return tally((await Promise.all(Array.from({ length: calls }, () => call(own, "s:measure")))).map(outcomeOf));
    },
    within: [20, { 200: 20 }],
    beyond: [200, { 200: 20, [RATE_LIMITED]: 180 }],
  },
  {
    name: "a session may watch 256 resources",
    async attempt(count, { url }) {
      const client = await wireClient("older", `${url}/mcp/s`, ADMIN_KEY);
      const outcomes = [];
      for (let n = 0; n < count; n += 1) {
        const { error } = (await client.send("resources/subscribe", { uri: `file:///${n}` })).json;
        outcomes.push(error?.data.code ?? "watched");
      }
      return tally(outcomes);
    },
    within: [256, { watched: 256 }],
    beyond: [400, { watched: 256, too_large: 144 }],
  },
]);
