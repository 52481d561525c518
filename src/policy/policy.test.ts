import fc from "fast-check";
import { expect, it } from "vitest";
import { Globs } from "../config/glob.ts";
import { grantOf, type Principal, principalOf } from "./grant.ts";
import { mayReach, mayUse, type Subject } from "./policy.ts";

const word = (...letters: string[]) => fc.string({ unit: fc.constantFrom(...letters), minLength: 1, maxLength: 3 });
const name = word("a", "b", ".", "é", "(");
const glob = fc
  .tuple(word("a", "b", ".", "*", "*", "?"), word("a", "b", "*", "*", "?"))
  .map((parts) => parts.join(":"));
const globs = fc.array(glob, { maxLength: 3 });
const agent = fc.record({ name: fc.constant("x"), tools: globs, deny: globs });
const mode = fc.constantFrom("plan" as const, "act" as const);
const subject = fc
  .record({ server: name, tool: name, allowedInPlan: fc.boolean() })
  .map((one) => ({ ...one, id: `${one.server}:${one.tool}` }));
const allows = (caller: Principal, tool: Subject) => mayUse(caller, tool);
const MANY = { numRuns: 2000 };

function matchesByDefinition([first, ...rest]: string[], text: string[]): boolean {
  if (first === undefined) return text.length === 0;
  if (first === "*") return [...text, ""].some((_, skip) => matchesByDefinition(rest, text.slice(skip)));
  return text.length > 0 && (first === "?" || first === text[0]) && matchesByDefinition(rest, text.slice(1));
}

it("allows exactly what is granted, not denied, and fit for the mode", () => {
  const property = fc.property(agent, mode, subject, (config, wanted, tool) => {
    const hits = (patterns: string[]) => patterns.some((pattern) => matchesByDefinition([...pattern], [...tool.id]));
    const expected = hits(config.tools) && !hits(config.deny) && (wanted === "act" || tool.allowedInPlan);
    expect(allows(principalOf(grantOf(config), wanted), tool)).toBe(expected);
  });
  fc.assert(property, MANY);
});

it("keeps an agent configured for plan mode in it, whatever is asked", () => {
  const property = fc.property(agent, mode, subject, (config, wanted, tool) => {
    const locked = principalOf(grantOf({ ...config, mode: "plan" }), wanted);
    expect(allows(locked, tool)).toBe(allows(principalOf(grantOf(config), "plan"), tool));
  });
  fc.assert(property, MANY);
});

it("can reach the server of every tool that it allows", () => {
  const property = fc.property(agent, subject, (config, tool) => {
    const caller = principalOf(grantOf(config), "act");
    expect(!allows(caller, tool) || mayReach(caller, tool.server)).toBe(true);
  });
  fc.assert(property, MANY);
});

it("finishes on a pattern and a name that would make a plain expression backtrack", () => {
  expect(new Globs([`${"*a".repeat(30)}*b`]).match(`x:${"a".repeat(250)}`)).toBeUndefined();
});
