import { afterEach, beforeEach, expect, it, vi } from "vitest";
import { Admission, LIMITS } from "./admission.ts";
import type { Identity } from "./context.ts";

const MIB = 2 ** 20;
const keyOf = (id: string, rpmLimit?: number): Identity => ({ id, name: id, role: "agent", permissions: {}, rpmLimit });

beforeEach(() => void vi.useFakeTimers());
afterEach(() => void vi.useRealTimers());

function parsing(admission: Admission, key: string, mib: number) {
  const share = admission.enterRequest(keyOf(key));
  const request = { state: "waiting", leave: share.leave };
  share.roomFor(mib * MIB).then(
    () => (request.state = "parsed"),
    ({ code }) => (request.state = code),
  );
  return request;
}

async function statesOf(...requests: { state: string }[]): Promise<string[]> {
  await vi.advanceTimersByTimeAsync(0);
  return requests.map(({ state }) => state);
}

it("gives freed room to another key first, and never keeps a small body waiting", async () => {
  const admission = new Admission();
  const first = parsing(admission, "a", 500);
  const rest = [parsing(admission, "a", 100), parsing(admission, "b", 100), parsing(admission, "c", 68)];
  expect(await statesOf(first, ...rest, parsing(admission, "d", 4))).toEqual([
    "parsed",
    "waiting",
    "waiting",
    "parsed",
    "parsed",
  ]);
  first.leave();
  expect(await statesOf(...rest)).toEqual(["waiting", "parsed", "parsed"]);
});

it("ends a wait for room when its client leaves or its time is up, and loses no room by it", async () => {
  const admission = new Admission();
  const first = parsing(admission, "a", 100);
  const [gone, late] = [parsing(admission, "a", 100), parsing(admission, "a", 100)];
  gone.leave();
  await vi.advanceTimersByTimeAsync(LIMITS.parseWaitSeconds * 1000);
  late.leave();
  first.leave();
  expect(await statesOf(gone, late, parsing(admission, "a", 124))).toEqual(["aborted", "rate_limited", "parsed"]);
});

it("allows ten reads for each call of a high rpm_limit, and as many again in the next minute", () => {
  const [admission, key] = [new Admission(), keyOf("a", 100)];
  admission.countReads(key, 1000);
  expect(() => admission.countReads(key)).toThrow("over its 1000 lists");
  vi.advanceTimersByTime(60_000);
  expect(() => admission.countReads(key, 1000)).not.toThrow();
});
