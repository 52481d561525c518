import { expect, it } from "vitest";
import { Trigger } from "./wait.ts";

it("tells each listener once, but for those removed before their turn", () => {
  const [trigger, told] = [new Trigger(), []];
  const [gone, late, last] = ["gone", "late", "last"].map((name) => () => told.push(name));
  trigger.addEventListener("abort", gone);
  trigger.addEventListener("abort", () => trigger.removeEventListener("abort", late));
  trigger.addEventListener("abort", late);
  trigger.addEventListener("abort", last);
  trigger.removeEventListener("abort", gone);
  trigger.removeEventListener("abort", gone);
  trigger.abort();
  trigger.abort();
  expect([trigger.aborted, told]).toEqual([true, ["last"]]);
});
