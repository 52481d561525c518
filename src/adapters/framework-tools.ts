import type { ToolResult } from "../call/call.ts";
import type { InputSchema } from "../catalog/definition.ts";
import { toolboxOf } from "../rack/toolbox.ts";
import type { View } from "../rack/types.ts";
import { GEMINI_IMAGE_TYPES, type Part, partsOf } from "./content.ts";
import { descriptionOf, schemaFor } from "./schema/providers.ts";

export interface FrameworkOptions {
  /** With `false`, an image becomes a short note. Chat Completions takes no image in a tool's result. */
  readonly images?: boolean | undefined;
}

/** A tool for a framework, which may put it before any provider's model. */
export interface FrameworkTool {
  readonly name: string;
  readonly description: string;
  /** For the model to read. Arguments are checked against the original, and never against this. */
  readonly schema: InputSchema;
  /** Rejects only when `signal` has fired. */
  run(args: unknown, signal: AbortSignal | undefined): Promise<{ result: ToolResult; parts: Part[] }>;
}

export async function frameworkTools(view: View, { images = true }: FrameworkOptions = {}): Promise<FrameworkTool[]> {
  const toolbox = toolboxOf(view);
  return (await toolbox.definitions()).map((definition) => ({
    name: definition.name,
    description: descriptionOf(definition),
    schema: schemaFor("portable", definition.inputSchema),
    async run(args, signal) {
      const result = await toolbox.call(definition.name, args, { signal });
      // A framework carries an error as text alone.
      return { result, parts: partsOf(result, images && !result.isError ? GEMINI_IMAGE_TYPES : []) };
    },
  }));
}
