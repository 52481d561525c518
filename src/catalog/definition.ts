import { ExactInteger, isObject, type JsonObject, mapLeaves, nestsDeeperThan, withoutNulls } from "../json/value.ts";

const MAX_NAME_CHARS = 256;
const MAX_DEFINITION_DEPTH = 200;

export interface InputSchema extends JsonObject {
  type: "object";
  properties?: Record<string, JsonObject | boolean>;
  required?: string[];
}

/** A tool as its server describes it. Members that Toolrack does not know are kept. */
export interface ToolDefinition {
  readonly name: string;
  readonly title?: string;
  readonly description?: string;
  readonly inputSchema: InputSchema;
  readonly outputSchema?: JsonObject;
  /** The server's own claims, such as `readOnlyHint`. They are shown, and grant nothing. */
  readonly annotations?: JsonObject;
}

/** Throws, with the reason, for a definition that would make a client or a model provider refuse a whole list. */
export function readDefinition(raw: unknown): ToolDefinition {
  if (!isObject(raw)) throw new Error("it is not an object");
  if (nestsDeeperThan(raw, MAX_DEFINITION_DEPTH)) throw new Error(`it nests deeper than ${MAX_DEFINITION_DEPTH}`);
  // A bound such as 2^63 must stay a number for validators and providers.
  const copy = mapLeaves(raw, (leaf) => (leaf instanceof ExactInteger ? Number(leaf.digits) : leaf)) as JsonObject;
  // Servers in Go and Python write null for a member that is absent.
  const tool = withoutNulls(copy);

  const { name } = tool;
  if (typeof name !== "string" || name === "") throw new Error("it has no name");
  if (name.length > MAX_NAME_CHARS) throw new Error(`its name is over ${MAX_NAME_CHARS} characters`);
  if (/\p{Cc}/u.test(name)) throw new Error("its name holds a control character");
  for (const key of ["title", "description"]) {
    if (key in tool && typeof tool[key] !== "string") throw new Error(`its ${key} is not text`);
  }
  for (const key of ["outputSchema", "annotations", "_meta"]) {
    if (key in tool && !isObject(tool[key])) throw new Error(`its ${key} is not an object`);
  }
  return { ...tool, name, inputSchema: readInputSchema(tool.inputSchema) };
}

const originals = new WeakMap<ToolDefinition, ToolDefinition>();

/** The definition that is shown and stored. `asServed` leads back to the one that it was made from. */
export function asShown(served: ToolDefinition, hide: (served: ToolDefinition) => ToolDefinition): ToolDefinition {
  const shown = hide(served);
  if (shown !== served) originals.set(shown, served);
  return shown;
}

/** With its secrets, so that arguments are checked against what the server accepts. It is never handed out. */
export function asServed(shown: ToolDefinition): ToolDefinition {
  return originals.get(shown) ?? shown;
}

function readInputSchema(raw: unknown): InputSchema {
  if (!isObject(raw)) throw new Error("its inputSchema is not an object");
  const schema = withoutNulls(raw);
  const { type = "object", properties = {}, required = [] } = schema;
  if (type !== "object") throw new Error('its inputSchema is not of type "object"');
  if (!isObject(properties) || !Object.values(properties).every((one) => isObject(one) || typeof one === "boolean")) {
    throw new Error("the properties of its inputSchema are not schemas");
  }
  if (!Array.isArray(required) || !required.every((name) => typeof name === "string")) {
    throw new Error('"required" in its inputSchema is not a list of names');
  }
  return { ...schema, type };
}

export function toolId(server: string, name: string): string {
  return `${server}:${name}`;
}

/** The server that an id names. A server's name holds no colon, so a name without one is a bare tool name. */
export function serverOf(id: string): string | undefined {
  const colon = id.indexOf(":");
  return colon === -1 ? undefined : id.slice(0, colon);
}
