import { expect, it } from "vitest";
import { markedEvents } from "./http/events.ts";
import { CONGESTED, LineSplitter, type LongLine, MAX_MESSAGE_BYTES, refusalFor } from "./lines.ts";
import { PRICE, Throttle } from "./throttle.ts";

it("makes a server wait once it has sent many messages, and not before", async () => {
  const throttle = new Throttle();
  expect(throttle.rest()).toBeUndefined();
  throttle.charge(1000 * PRICE.message);
  await expect(throttle.rest()).resolves.toBeUndefined();
});

it("reads no more of a flooded event stream while its server has to wait", async () => {
  const throttle = new Throttle();
  const steps: string[] = [];
  const rest = throttle.rest.bind(throttle);
  throttle.rest = () => rest()?.then(() => void steps.push("rested"));
  async function* flood() {
    for (let count = 0; count < 3; count += 1) yield Buffer.from("data: {}\n\n".repeat(1000));
  }
  for await (const _ of markedEvents(flood(), throttle)) steps.push("read");
  expect(steps.slice(-5)).toEqual(["read", "rested", "read", "rested", "read"]);
});

it("refuses the largest answer when too much arrives at once, and delivers the others", () => {
  const mebibyte = Buffer.alloc(2 ** 20, "x");
  const lines: (string | LongLine)[] = [];
  const splitters = [60, 50, 50, 50, 50].map((size, id) => {
    const splitter = new LineSplitter(MAX_MESSAGE_BYTES, (line) => lines.push(line));
    splitter.write(Buffer.from(`{"id":${id},"result":"`));
    for (let count = 0; count < size; count += 1) splitter.write(mebibyte);
    return splitter;
  });
  for (const splitter of splitters) splitter.write(Buffer.from('"}\n'));
  expect(lines.map((line) => typeof line)).toEqual(["object", "string", "string", "string", "string"]);
  expect(refusalFor(lines[0])).toMatchObject({ id: 0, error: { message: CONGESTED } });
});
