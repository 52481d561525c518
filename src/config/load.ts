import { dirname, resolve } from "node:path";
import { buildAgent } from "./agents.ts";
import { DEFAULT_APPROVAL_EXPIRY_SECONDS, DEFAULT_APPROVAL_WAIT_SECONDS } from "./defaults.ts";
import { Diagnostics } from "./diagnostics.ts";
import type { Document } from "./document.ts";
import { findConfigFile } from "./find.ts";
import { buildGatewaySettings } from "./gateway.ts";
import { resolvePath } from "./home.ts";
import type { Config, Environment, ServerConfig } from "./model.ts";
import { readConfigFile, readDocument } from "./read.ts";
import { buildRules } from "./rules.ts";
import { buildServer } from "./servers.ts";
import { stampOf } from "./stamp.ts";
import { parseText } from "./syntax/index.ts";
import { resolvingVariables } from "./variables.ts";

interface LoadOptions {
  /** A path, or the config itself. Without it, the usual places are searched. */
  readonly config?: string | object | undefined;
  readonly env?: Environment | undefined;
  readonly cwd?: string | undefined;
}

export async function loadConfig(options: LoadOptions = {}): Promise<Config> {
  const { config, env = process.env, cwd = process.cwd() } = options;
  if (config !== undefined && typeof config !== "string") {
    return build({ data: config, locate: () => undefined }, undefined, resolve(cwd), env);
  }
  const path = findConfigFile({ named: config, env, cwd });
  if (path === undefined) return loadConfig({ config: {}, env, cwd });
  const stamp = stampOf(path);
  return { ...(await readConfigText(await readConfigFile(path), path, env)), stamp };
}

/** Reads text as if it were the file at `path`, which need not exist. */
export async function readConfigText(text: string, path: string, env: Environment = process.env): Promise<Config> {
  const file = resolve(path);
  return { ...(await build(await parseText(text, file), file, dirname(file), env)), text };
}

async function build(document: Document, file: string | undefined, folder: string, env: Environment): Promise<Config> {
  const diagnostics = new Diagnostics();
  const context = { file, folder, env, diagnostics, variables: resolvingVariables(env, diagnostics) };
  const { input, lines, placeOf } = await readDocument(document, context);
  const servers = new Map<string, ServerConfig>();
  for (const [name, entry] of Object.entries(input.servers ?? {})) {
    servers.set(name, await buildServer(name, entry, context));
  }
  const middleware = (input.middleware ?? []).map((path) => resolvePath(path, folder, env));
  const middlewareStamps = middleware.map((path) => [path, stampOf(path)] as const);
  return {
    middleware,
    ...(file && { path: file }),
    servers,
    remoteServers: [...servers.values()].filter((server) => server.transport !== "stdio"),
    agents: new Map(Object.entries(input.agents ?? {}).map(([name, agent]) => [name, buildAgent(name, agent)])),
    rules: await buildRules(input),
    approvals: {
      waitSeconds: input.approvals?.wait_seconds ?? DEFAULT_APPROVAL_WAIT_SECONDS,
      expirySeconds: input.approvals?.expiry_seconds ?? DEFAULT_APPROVAL_EXPIRY_SECONDS,
    },
    placeOf,
    maxOutputChars: input.max_output_chars ?? 0,
    ...(await buildGatewaySettings(input, context)),
    unresolved: lines(diagnostics.gaps.filter(({ path }) => path[0] !== "servers")),
    warnings: lines(diagnostics.warnings),
    secrets: [...diagnostics.secrets],
    secretVariables: [...diagnostics.secretVariables],
    secretFiles: [...diagnostics.secretFiles],
    sideFiles: [...diagnostics.sideFiles],
    fileStamps: new Map([...diagnostics.secretFiles.stamps, ...diagnostics.sideFiles.stamps, ...middlewareStamps]),
  };
}
