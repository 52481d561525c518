import { escape as escapeForUrl } from "node:querystring";

export type LogFields = Readonly<Record<string, string | number | boolean | undefined>>;
export type LogLevel = "debug" | "info" | "warn" | "error";

/** Fields first, as pino takes them. `console` fits too. */
export type Logger = Readonly<Record<LogLevel, (fields: LogFields, message: string) => void>>;

export function createLogger(write: (level: LogLevel, fields: LogFields, message: string) => void): Logger {
  return {
    debug: (fields, message) => write("debug", fields, message),
    info: (fields, message) => write("info", fields, message),
    warn: (fields, message) => write("warn", fields, message),
    error: (fields, message) => write("error", fields, message),
  };
}

export function withFields(logger: Logger, common: LogFields): Logger {
  return createLogger((level, fields, message) => logger[level]({ ...common, ...fields }, message));
}

export function withoutSecrets(logger: Logger, redact: Redact): Logger {
  return createLogger((level, fields, message) => {
    const entries = Object.entries(fields).map(([key, value]) => [
      key,
      typeof value === "string" ? redact(value) : value,
    ]);
    try {
      logger[level](Object.fromEntries(entries), redact(message));
    } catch {
      // A host's logger runs inside the readers that all calls share.
    }
  });
}

export function toAll(...loggers: readonly Logger[]): Logger {
  return createLogger((level, fields, message) => {
    for (const logger of loggers) logger[level](fields, message);
  });
}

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
