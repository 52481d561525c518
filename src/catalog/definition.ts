import { unlessThrown } from "../errors/index.ts";
import { ExactInteger, isObject, type JsonObject, mapLeaves, nestsDeeperThan, withoutNulls } from "../json/value.ts";
import { mendInputSchema, mendOutputSchema } from "./mend/schema.ts";
import { asList, flag, icons, type Mend, meta, objectOf, oneOf, prose, text } from "./mend/values.ts";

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

/** A tool whose definition cannot be mended. It is withheld alone. */
export interface UnusableTool {
  /** Its name, or its place in the list, such as `number 3`. */
  readonly tool: string;
  readonly reason: string;
}

/** Some servers send a schema as JSON text. */
function schemaIn(value: unknown): unknown {
  const parsed: unknown = typeof value === "string" ? unlessThrown(() => JSON.parse(value)) : undefined;
  return isObject(parsed) && !nestsDeeperThan(parsed, MAX_DEFINITION_DEPTH) ? parsed : value;
}

const inputSchema: Mend<JsonObject> = (value) => {
  const sent = schemaIn(value);
  if (sent === true || sent === "" || asList(sent).length === 0) return { type: "object" };
  if (!isObject(sent)) throw new Error("its inputSchema is not an object");
  const schema = mendInputSchema(sent);
  if (schema.type === "object") return schema;
  if (schema.type === undefined || asList(schema.type).includes("object")) return { ...schema, type: "object" };
  throw new Error('its inputSchema is not of type "object"');
};

const outputSchema: Mend<JsonObject> = (value) => {
  const sent = schemaIn(value);
  if (!isObject(sent)) return undefined;
  const schema = mendOutputSchema(sent);
  // With no type, it would promise nothing, and yet make older clients look for the data under `result`.
  return schema !== sent && schema.type === undefined && sent.type !== undefined ? undefined : schema;
};

const mendTool = objectOf({
  name: text,
  title: prose,
  description: prose,
  inputSchema,
  outputSchema,
  annotations: objectOf({
    title: prose,
    readOnlyHint: flag,
    destructiveHint: flag,
    idempotentHint: flag,
    openWorldHint: flag,
  }),
  execution: objectOf({ taskSupport: oneOf("required", "optional", "forbidden") }),
  icons,
  _meta: meta,
});

const beforeMending = new WeakMap<ToolDefinition, object>();

/** A definition that every client takes. Throws, with the reason, for one that cannot be mended. */
export function readDefinition(raw: unknown): ToolDefinition {
  if (!isObject(raw)) throw new Error("it is not an object");
  if (nestsDeeperThan(raw, MAX_DEFINITION_DEPTH)) throw new Error(`it nests deeper than ${MAX_DEFINITION_DEPTH}`);
  // A bound such as 2^63 must stay a number for validators and providers.
  const copy = mapLeaves(raw, (leaf) => (leaf instanceof ExactInteger ? Number(leaf.digits) : leaf)) as JsonObject;
  // Lockfiles hold this form, so any further change belongs to the mending.
  const sent = withoutNulls(copy);
  if (isObject(sent.inputSchema)) {
    sent.inputSchema = { ...withoutNulls(sent.inputSchema), type: sent.inputSchema.type ?? "object" };
  }

  const whole = "inputSchema" in sent ? sent : { ...sent, inputSchema: sent.input_schema ?? sent.parameters ?? true };
  const tool: unknown = mendTool(whole);
  const { name } = tool as JsonObject;
  if (typeof name !== "string" || name === "") throw new Error("it has no name");
  if (name.length > MAX_NAME_CHARS) throw new Error(`its name is over ${MAX_NAME_CHARS} characters`);
  if (/\p{Cc}/u.test(name)) throw new Error("its name holds a control character");
  if (tool !== sent) beforeMending.set(tool as ToolDefinition, sent);
  return tool as ToolDefinition;
}

/** What the server sent, without its secrets. The lockfile judges this, and the cache stores it. */
export function unmended(definition: ToolDefinition): object {
  return beforeMending.get(definition) ?? definition;
}

/** The first member of the definition, as it was sent, that is not even of the right kind. */
export function whyMalformed(definition: ToolDefinition): string | undefined {
  const sent = unmended(definition) as JsonObject;
  const wrongText = ["name", "title", "description"].find((key) => key in sent && typeof sent[key] !== "string");
  if (wrongText) return `its ${wrongText} is not text`;
  const wrongObject = ["outputSchema", "annotations", "_meta"].find((key) => key in sent && !isObject(sent[key]));
  if (wrongObject || !isObject(sent.inputSchema)) return `its ${wrongObject ?? "inputSchema"} is not an object`;
  const { type, properties = {}, required = [] } = sent.inputSchema;
  if (type !== "object") return 'its inputSchema is not of type "object"';
  if (!isObject(properties) || !Object.values(properties).every((one) => isObject(one) || typeof one === "boolean")) {
    return "the properties of its inputSchema are not schemas";
  }
  const isList = Array.isArray(required) && required.every((name) => typeof name === "string");
  return isList ? undefined : '"required" in its inputSchema is not a list of names';
}

const originals = new WeakMap<ToolDefinition, ToolDefinition>();

/** The definition that is shown and stored. `asServed` leads back to the one that it was made from. */
export function asShown(served: ToolDefinition, hide: (served: ToolDefinition) => ToolDefinition): ToolDefinition {
  const shown = hide(served);
  if (shown !== served) originals.set(shown, served);
  const sent = beforeMending.get(served);
  if (sent) beforeMending.set(shown, hide(sent as ToolDefinition));
  return shown;
}

/** With its secrets, so that arguments are checked against what the server accepts. It is never handed out. */
export function asServed(shown: ToolDefinition): ToolDefinition {
  return originals.get(shown) ?? shown;
}

export function toolId(server: string, name: string): string {
  return `${server}:${name}`;
}

/** The server that an id names. A server's name holds no colon, so a name without one is a bare tool name. */
export function serverOf(id: string): string | undefined {
  const colon = id.indexOf(":");
  return colon === -1 ? undefined : id.slice(0, colon);
}
