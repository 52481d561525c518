import { mkdtempSync, rmdirSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { imageTypeOf } from "../../adapters/images.ts";
import type { ToolResult } from "../../call/call.ts";
import { messageOf, unlessThrown } from "../../errors/index.ts";
import { isObject, type JsonObject, stringifyJson } from "../../json/value.ts";
import { unsaidData } from "../../outputs/structured.ts";

interface ResultText {
  readonly text: string;
  /** A line for each binary part, naming its file or why it has none. Kept apart, so that no cut drops one. */
  readonly saved: readonly string[];
}

export async function resultText(result: ToolResult): Promise<ResultText> {
  const texts: string[] = [];
  const saved: string[] = [];
  let folder: string | undefined;
  for (const block of result.content as unknown[]) {
    const part: JsonObject = isObject(block) ? (isObject(block.resource) ? block.resource : block) : {};
    const base64 = part.data ?? part.blob;
    if (typeof part.text === "string") texts.push(part.text);
    else if (typeof base64 === "string") {
      const label = typeof part.mimeType === "string" ? part.mimeType : "application/octet-stream";
      const bytes = Buffer.from(base64, "base64");
      const type = (label.startsWith("image/") && (await imageTypeOf(bytes))) || label;
      let path: string | undefined;
      try {
        const { extension } = await import("mime-types");
        // No part of the path comes from the server.
        folder ??= mkdtempSync(join(tmpdir(), "toolrack-result-"));
        path = join(folder, `${saved.length + 1}.${extension(type) || "bin"}`);
        writeFileSync(path, bytes);
        saved.push(`Saved ${type}, ${bytes.length} bytes, to ${path}`);
      } catch (error) {
        unlessThrown(() => path && rmSync(path));
        saved.push(
          `The tool has run, but its ${type}, ${bytes.length} bytes, cannot be saved in ${tmpdir()}: ${messageOf(error)}. ` +
            "TMPDIR names another folder, and --json prints such data.",
        );
      }
    } else if (part.type === "resource_link")
      texts.push([part.name, part.uri, part.description].filter(Boolean).join("  "));
    else texts.push(stringifyJson(block));
  }
  // This removes only a folder in which nothing could be saved.
  unlessThrown(() => folder && rmdirSync(folder));
  const data = unsaidData(result);
  if (data !== undefined) texts.push(stringifyJson(data, 2));
  return { text: texts.join("\n"), saved };
}
