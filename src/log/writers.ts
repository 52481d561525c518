import { appendFileSync, mkdirSync, renameSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { asLine } from "../json/escape.ts";
import { createLogger, type LogFields, type Logger, type LogLevel } from "./logger.ts";

/** JSON lines for a pipe, and plain ones for a terminal. */
export function streamLogger(stream: { write(text: string): unknown; isTTY?: boolean }): Logger {
  const format = stream.isTTY ? readableLine : jsonLine;
  return createLogger((level, fields, message) => {
    // What servers print stays in the log file: a flood of it would block the process on a slow reader.
    if (level !== "debug" && !("line" in fields)) stream.write(format(level, fields, message));
  });
}

function jsonLine(level: LogLevel, fields: LogFields, message: string): string {
  return asLine(JSON.stringify({ time: new Date().toISOString(), level, pid: process.pid, ...fields, message }));
}

function readableLine(level: LogLevel, fields: LogFields, message: string): string {
  const shown = Object.entries(fields).filter(([, value]) => value !== undefined);
  const details = shown.map(
    ([key, value]) => ` ${key}=${/^[\w./:-]+$/.test(String(value)) ? value : JSON.stringify(value)}`,
  );
  return `${new Date().toTimeString().slice(0, 8)} ${level.padEnd(5)} ${message}${details.join("")}\n`;
}

export const MAX_LOG_BYTES = 2 * 1024 * 1024;

/**
 * JSON lines, with one older file kept as `PATH.1`. Many processes share the path, so each line opens it anew:
 * a held descriptor would go on writing to a file that another process has rotated away.
 */
export function fileLogger(path: string): Logger {
  return createLogger((level, fields, message) => {
    if (level === "debug") return;
    const line = jsonLine(level, fields, message);
    try {
      const size = statSync(path, { throwIfNoEntry: false })?.size;
      if (size === undefined) mkdirSync(dirname(path), { recursive: true, mode: 0o700 });
      else if (size + Buffer.byteLength(line) > MAX_LOG_BYTES) renameSync(path, `${path}.1`);
      appendFileSync(path, line, { mode: 0o600 });
    } catch {
      // A full disk or a read-only home must not stop a call.
    }
  });
}
