import fc from "fast-check";
import { expect, it } from "vitest";
import { hidingKey } from "../src/gateway/models/forward.ts";
import { CHAT, MESSAGES, noteFor, RESPONSES, withNote } from "../src/llm/prompts.ts";

const NOTE = JSON.stringify(noteFor("tr")).slice(1, -1);
const noted = (text: string, form = MESSAGES) => withNote(Buffer.from(text), form, "tr").toString();

// The angle brackets hold what is added.
it.each([
  [MESSAGES, '{ "seed": 12345678901234567890, "t": 1.0, "system" : "é\\u00e9<\\n\\nNOTE>" }\n'],
  [MESSAGES, '{"system":[{"type":"text","text":"a","cache_control":{}}<,{"type":"text","text":"NOTE"}>]}'],
  [MESSAGES, '{"system":[<{"type":"text","text":"NOTE"}>]}'],
  [MESSAGES, '{"system":"<NOTE>"}'],
  [MESSAGES, '{"system":"a","system":"b<\\n\\nNOTE>"}'],
  [MESSAGES, '{"messages":[{"role":"user","content":"toolrack list"}]<,"system":"NOTE">}'],
  [RESPONSES, '{<"instructions":"NOTE">}'],
  [RESPONSES, '{"instructions":"a<\\n\\nNOTE>"}'],
  [CHAT, '{"messages":[<{"role":"system","content":"NOTE"},>{"role":"user","content":"a"}]}'],
  [CHAT, '{"messages":[{"role":"system","content":"a"},{"role":"developer","content":"b<\\n\\nNOTE>"},{}]}'],
  [CHAT, '{"messages":[{"role":"system","content":[{"text":"a"}<,{"type":"text","text":"NOTE"}>]}]}'],
  [CHAT, '{"messages":[{"role":"system","content":"a","cache_control":{}}<,{"role":"system","content":"NOTE"}>]}'],
])("adds the note and changes nothing else (%#)", (form, marked) => {
  const expected = marked.replace(/[<>]/g, "").replace("NOTE", NOTE);
  expect(noted(marked.replace(/<.*>/, ""), form)).toBe(expected);
  expect(noted(expected, form)).toBe(expected);
});

it("takes a null prompt for none", () => {
  expect(noted('{"instructions":null}', RESPONSES)).toBe(`{"instructions":"${NOTE}"}`);
});

it.each([
  [MESSAGES, '{"system":"Use toolrack\\u0020list"}'],
  [MESSAGES, '{"system":[{"type":"text","text":"Use libCRS mcp"}]}'],
  [RESPONSES, '{"input":[{"role":"developer","content":[{"type":"input_text","text":"Use tr list"}]}]}'],
  [CHAT, '{"messages":[{"role":"user"},{"role":"system","content":"toolrack list"}]}'],
  [MESSAGES, '{"system":5}'],
  [RESPONSES, '{"instructions":[]}'],
  [CHAT, '{"messages":"hi"}'],
  [MESSAGES, '{"system":"a",}'],
  [MESSAGES, "[]"],
  [MESSAGES, ""],
  [MESSAGES, `{"a":[${"0,".repeat(1_000_000)}0]}`],
  [MESSAGES, `{"a":${"[".repeat(100_000)}${"]".repeat(100_000)}}`],
])("leaves alone a body that has the advice, or cannot take it (%#)", (form, text) => {
  expect(noted(text, form)).toBe(text);
});

it("hides a key wherever the chunks are cut, and keeps every other byte", async () => {
  const bytes = Buffer.from("é sk-sk-a/b😀sk-a\\/b sk-a");
  const cutAnywhere = fc.asyncProperty(fc.array(fc.nat(bytes.length)), async (cuts) => {
    async function* chunks() {
      const ends = [0, ...cuts.toSorted((a, b) => a - b)];
      yield* ends.map((start, index) => bytes.subarray(start, ends[index + 1]));
    }
    const shown = [];
    for await (const chunk of hidingKey(chunks(), "sk-a/b")) shown.push(chunk);
    expect(Buffer.concat(shown).toString()).toBe("é sk-[redacted]😀[redacted] sk-a");
  });
  await fc.assert(cutAnywhere, { seed: 1 });
});
