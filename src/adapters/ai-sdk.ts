import { type JSONSchema7, jsonSchema, type Tool } from "ai";
import type { View } from "../rack/types.ts";
import { imagesOf, type Part, textOf } from "./content.ts";
import { type FrameworkOptions, type FrameworkTool, frameworkTools } from "./tools.ts";

export type { FrameworkOptions, Part };

/** A view's tools as the `tools` of `generateText`, `streamText` or an agent. */
export async function aiSdkTools(
  view: View,
  options?: FrameworkOptions,
): Promise<Record<string, Tool<unknown, Part[]>>> {
  const tools = await frameworkTools(view, options);
  return Object.fromEntries(tools.map((tool) => [tool.name, aiSdkTool(tool)]));
}

function aiSdkTool({ description, schema, run }: FrameworkTool): Tool<unknown, Part[]> {
  return {
    description,
    inputSchema: jsonSchema(schema as JSONSchema7),
    // OpenAI's Responses API otherwise tries strict mode, in which every optional argument is required.
    strict: false,
    async execute(args, { abortSignal }) {
      const { result, parts } = await run(args, abortSignal);
      // The SDK turns this into a `tool-error` part for the model, and goes on.
      if (result.isError) throw new Error(textOf(parts), { cause: result });
      return parts;
    },
    toModelOutput({ output }) {
      if (imagesOf(output).length === 0) return { type: "text", value: textOf(output) };
      const value = output.map((part) =>
        part.type === "text" ? part : { type: "image-data" as const, data: part.data, mediaType: part.mimeType },
      );
      return { type: "content", value };
    },
  };
}
