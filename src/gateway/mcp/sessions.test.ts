import { afterEach, expect, it, vi } from "vitest";
import { Sessions } from "./sessions.ts";

const callerOf = (key: number) => ({ keyId: `k${key}`, server: undefined });
const held = (sessions: Sessions, keys: number) =>
  Array.from({ length: keys }, (_, key) => sessions.of(`k${key}`)).flat().length;

/** Each key asks for 256 sessions. Returns the codes of the refusals. */
function fill(sessions: Sessions, keys: number, { inUse }) {
  const refusals = new Set();
  for (let count = 0; count < keys * 256; count += 1) {
    try {
      const session = sessions.open(callerOf(Math.floor(count / 256)), {});
      if (inUse) session.requests.add({ id: undefined, end() {} });
    } catch ({ code }) {
      refusals.add(code);
    }
  }
  return [...refusals];
}

afterEach(() => vi.useRealTimers());

it.each([
  [64, 16_384, []],
  [66, 16_384 + 2, ["gateway_unavailable"]],
])("holds 16,384 sessions in use, and then one for each further key: %i keys", (keys, count, refusals) => {
  const sessions = new Sessions();
  expect(fill(sessions, keys, { inUse: true })).toEqual(refusals);
  expect(held(sessions, keys)).toBe(count);
});

it("makes room by dropping idle sessions, which can be taken up again", () => {
  const sessions = new Sessions();
  const { id } = sessions.open(callerOf(999), { roots: {} });
  expect(fill(sessions, 100, { inUse: false })).toEqual([]);
  expect(held(sessions, 1000)).toBeLessThanOrEqual(16_384);
  expect(sessions.of("k999")).toEqual([]);
  expect(sessions.find(callerOf(999), id).capabilities).toEqual({ roots: {} });
});

it("keeps an idle session for 30 minutes, and one in use for longer", () => {
  vi.useFakeTimers({ toFake: ["performance"] });
  const sessions = new Sessions();
  const [idle, busy] = [sessions.open(callerOf(0), {}), sessions.open(callerOf(0), {})];
  busy.requests.add({ id: "1", end() {} });
  const after = (minutes: number) => {
    vi.advanceTimersByTime(minutes * 60_000);
    sessions.dropIdle();
    return sessions.of("k0");
  };
  expect([after(29), after(2)]).toEqual([[idle, busy], [busy]]);
});
