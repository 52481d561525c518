import type { Diagnostics } from "./diagnostics.ts";
import { type Fields, isFields, type Path } from "./document.ts";
import { resolvePath } from "./home.ts";
import {
  DEFAULT_IDLE_TIMEOUT_SECONDS,
  DEFAULT_MAX_INSTANCES,
  DEFAULT_STARTUP_TIMEOUT_SECONDS,
  DEFAULT_TIMEOUT_SECONDS,
  type Environment,
  type OAuthSettings,
  type Override,
  type ServerConfig,
} from "./model.ts";
import type { ServerInput } from "./schema/server.ts";
import { HEADER_VALUE, HEADER_VALUE_RULE, isReference, type SecretReference } from "./schema/values.ts";
import { credentialsIn, inValue, isPlainlyNoSecret } from "./secrets.ts";

export interface Surroundings {
  /** What relative paths start from. */
  readonly folder: string;
  readonly env: Environment;
  readonly diagnostics: Diagnostics;
}

/** Fills in a valid entry's defaults and resolves its references. */
export async function buildServer(name: string, input: ServerInput, around: Surroundings): Promise<ServerConfig> {
  const path = ["servers", name];
  const server: ServerConfig = {
    name,
    enabled: input.enabled ?? true,
    timeoutSeconds: input.timeout_seconds ?? DEFAULT_TIMEOUT_SECONDS,
    startupTimeoutSeconds: input.startup_timeout_seconds ?? DEFAULT_STARTUP_TIMEOUT_SECONDS,
    readOnly: input.read_only ?? false,
    planTools: [...(input.plan_tools ?? [])],
    ...(input.include_tools && { includeTools: [...input.include_tools] }),
    excludeTools: [...(input.exclude_tools ?? [])],
    ...(input.overrides && { overrides: await buildOverrides(input.overrides, [...path, "overrides"], around) }),
    planSandbox: input.plan_sandbox ?? false,
    allowAllKeys: input.allow_all_keys ?? false,
    isolation: input.isolation ?? "key",
    maxInstances: input.max_instances ?? DEFAULT_MAX_INSTANCES[input.url === undefined ? "local" : "remote"],
    startsUnasked: input.isolation !== "key" && input.start !== "lazy",
    keepsFirstInstance: input.isolation === undefined && input.idle_timeout_seconds === undefined,
    start: input.start ?? "eager",
    idleTimeoutSeconds: input.idle_timeout_seconds ?? DEFAULT_IDLE_TIMEOUT_SECONDS,
    ...(await (input.url === undefined ? local(input, path, around) : remote(input, path, around))),
    unresolved: around.diagnostics.unresolvedOf(name),
  };
  for (const secret of credentialsIn(withoutPlainValues(server, input))) around.diagnostics.secret(secret);
  return server;
}

/** A reference that says `secret: false` is none, whatever its name suggests. */
function withoutPlainValues(server: ServerConfig, input: ServerInput): ServerConfig {
  const written = { ...input.env, ...input.requestInit?.headers, ...input.headers };
  const isPlain = (value: unknown): boolean => isFields(value) && value.secret === false;
  const rest = (values: Readonly<Record<string, string>>): Record<string, string> =>
    Object.fromEntries(Object.entries(values).filter(([name]) => !isPlain(written[name])));
  return server.transport === "stdio"
    ? { ...server, env: rest(server.env) }
    : { ...server, headers: rest(server.headers) };
}

async function local(input: ServerInput, path: Path, around: Surroundings) {
  return {
    transport: "stdio",
    command: input.command ?? "",
    args: (input.args ?? []).map(String),
    env: await resolveValues(input.env, [...path, "env"], around),
    ...(input.cwd && { cwd: resolvePath(input.cwd, around.folder, around.env) }),
    ...(input.sandbox && {
      sandbox: {
        write: (input.sandbox.write ?? []).map((place) => resolvePath(place, around.folder, around.env)),
        ...(input.sandbox.read && {
          read: input.sandbox.read.map((place) => resolvePath(place, around.folder, around.env)),
        }),
        network: input.sandbox.network ?? false,
      },
    }),
  } as const;
}

async function remote(input: ServerInput, path: Path, around: Surroundings) {
  return {
    transport: input.type === "sse" ? "sse" : "http",
    transportNamed: input.type !== undefined,
    url: input.url?.trim() ?? "",
    headers: {
      ...(await resolveValues(input.requestInit?.headers, [...path, "requestInit", "headers"], around)),
      ...(await resolveValues(input.headers, [...path, "headers"], around)),
    },
    ...(input.oauth !== undefined && { oauth: input.oauth && (await oauth(input.oauth, [...path, "oauth"], around)) }),
  } as const;
}

type OAuthInput = Exclude<ServerInput["oauth"], false | undefined>;

async function oauth(input: OAuthInput, path: Path, around: Surroundings): Promise<OAuthSettings> {
  const { client_id = null, client_secret = null, authorization_params: params } = input;
  const client = await resolveValues({ client_id, client_secret }, path, around);
  if (client.client_secret) around.diagnostics.secret(client.client_secret);
  return {
    grant: input.grant ?? "authorization_code",
    clientId: client.client_id || undefined,
    clientSecret: client.client_secret || undefined,
    clientMetadataUrl: input.client_metadata_url,
    issuer: input.issuer?.trim(),
    scope: [input.scopes ?? []].flat().join(" ") || undefined,
    callbackPort: input.callback_port,
    redirectUri: input.redirect_uri,
    authorizationParams:
      params && Object.fromEntries(Object.entries(params).map(([name, value]) => [name, String(value)])),
    resource: input.resource,
    assumePkce: input.assume_pkce,
  };
}

async function buildOverrides(written: NonNullable<ServerInput["overrides"]>, path: Path, around: Surroundings) {
  const resolve = async (value: unknown, at: Path): Promise<unknown> => {
    const name = String(at.findLast((step) => typeof step === "string"));
    if (isReference(value)) {
      const result = await follow(name, value, around);
      if ("text" in result) return result.text;
      return void around.diagnostics.unresolved(at, result.problem);
    }
    if (typeof value === "string") for (const secret of inValue(name, value)) around.diagnostics.secret(secret);
    if (typeof value !== "object" || value === null) return value;
    const members: Fields = {};
    for (const [key, member] of Object.entries(value)) {
      members[key] = await resolve(member, [...at, Array.isArray(value) ? Number(key) : key]);
    }
    return Array.isArray(value) ? Object.values(members) : members;
  };
  const overrides = new Map<string, Override>();
  for (const [tool, { name = tool, description, args }] of Object.entries(written)) {
    const fixed: Fields = {};
    // One by one, since an argument may be named `env` or `file`.
    for (const [key, value] of Object.entries(args ?? {}))
      fixed[key] = await resolve(value, [...path, tool, "args", key]);
    overrides.set(tool, { name, description, args: Object.keys(fixed).length > 0 ? fixed : undefined });
  }
  return overrides;
}

export async function resolveValues(values: ServerInput["env"], path: Path, around: Surroundings) {
  const resolved: Record<string, string> = {};
  for (const [name, value] of Object.entries(values ?? {})) {
    if (value === null) continue;
    const result = typeof value === "object" ? await follow(name, value, around) : { text: String(value) };
    const problem = "problem" in result ? result.problem : unfit(result.text, path);
    if (problem) around.diagnostics.unresolved([...path, name], problem);
    else if ("text" in result) resolved[name] = result.text;
  }
  return resolved;
}

function unfit(value: string, path: Path): string | undefined {
  if (path.at(-1) === "headers") return HEADER_VALUE.test(value) ? undefined : HEADER_VALUE_RULE;
  return value.includes("\0") ? "the secret holds a NUL character" : undefined;
}

async function follow(name: string, reference: SecretReference, { folder, env, diagnostics }: Surroundings) {
  const found = (secret: string) => ({ text: (reference.prefix ?? "") + secret });
  const isSecret = (value: string, ...names: string[]): boolean =>
    reference.secret ?? !isPlainlyNoSecret(value, name, ...names);
  if ("env" in reference) {
    const secret = variable(env, reference.env);
    if (isSecret(secret ?? "", reference.env)) diagnostics.secret(secret ?? "", reference.env);
    return secret
      ? found(secret)
      : { problem: `the variable ${reference.env} is ${secret === "" ? "empty" : "not set"}` };
  }
  const file = resolvePath(reference.file, folder, env);
  const read = await diagnostics.secretFiles.read(file);
  if ("problem" in read) return { problem: `the secret file ${file} ${read.problem}` };
  const secret = read.text.replace(/(?<![\r\n])[\r\n]+$/, "");
  if (isSecret(secret)) diagnostics.secret(secret);
  return secret ? found(secret) : { problem: `the secret file ${file} is empty` };
}

/** A name such as `constructor` must not find what the object inherits. */
export function variable(env: Environment, name: string): string | undefined {
  const value = env[name];
  return typeof value === "string" ? value : undefined;
}
