import { listed, type Tool } from "../../catalog/catalog.ts";
import { typesOf } from "../../catalog/schema-types.ts";
import { isObject, type JsonObject, stringifyJson } from "../../json/value.ts";
import { cutJson, cutText, print, visible } from "../output.ts";
import { qualify, type ViewFlags, withView } from "../session.ts";

export function describe(name: string, flags: ViewFlags): Promise<void> {
  return withView(flags, name, async (view) => {
    const tool = await view.describe(qualify(name, flags.server));
    if (flags.json) print(cutJson(listed(tool), flags.maxOutputChars));
    else print(cutText(visible(manual(tool)), flags.maxOutputChars ?? 0));
  });
}

function manual({ id, description, inputSchema, annotations }: Tool): string {
  const { properties = {}, required = [], $schema, type, additionalProperties, ...definitions } = inputSchema;
  const parameters = Object.entries(properties).map(([name, schema]) => {
    const { description: meaning, type: _, title, ...details } = isObject(schema) ? schema : ({} as JsonObject);
    const traits = [
      [...typesOf(schema, inputSchema)].join(" | ") || "any",
      ...(required.includes(name) ? ["required"] : []),
    ];
    const lines = [
      `${name} (${traits.join(", ")})`,
      typeof meaning === "string" ? meaning.trim() : "",
      inline(details),
    ];
    return `  ${lines.filter(Boolean).join("\n").replaceAll("\n", "\n      ")}`;
  });
  const sections = [
    id,
    description.trim().replaceAll("\r\n", "\n"),
    parameters.length === 0 ? "Arguments: none declared" : `Arguments:\n${parameters.join("\n")}`,
    inline(definitions) && `Schema: ${inline(definitions)}`,
    inline(annotations) && `The server says: ${inline(annotations)}`,
  ];
  return sections.filter(Boolean).join("\n\n");
}

function inline(object: JsonObject = {}): string {
  return Object.keys(object).length === 0 ? "" : stringifyJson(object);
}
