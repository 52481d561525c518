/** Messages as servers really send them, made into ones that the SDK reads and that are safe to show. */

import { unlessThrown } from "../../errors/index.ts";
import { isObject, type JsonObject } from "../../json/value.ts";
import { createRedactor, hideIn, type Redact } from "../../log/redact.ts";
import type { Answer } from "./exchange.ts";

/** Shorter values, such as a language, are no secret and would blot out ordinary words. */
const SHORTEST_SECRET_COOKIE = 8;
/** A longer text is not parsed a second time to see whether it is an error, but only to drop a null one. */
const LONGEST_ERROR = 64 * 1024;
/** All but the result lies within so many characters of a message's two ends. */
const ENVELOPE_CHARS = 256;

/** The message in `text`, if it has an `error` member. */
export function withErrorMember(text: string): JsonObject | undefined {
  const mayHaveOne =
    text.length > LONGEST_ERROR
      ? /"error"\s*:\s*null/.test(text.slice(0, ENVELOPE_CHARS) + text.slice(-ENVELOPE_CHARS))
      : text.includes('"error"');
  if (!mayHaveOne) return undefined;
  const message: unknown = unlessThrown(() => JSON.parse(text.trim()));
  return isObject(message) && "error" in message ? message : undefined;
}

/** The SDK drops a whole answer whose `_meta` is null or `[]`, before anything could mend the result. */
export function withoutFlawedMeta(marked: string): string {
  if (!/"_meta"\s*:\s*[^\s{]/.test(marked)) return marked;
  const mended = unlessThrown(() => {
    const { result, ...envelope } = JSON.parse(marked);
    const { _meta = {}, ...rest } = result;
    return isObject(_meta) ? marked : JSON.stringify({ ...envelope, result: rest });
  });
  return mended ?? marked;
}

/** An error with a null id belongs to the request that it came in answer to. `marked` is one message of `answer`. */
export function mendedMessage(marked: string, answer: Answer): string {
  const message = withErrorMember(marked);
  if (!message) return withoutFlawedMeta(marked);
  const request: unknown = unlessThrown(() => JSON.parse(answer.sent.body ?? ""));
  const asked = isObject(request) && request.jsonrpc === "2.0" ? request : undefined;
  // An OAuth issuer's answers come this way too.
  if (!asked && message.jsonrpc !== "2.0") return marked;
  const { error, ...rest } = message;
  if (error === null) return withoutFlawedMeta(JSON.stringify(rest));
  const id = message.id ?? asked?.id;
  const { code, message: text, data } = isObject(error) ? error : { code: undefined, message: error, data: undefined };
  const sound = {
    code: Number.isSafeInteger(code) ? code : -32603,
    message: typeof text === "string" ? text : "(no message)",
    data,
  };
  return JSON.stringify({ jsonrpc: "2.0", id, error: hideIn(sound, redactorFor(answer)) });
}

/** An error may quote what the config never held: a cookie, or the header made of a URL's credentials. */
export function redactorFor({ sent, headers }: Answer): Redact {
  const set = [headers["set-cookie"] ?? []].flat().flatMap((line) => line.split(";", 1));
  const cookies = [...(sent.headers.cookie?.split(";") ?? []), ...set]
    .map((pair) => pair.slice(pair.indexOf("=") + 1).replace(/^[\s"]+|[\s"]+$/g, ""))
    .filter(({ length }) => length >= SHORTEST_SECRET_COOKIE);
  return createRedactor([...(sent.headers.authorization?.split(" ").slice(1) ?? []), ...cookies]);
}
