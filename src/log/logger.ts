import type { Redact } from "./redact.ts";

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
