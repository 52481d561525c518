import { extname } from "node:path";
import { ToolrackError } from "../../errors/index.ts";
import { type Document, type Parser, placeName, type Refuse } from "../document.ts";

/** Loaded on demand, to keep start-up short. A file with any other extension is JSON. */
const PARSERS: Readonly<Record<string, () => Promise<{ parse: Parser }>>> = {
  ".yaml": () => import("./yaml.ts"),
  ".yml": () => import("./yaml.ts"),
  ".toml": () => import("./toml.ts"),
};

/** The first half of a YAML or TOML file is often valid, and may lack a deny list. Half of a JSON file never is. */
export function isValidWhenCut(file: string): boolean {
  return extname(file).toLowerCase() in PARSERS;
}

/** Pasted text brings faults that are hard to see, and that a parser reports as something else. */
const LIKELY_CAUSES: readonly (readonly [RegExp, string])[] = [
  [/^\s*`{3}/, "Remove the ``` lines around the text."],
  [/[\u00a0\u200b\u202f]/, "The file holds non-breaking or invisible spaces: replace them with plain ones."],
  [/\r(?!\n)/, "The file ends lines with CR alone: save it with LF or CRLF."],
  [/^\s*$/, "The file is empty: write {} for no servers."],
];

export async function parseText(text: string, file: string): Promise<Document> {
  const { parse } = await (PARSERS[extname(file).toLowerCase()]?.() ?? import("./json.ts"));
  const refuse: Refuse = (message, position) => {
    const cause = LIKELY_CAUSES.find(([sign]) => sign.test(text))?.[1];
    throw new ToolrackError("config_syntax", `${placeName(file, position)}  ${message}${cause ? `. ${cause}` : ""}`);
  };
  try {
    return parse(text.replace(/^\uFEFF/, ""), refuse);
  } catch (error) {
    if (error instanceof RangeError) refuse("is nested too deeply to be a config");
    throw error;
  }
}
