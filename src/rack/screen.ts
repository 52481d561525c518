import type { Config } from "../config/model.ts";
import { ToolrackError } from "../errors/index.ts";
import type { JsonObject } from "../json/value.ts";
import type { Caller, Subject } from "../policy/decide.ts";
import { whyGuarded } from "./guarded-files.ts";
import { HIDDEN_CREDENTIAL, holdsHiddenCredential } from "./secrets.ts";

/** Refuses the arguments that no config can allow. */
export function screen(config: Config, caller: Caller, tool: Pick<Subject, "id" | "server">, args: JsonObject): void {
  if (holdsHiddenCredential(args)) {
    throw new ToolrackError(
      "invalid_arguments",
      `${tool.id}: the arguments hold "${HIDDEN_CREDENTIAL}", which stands for a credential and would take its place. Change only the text around it, or ask the operator. Nothing was called.`,
    );
  }
  const server = config.servers.get(tool.server);
  if (caller.grant.isOperator || server?.transport !== "stdio") return;
  const cause = whyGuarded(config, server, tool.id.slice(server.name.length + 1), args);
  if (cause) throw new ToolrackError("guarded_file", `${tool.id}: ${cause}. Ask the operator. Nothing was called.`);
}
