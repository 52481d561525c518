import { hash } from "node:crypto";
import { readdir, realpath, stat } from "node:fs/promises";
import { basename, dirname, join } from "node:path";
import { resolvePath } from "../config/home.ts";
import type { Environment } from "../config/model.ts";
import { reviewToolNames } from "./access.ts";
import * as kinds from "./fields.ts";
import type { Server } from "./plan.ts";
import { openOrExplain, type SourceFile } from "./source-file.ts";

const ENTRY = {
  name: kinds.matching(/^\w+$/, "must hold only ASCII letters, digits and underscores, and no hyphen"),
  image: kinds.matching(/^[^\0]+$/, "must be an image reference or a Dockerfile's path"),
  url: kinds.url,
  transport: kinds.oneOf(["http", "sse", "streamable-http"]).optional(),
  command: kinds.command,
  requires_source: kinds.flag,
  requires_build_artifacts: kinds.flag,
  read_only: kinds.flag,
  plan_tools: kinds.names,
  include_tools: kinds.names,
  exclude_tools: kinds.names,
  isolation: kinds.oneOf(["key", "shared"]).optional(),
  timeout_seconds: kinds.seconds,
};

export interface Registry {
  readonly folder: string;
  readonly exists: boolean;
  /** By `name`. A faulty entry has no server, and is listed so that it is not also called unknown. */
  readonly servers: ReadonlyMap<string, Server | undefined>;
  readonly faults: readonly string[];
  readonly warnings: readonly string[];
}

/** Checks every entry. The faults of one that is not `used` stop nothing, unless it may be a used one that is missing. */
export async function readRegistry(folder: string, used: ReadonlySet<string>, env: Environment): Promise<Registry> {
  const listed = await readdir(folder).catch(() => undefined);
  const servers = new Map<string, Server | undefined>();
  const origins = new Map<string, string>();
  const faults: string[] = [];
  const unusedFaults: string[] = [];
  const warnings: string[] = [];
  const blanks = new Map<string, string>();
  for (const fileName of (listed ?? []).filter((name) => /^[^.].*\.ya?ml$/i.test(name)).sort()) {
    const file = await openOrExplain(join(folder, fileName));
    const written = typeof file === "string" ? undefined : file.at(["name"]);
    const name = typeof written === "string" ? written : fileName.replace(/\.\w+$/, "");
    const found = used.has(name) ? faults : unusedFaults;
    if (typeof file === "string") {
      found.push(file);
      if (!servers.has(name)) servers.set(name, undefined);
    } else if (!file.at([])) blanks.set(name, file.path);
    else {
      if (origins.has(name)) file.fault(["name"], `${origins.get(name)} also defines ${name}; rename one`);
      origins.set(name, fileName);
      servers.set(name, await readServer(file, env));
      found.push(...file.faults);
      warnings.push(...file.warnings);
    }
  }
  for (const [name, path] of blanks) {
    if (!used.has(name) || servers.has(name)) continue;
    faults.push(`${path}  is empty or commented out; restore it, or take ${name} out of mcp_servers`);
    servers.set(name, undefined);
  }
  if ([...used].some((name) => !servers.has(name))) faults.push(...unusedFaults);
  else warnings.push(...unusedFaults.map((fault) => `${fault} (no agent uses this entry)`));
  return { folder, exists: listed !== undefined, servers, faults, warnings };
}

async function readServer(file: SourceFile, env: Environment): Promise<Server | undefined> {
  const { name, image, url, ...entry } = file.fields([], ENTRY);
  file.refuseBlank(["include_tools"]);
  for (const field of ["include_tools", "exclude_tools"] as const) {
    reviewToolNames(file, field, entry[field] ?? [], name ?? "server");
  }
  const origin =
    image && (isDockerfilePath(image) ? await built(file, image, name ?? "server", env) : pulled(file, image));
  if (!name || !origin || !url) return undefined;
  return {
    name,
    ...origin,
    url,
    transport: entry.transport === "sse" ? "sse" : "http",
    transportNamed: entry.transport !== undefined,
    command: entry.command,
    requiresSource: entry.requires_source ?? false,
    requiresBuildArtifacts: entry.requires_build_artifacts ?? false,
    readOnly: entry.read_only ?? false,
    planTools: entry.plan_tools ?? [],
    includeTools: entry.include_tools,
    excludeTools: entry.exclude_tools ?? [],
    isolation: entry.isolation,
    timeoutSeconds: entry.timeout_seconds,
  };
}

function isDockerfilePath(image: string): boolean {
  return /^(\.{0,2}|~)\/|^\.\.?$|\.dockerfile$/.test(image) || basename(image).startsWith("Dockerfile");
}

type Origin = Pick<Server, "image" | "build">;

function pulled(file: SourceFile, image: string): Origin {
  if (!kinds.IMAGE_REFERENCE.test(image)) file.fault(["image"], `${kinds.IMAGE_RULE}, or a path such as ./Dockerfile`);
  return { image };
}

async function built(file: SourceFile, written: string, name: string, env: Environment): Promise<Origin> {
  const path = resolvePath(written, dirname(file.path), env);
  const dockerfile = await realpath(path).catch(() => path);
  const found = await stat(dockerfile).catch(() => undefined);
  if (!found?.isFile()) {
    const problem = found
      ? `${path} is a directory; name the Dockerfile in it`
      : `the Dockerfile ${path} does not exist`;
    file.fault(["image"], problem);
  }
  if (/^_|___|_$/.test(name)) {
    file.fault(
      ["name"],
      "is part of an image's tag, so it cannot start or end with an underscore, or have three in a row",
    );
  }
  return {
    image: `oss-crs-mcp/${name.toLowerCase()}:${hash("sha256", dockerfile).slice(0, 12)}`,
    build: { dockerfile, context: dirname(dockerfile) },
  };
}
