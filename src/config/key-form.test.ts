import { expect, it } from "vitest";
import { hashOf, rememberingHashOf } from "./key-form.ts";

it("gives each key on a shared connection its own hash", () => {
  const keys = ["", "sk-one", "sk-one", "sk-onf", "tk-onf", "tk-on", "tk-on\0", "tk-on", "sk-one"];
  const hasher = rememberingHashOf();
  expect(keys.map((key) => hasher(key))).toEqual(keys.map((key) => hashOf(key)));
});
