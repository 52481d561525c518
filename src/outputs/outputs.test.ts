import { readdirSync, statSync, utimesSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, it } from "vitest";
import { scratch } from "../../test/support/scratch.ts";
import { cutResult } from "./cut.ts";
import { byTool, cutOf } from "./note.ts";
import { readOutput } from "./read.ts";
import { fileOutputs, newOutputId, OUTPUT_LIMITS, overLimits } from "./store.ts";

const kept = async (text: string) => {
  const [outputs, id] = [fileOutputs("a", scratch()), newOutputId()];
  await outputs.save(id, text);
  return (options: object) => readOutput(outputs, id, options);
};

it("gives back the whole text in pieces that each hold whole characters", async () => {
  const outputs = fileOutputs("a", scratch());
  const characters = fc.array(fc.constantFrom("a", "\n", "\0", "e\u0301", "😀", "🇳🇴", "👩‍👩‍👧"), {
    minLength: 13,
    maxLength: 40,
  });
  const property = fc.asyncProperty(characters, fc.integer({ min: 1, max: 12 }), async (parts, limit) => {
    const result = await cutResult({ content: [{ type: "text", text: parts.join("") }] }, limit, outputs, byTool);
    const { id, shown } = cutOf(result).text;
    const pieces = [result.content[0].text];
    for (let offset = shown; offset !== undefined; ) {
      const page = await readOutput(outputs, id, { offset, maxOutputChars: limit });
      pieces.push(page.text);
      offset = page.next;
    }
    expect(pieces.flatMap((piece) => [...new Intl.Segmenter().segment(piece)].map(({ segment }) => segment))).toEqual(
      parts,
    );
  });
  await fc.assert(property, { numRuns: 40 });
});

it("keeps images in the result, and a large structuredContent on the outputs", async () => {
  const outputs = fileOutputs("a", scratch());
  const image = { type: "image", data: "AAAA", mimeType: "image/png" } as const;
  const structuredContent = { rows: "x".repeat(50) };
  const result = await cutResult(
    { content: [{ type: "text", text: "ok" }, image], structuredContent },
    20,
    outputs,
    byTool,
  );
  expect([result.content.slice(0, 2), result.structuredContent]).toEqual([
    [{ type: "text", text: "ok" }, image],
    undefined,
  ]);
  expect(JSON.parse((await readOutput(outputs, cutOf(result).structured, {})).text)).toEqual(structuredContent);
});

it("finds lines, with their offsets, a page at a time", async () => {
  const read = await kept(`one\ntwo error\nthree\nerror four\n${"x".repeat(5000)}needle${"y".repeat(5000)}`);
  expect((await read({ grep: "err.r" })).text).toBe("4: two error\n20: error four\n");
  expect(await read({ grep: "error", maxOutputChars: 15 })).toMatchObject({ text: "4: two error\n", next: 20 });
  expect((await read({ grep: "needle" })).text).toMatch(/^4831: x{200}needley{394}\n$/);
  expect((await read({ grep: "^", maxOutputChars: 14 })).text).toBe("0: one\n");
});

it("refuses a bad offset, and a pattern that is broken or would never end", async () => {
  const read = await kept(`${"a".repeat(100)}!`);
  for (const options of [{ offset: 102 }, { offset: -1 }, { grep: "(" }, { grep: "(a+)+(?=b)" }]) {
    await expect(read(options)).rejects.toMatchObject({ code: "usage" });
  }
});

it("keeps an output for its owner alone, and only for a day", async () => {
  const folder = scratch();
  const [outputs, id] = [fileOutputs("a", folder), newOutputId()];
  await outputs.save(id, "text");
  const file = join(folder, readdirSync(folder)[0]);
  expect([statSync(file).mode & 0o777, await fileOutputs("b", folder).load(id)]).toEqual([0o600, undefined]);
  await expect(readOutput(outputs, `../${id}`, {})).rejects.toMatchObject({ code: "not_found" });
  utimesSync(file, 0, 0);
  expect(await outputs.load(id)).toBeUndefined();
  await fileOutputs("b", folder).save(newOutputId(), "other");
  expect(readdirSync(folder)).toHaveLength(1);
});

it("drops a caller's oldest outputs past the size limit", () => {
  const outputs = ["old", "middle", "new"].map((id, age) => ({
    id,
    savedAt: Date.now() + age,
    bytes: OUTPUT_LIMITS.bytesPerCaller / 2,
  }));
  expect(overLimits(outputs).map(({ id }) => id)).toEqual(["old"]);
});
