import type { ToolResult } from "../call/call.ts";
import { errorResult } from "../call/fixed-tools.ts";
import { messageOf, ToolrackError } from "../errors/index.ts";
import { parseJson } from "../json/exact.ts";
import type { Toolbox } from "../rack/toolbox.ts";
import type { CallOptions } from "../rack/types.ts";

/** Arguments as a model wrote them. Models write nothing at all for a tool that takes none. */
function parseArguments(text: string): unknown {
  if (text.trim() === "") return {};
  try {
    return parseJson(text);
  } catch (error) {
    throw new ToolrackError(
      "invalid_arguments",
      `The arguments are not valid JSON: ${messageOf(error)}. Nothing was called. Send one JSON object.`,
    );
  }
}

/** `toolbox.call` for arguments that are JSON text or already parsed. Malformed text is a result with `isError`. */
export async function callFromModel(
  toolbox: Toolbox,
  name: string,
  given: unknown,
  options?: CallOptions,
): Promise<ToolResult> {
  let args: unknown;
  try {
    args = typeof given === "string" ? parseArguments(given) : given;
  } catch (error) {
    return errorResult(error);
  }
  return toolbox.call(name, args, options);
}
