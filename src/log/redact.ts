import { escape as escapeForUrl } from "node:querystring";

export type Redact = (text: string) => string;

export const REDACTED = "[redacted]";

/** Shorter values would blot out ordinary words and digits, and protect nothing. */
const SHORTEST_SECRET = 4;
const START_CHARS = 24;

/** Hides each secret as written, as escaped in JSON or a URL, and line by line, since stderr is logged by lines. */
export function createRedactor(secrets: Iterable<string>, marker = REDACTED): Redact {
  const spellings = new Set(
    [...secrets]
      .flatMap((secret) => [secret, ...secret.split(/\r?\n/)])
      .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1), escapeForUrl(secret)])
      .filter((spelling) => spelling.trim().length >= SHORTEST_SECRET),
  );
  if (spellings.size === 0) return (text) => text;
  const shortest = [...spellings].reduce((least, { length }) => Math.min(least, length), Number.POSITIVE_INFINITY);
  // Nearly every text holds none, and one pass tells that for all of them.
  const anyStart = new RegExp([...spellings].map((spelling) => literal(spelling.slice(0, START_CHARS))).join("|"));
  return (text) => {
    if (text.length < shortest || !anyStart.test(text)) return text;
    // All are found before any is replaced, since replacing one could break up another that overlaps it.
    const found = [...spellings].flatMap((secret) => occurrences(secret, text)).sort((a, b) => a.start - b.start);
    let [shown, position] = ["", 0];
    for (const { start, end } of found) {
      if (start >= position) shown += text.slice(position, start) + marker;
      position = Math.max(position, end);
    }
    return shown + text.slice(position);
  };
}

function literal(text: string): string {
  return text.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&");
}

function occurrences(secret: string, text: string): { start: number; end: number }[] {
  const found = [];
  for (let start = text.indexOf(secret); start !== -1; start = text.indexOf(secret, start + 1)) {
    found.push({ start, end: start + secret.length });
  }
  return found;
}
