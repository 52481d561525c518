import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { Loop, Pace } from "./pace.ts";

let workedMs = 0;

beforeEach(() => {
  vi.useFakeTimers({ now: 0, toFake: ["setTimeout", "setImmediate", "Date"] });
  workedMs = 0;
  vi.spyOn(performance, "now").mockImplementation(() => Date.now() + workedMs);
});

afterEach(() => {
  vi.restoreAllMocks();
  vi.useRealTimers();
});

const work = (pace: Pace, ms: number): number => pace.run(() => (workedMs += ms));

it.each([1, 20])("leaves over half of the loop to the rest while %i heavy users never stop", async (count) => {
  const loop = new Loop();
  const users = Array.from({ length: count }, async () => {
    const pace = new Pace(loop);
    for (let step = 0; step < 30; step++) {
      await pace.turn();
      loop.hasServedSmallCall = true;
      work(pace, 100);
    }
  });
  await vi.runAllTimersAsync();
  await Promise.all(users);
  expect(workedMs).toBe(count * 3000);
  expect(workedMs / performance.now()).toBeLessThan(0.5);
  expect(workedMs / performance.now()).toBeGreaterThan(0.15);
});

it("gives a heavy user nearly all of a loop that nobody else wants", async () => {
  const pace = new Pace(new Loop());
  const user = (async () => {
    for (let step = 0; step < 30; step++) {
      await pace.turn();
      work(pace, 100);
    }
  })();
  await vi.runAllTimersAsync();
  await user;
  expect(workedMs / performance.now()).toBeGreaterThan(0.85);
  expect(workedMs / performance.now()).toBeLessThan(0.95);
});

it("does not slow the few long steps of one large call", () => {
  const pace = new Pace(new Loop());
  for (let step = 0; step < 4; step++) {
    work(pace, 100);
    expect(pace.turn()).toBeUndefined();
  }
});

it("lets a light user go on while a heavy one waits", () => {
  const loop = new Loop();
  const [heavy, light] = [new Pace(loop), new Pace(loop)];
  for (let step = 0; step < 1000; step++) {
    work(light, 0.5);
    workedMs += 10;
  }
  work(heavy, 2000);
  work(light, 10);
  expect(light.turn()).toBeUndefined();
  expect(heavy.turn()).toBeInstanceOf(Promise);
});

it("gives users turns in rotation, however many steps one of them has waiting", async () => {
  const loop = new Loop();
  const paces = { a: new Pace(loop), b: new Pace(loop) };
  const order: string[] = [];
  for (const name of ["a", "a", "a", "b"] as const) void paces[name].longTurn().then(() => order.push(name));
  await vi.runAllTimersAsync();
  expect(order.join("")).toBe("abaa");
});

it("counts the promise callbacks that follow a watch", async () => {
  const pace = new Pace(new Loop());
  pace.watch();
  for (let step = 0; step < 10; step++) workedMs += await Promise.resolve(100);
  await new Promise((resolve) => process.nextTick(() => process.nextTick(resolve)));
  expect(pace.turn()).toBeInstanceOf(Promise);
});
