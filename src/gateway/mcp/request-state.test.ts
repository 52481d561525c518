import { afterEach, expect, it, vi } from "vitest";
import { bindingOf, seal, unseal } from "./exchange.ts";

afterEach(() => vi.useRealTimers());

it("takes a requestState for an hour", () => {
  vi.useFakeTimers({ toFake: ["Date"] });
  const binding = bindingOf({ keyId: "k1", server: undefined }, "tools/call", { name: "ask" });
  const sealed = seal({ ticket: "t" }, binding);
  vi.advanceTimersByTime(59 * 60_000);
  expect(unseal(sealed, binding)).toMatchObject({ ticket: "t" });
  vi.advanceTimersByTime(2 * 60_000);
  expect(() => unseal(sealed, binding)).toThrow("has expired");
});
