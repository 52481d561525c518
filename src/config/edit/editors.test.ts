import fc from "fast-check";
import { parse as parseJson } from "jsonc-parser";
import { describe, expect, it } from "vitest";
import { parse as parseYaml } from "yaml";
import { jsonEditor } from "./json.ts";
import { yamlEditor } from "./yaml.ts";

function strictJson(text) {
  const errors = [];
  const data = parseJson(text, errors, { allowTrailingComma: true });
  expect(errors, text).toEqual([]);
  return data;
}

const AWKWARD = [
  "1.10",
  "no",
  "#x",
  "${X}",
  "a: b",
  "- x",
  "",
  " a ",
  "a\nb\n",
  "\r\n",
  "null",
  "~",
  "0123",
  "*a",
  "//",
  "$&",
];
const word = fc.oneof(fc.constantFrom(...AWKWARD), fc.string({ unit: "binary", maxLength: 8 }));
const newName = word.filter((name) => !/^s\d$/.test(name));
const entry = fc.record({ command: word, args: fc.array(word, { maxLength: 3 }) }, { noNullPrototype: true });
const layout = fc.record({
  count: fc.nat(3),
  wrapper: fc.constantFrom("servers", undefined),
  step: fc.constantFrom("  ", "    "),
  eol: fc.constantFrom("\n", "\r\n"),
  trailingComma: fc.boolean(),
  finalBreak: fc.boolean(),
  commented: fc.array(fc.boolean(), { minLength: 16, maxLength: 16 }),
});

/** Each builder returns lines, where `@` marks a place that may hold a comment. */
function braces({ count, wrapper, step, trailingComma }) {
  const comma = (index) => (index < count - 1 || trailingComma ? "," : "");
  const servers = Array.from({ length: count }, (_, i) => ["@", `"s${i}": { "command": "c${i}" }${comma(i)} @`]);
  const map = [...servers.flat(), "@"].map((line) => step + line);
  return ["@", "{ @", ...(wrapper ? ['"servers": {', ...map, "} @"].map((line) => step + line) : map), "}", "@"];
}

function blocks({ count, wrapper, step }) {
  const servers = Array.from({ length: count }, (_, i) => ["@", `s${i}:`, `${step}command: c${i}`]);
  const map = [...servers.flat(), "@"];
  return wrapper ? ["@", "servers: @", ...map.map((line) => step + line), "@", "agents: {} @"] : map;
}

describe.each([
  ["JSON", jsonEditor, strictJson, braces, "//"],
  ["block YAML", yamlEditor, parseYaml, blocks, "#"],
  ["flow YAML", yamlEditor, parseYaml, braces, "#"],
])("editing %s", (_, editor, parse, build, marker) => {
  function file(shape) {
    let place = 0;
    const comment = () => (shape.commented[place++] ? `${marker} note ${place}, "}"` : "");
    const lines = build(shape).map((line) => line.replace("@", comment).trimEnd());
    return lines.join(shape.eol) + (shape.finalBreak ? shape.eol : "");
  }
  const serversOf = (text, wrapper) => ({ ...(wrapper ? parse(text)?.[wrapper] : parse(text)) });
  const commentsOf = (text) => text.match(/note \d+, "\}"/g);

  it("keeps every comment and the other servers through an add and a remove", () => {
    fc.assert(
      fc.property(layout, newName, entry, (shape, name, value) => {
        const { wrapper } = shape;
        const before = file(shape);
        const added = editor.set(before, wrapper, { [name]: value });
        expect(serversOf(added, wrapper)).toEqual({ ...serversOf(before, wrapper), [name]: value });
        if (before.includes("\r\n")) expect(added).not.toMatch(/[^\r]\n/);
        const removed = editor.remove(added, wrapper, name);
        expect(serversOf(removed, wrapper)).toEqual(serversOf(before, wrapper));
        expect(commentsOf(removed)).toEqual(commentsOf(before));
        if (shape.count > 0 && shape.finalBreak) expect(removed).toBe(before);
      }),
    );
  });

  it("writes several entries at once as it would one by one", () => {
    const entries = fc.dictionary(fc.constantFrom("s0", "s1", "s2", "a", "b"), entry, {
      minKeys: 1,
      noNullPrototype: true,
    });
    fc.assert(
      fc.property(
        layout.filter(({ count }) => count > 0),
        entries,
        (shape, all) => {
          const setOne = (text, [name, value]) => editor.set(text, shape.wrapper, { [name]: value });
          expect(editor.set(file(shape), shape.wrapper, all)).toBe(Object.entries(all).reduce(setOne, file(shape)));
        },
      ),
    );
  });

  it("keeps the comments around a server that is replaced or removed", () => {
    const filled = layout.filter(({ count }) => count > 0);
    fc.assert(
      fc.property(filled, fc.nat(), entry, (shape, pick, value) => {
        const { wrapper } = shape;
        const name = `s${pick % shape.count}`;
        const before = file(shape);
        const { [name]: _, ...others } = serversOf(before, wrapper);
        const replaced = editor.set(before, wrapper, { [name]: value });
        const removed = editor.remove(before, wrapper, name);
        expect(serversOf(replaced, wrapper)).toEqual({ ...others, [name]: value });
        expect(serversOf(removed, wrapper)).toEqual(others);
        expect([commentsOf(replaced), commentsOf(removed)]).toEqual([commentsOf(before), commentsOf(before)]);
      }),
    );
  });
});

it.each([
  ["", "servers:\n  x:\n    command: c\n"],
  ["# only this", "# only this\nservers:\n  x:\n    command: c\n"],
  ["servers: {} # none yet\n", "servers: # none yet\n  x:\n    command: c\n"],
  ["servers: null\nagents: {}\n", "servers:\n  x:\n    command: c\nagents: {}\n"],
  [
    "servers:\n  a:\n    args:\n    - 0123\n    # old\n",
    "servers:\n  a:\n    args:\n    - 0123\n    # old\n  x:\n    command: c\n",
  ],
  ["servers:\n  a:\n    command: |\n      c\n", "servers:\n  a:\n    command: |\n      c\n  x:\n    command: c\n"],
  ["servers:\n  a:\n    env:\n      A:\n# end\n", "servers:\n  a:\n    env:\n      A:\n  x:\n    command: c\n# end\n"],
])("adds to the YAML %j in its own style", (before, after) => {
  expect(yamlEditor.set(before, "servers", { x: { command: "c" } })).toBe(after);
});

it.each([
  ["// c", '// c\n{\n  "servers": {\n    "x": 1\n  }\n}\n'],
  ["{}", '{\n  "servers": {\n    "x": 1\n  }\n}'],
  ['{\n\t"servers": {}\n}', '{\n\t"servers": {\n\t\t"x": 1\n\t}\n}'],
  ['{"servers":{"a":0}}', '{"servers":{"a":0, "x": 1}}'],
])("adds to the JSON %j in its own style", (before, after) => {
  expect(jsonEditor.set(before, "servers", { x: 1 })).toBe(after);
});
