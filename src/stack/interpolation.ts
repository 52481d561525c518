/** OSS-CRS hands `additional_env` to Compose as it is, so its values have Compose's `${NAME:-default}` and `$$`. */
import type { AgentEntry } from "./configuration.ts";
import type { StackOptions } from "./settings.ts";
import type { SourceFile } from "./source-file.ts";

const REFERENCE = /\$(?:\$|([A-Za-z_]\w*)|\{([A-Za-z_]\w*)(?::?([-?+])((?:[^{}]|\{[^{}]*\})*))?\})/g;

/** The variables whose values Compose fills in. */
export function templatesIn(variables: Readonly<Record<string, string>>): Record<string, string> {
  return Object.fromEntries(Object.entries(variables).filter(([, value]) => value.search(REFERENCE) >= 0));
}

/** What a value is where none of the variables that it names is set. */
export function withDefaults(value: string): string {
  return value.replace(REFERENCE, (whole, _bare, _braced, operator, fallback) => {
    if (whole === "$$") return "$";
    return operator === "-" ? withDefaults(fallback) : "";
  });
}

/** Those within a default too. */
function namesIn(value: string): string[] {
  return [...value.matchAll(REFERENCE)].flatMap(([, bare, braced, , fallback = ""]) => [
    bare ?? braced ?? "",
    ...namesIn(fallback),
  ]);
}

export function reviewReferences(file: SourceFile, agent: AgentEntry, options: StackOptions): void {
  const { env = process.env, llmKeyEnv } = options;
  const forCluster = options.format === "kubernetes";
  for (const [variable, value] of Object.entries(agent.environment)) {
    const path = [agent.name, "additional_env", variable];
    if (value.replace(REFERENCE, "").includes("${")) {
      file.fault(path, "has a ${ that names no variable; write ${NAME} or ${NAME:-default}, and $$ for a $");
    }
    if (llmKeyEnv && !forCluster && namesIn(value).includes(llmKeyEnv)) {
      file.fault(
        path,
        "would give the agent the upstream's key (--llm-key-env), which no budget or list of models limits. Remove it: the agent's own key is in the file at OSS_CRS_LLM_API_KEY_FILE",
      );
    }
    for (const [whole, bare, braced, operator] of value.matchAll(REFERENCE)) {
      if (whole === "$$") continue;
      const isSet = env[bare ?? braced ?? ""] !== undefined;
      // What follows a bare $ may be the rest of a password.
      const named = braced ?? "the variable after its $";
      if (forCluster && (isSet || operator !== "-")) {
        file.warn(path, `does not get ${named}, since a manifest takes nothing from this shell; write the value`);
      } else if (!isSet && operator === "?") file.fault(path, `needs ${named}, which is not set; export it`);
      else if (!isSet && !operator) file.warn(path, `lacks ${named}, which is not set; export it, or write $$ for a $`);
    }
  }
}
