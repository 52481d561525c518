import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, it } from "vitest";
import { OVERSIZE } from "../lines.ts";
import { markedEvents } from "./events.ts";

const read = (stream: string) => text(markedEvents(Readable.from([Buffer.from(stream)])));
const OPENING = 'data: {"jsonrpc":"2.0","id":5,\n';
const REFUSAL = `data: ${JSON.stringify({ jsonrpc: "2.0", id: 5, error: { code: -32603, message: OVERSIZE } })}\n\n`;

it("leaves an endpoint that ends in a long number as it is", async () => {
  const event = "event: endpoint\ndata: /messages?session=9234567890123456789\n\n";
  expect(await read(event)).toBe(event);
});

it("joins an event's data around its other fields, less one space of each line", async () => {
  expect(await read("data: a\nid:1\n: hi\ndata\ndata:  b\nretry: 9\n\n")).toBe("id: 1\nretry: 9\ndata: a\t\t b\n\n");
});

it.each(["\uFEFF\uFEFF", "\u00EF\u00BB\u00BF"])("lets no data pass unchecked behind %j", async (prefix) => {
  expect(await read(`${prefix}data: {}\n\n`)).toBe("\n");
});

it("refuses an event whose second line is too long, by the id in its first", async () => {
  expect(await read(`${OPENING}data: "result":"${"x".repeat(65 * 2 ** 20)}"}\n\n`)).toBe(REFUSAL);
});

it("refuses an event that is too large before it ends", async () => {
  async function* unfinished() {
    yield Buffer.from(`${OPENING}data: "result":[\n`);
    const line = Buffer.from(`data: "${"x".repeat(2 ** 20)}",\n`);
    for (let count = 0; count < 65; count += 1) yield line;
  }
  expect(await text(markedEvents(unfinished()))).toBe(REFUSAL);
});
