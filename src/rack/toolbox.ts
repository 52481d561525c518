import type { ToolResult } from "../call/call.ts";
import { errorResult, fixedTools, shownUpFront } from "../call/fixed-tools.ts";
import type { ToolDefinition } from "../catalog/definition.ts";
import { exposedName } from "../catalog/exposed-name.ts";
import type { JsonObject } from "../json/value.ts";
import type { CallOptions, View } from "./types.ts";

/** A view as a model meets it: names that providers accept, the fixed tools, and no failure that ends a loop. */
export interface Toolbox {
  /** The tools to show now. Each is a copy. */
  definitions(): Promise<ToolDefinition[]>;
  /** A refusal or failure is a result with `isError`. It rejects only when `signal` has fired. */
  call(name: string, args: unknown, options?: CallOptions): Promise<ToolResult>;
}

export function toolboxOf(view: View): Toolbox {
  return {
    async definitions() {
      const [tools, exposure] = await Promise.all([view.list(), view.exposure()]);
      const shown = shownUpFront(tools, exposure).map(({ id, server, ...tool }) => ({
        ...tool,
        name: exposedName(server, tool.name),
      }));
      return [...shown, ...fixedTools(exposure).map(({ definition }) => structuredClone(definition))];
    },
    async call(name, args, options) {
      try {
        return await view.call({ exposed: name }, (args ?? {}) as JsonObject, options);
      } catch (error) {
        if (options?.signal?.aborted) throw error;
        return errorResult(error);
      }
    },
  };
}
