import { execFileSync } from "node:child_process";
import { expect, it } from "vitest";
import { childEnvironment } from "./environment.ts";

it("passes Windows' own safe variables, and lets a server's replace them in any case", () => {
  const host = { PATH: "C:\\host", SYSTEMROOT: "C:\\Windows", API_KEY: "private" };
  expect(childEnvironment({ Path: "C:\\own" }, host, "win32")).toEqual({ Path: "C:\\own", SYSTEMROOT: "C:\\Windows" });
});

it("leaves out an exported shell function", () => {
  expect(childEnvironment({}, { TERM: "() { :; }", USER: "a" }, "linux")).toEqual({ USER: "a" });
});

it("passes a Windows child all that the SDK's transport does", () => {
  const script = `
    await import("cross-spawn");
    await import("@modelcontextprotocol/client");
    Object.defineProperty(process, "platform", { value: "win32" });
    const { DEFAULT_INHERITED_ENV_VARS } = await import("@modelcontextprotocol/client/stdio");
    console.log(JSON.stringify(DEFAULT_INHERITED_ENV_VARS));`;
  const names = JSON.parse(execFileSync(process.execPath, ["--input-type=module", "-e", script]).toString());
  const host = Object.fromEntries(names.map((name) => [name, "set"]));
  expect(names).toContain("WINDIR");
  expect(childEnvironment({}, host, "win32")).toEqual(host);
});
