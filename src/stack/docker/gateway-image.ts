import { existsSync, readFileSync, realpathSync } from "node:fs";
import { cp, mkdtemp, rm, writeFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { basename, join, posix } from "node:path";
import { fileURLToPath } from "node:url";
import { PACKAGE_ROOT } from "../../config/package.ts";
import { ToolrackError } from "../../errors/index.ts";
import { attempt } from "./client.ts";

const DEFAULT_BASE_IMAGE = "node:22-slim";
/** Where the package is in the image. */
export const INSTALLED_AT = "/opt/toolrack";

const ROOT = fileURLToPath(PACKAGE_ROOT);
/** Types and source maps are half of the dependencies' files, and a build's time goes by the file. */
const NEVER_LOADED = /^node_modules$|\.d\.[cm]?ts$|\.[cm]?[jt]s\.map$/;
/** The compiler's and Node's caches hold this machine's paths, and change as it is used. */
const CACHES = /^(\.tsbuildinfo|compiled)$/;

/** Builds from the files of this very installation, so the gateway is the version that rendered its config. */
export async function buildGatewayImage(
  tag: string,
  baseImage = DEFAULT_BASE_IMAGE,
  buildFlags: readonly string[] = [],
): Promise<boolean> {
  const context = await mkdtemp(join(tmpdir(), "toolrack-image-"));
  try {
    const copy = (place: string, source: string, leftOut: RegExp): Promise<void> => {
      const filter = (path: string): boolean => !leftOut.test(basename(path));
      return cp(source, join(context, place), { recursive: true, dereference: true, filter });
    };
    for (const name of ["package.json", "dist", "schema"]) await copy(name, join(ROOT, name), CACHES);
    for (const [place, source] of productionTree(ROOT)) await copy(place, source, NEVER_LOADED);
    await writeFile(join(context, "Dockerfile"), DOCKERFILE);
    const flags = ["--force-rm", "--build-arg", `BASE_IMAGE=${baseImage}`, ...buildFlags, "-t", tag];
    return (await attempt(["docker", "build", ...flags, context], "progress")).ok;
  } finally {
    await rm(context, { recursive: true, force: true });
  }
}

/** SQLite is the one native dependency. Its package has the binaries of every platform, so no registry is asked. */
const DOCKERFILE = `ARG BASE_IMAGE=${DEFAULT_BASE_IMAGE}
FROM \${BASE_IMAGE}
# Looking up a dead sidecar's name can take seconds. With Node's few threads, live ones would wait behind it.
ENV UV_THREADPOOL_SIZE=64
USER 0
COPY node_modules ${INSTALLED_AT}/node_modules
RUN node -e "require('${INSTALLED_AT}/node_modules/@photostructure/sqlite')"
COPY package.json ${INSTALLED_AT}/
COPY schema ${INSTALLED_AT}/schema
COPY dist ${INSTALLED_AT}/dist
RUN find ${INSTALLED_AT} ! -perm -o+r -exec chmod a+rX {} + && chmod 755 ${INSTALLED_AT}/dist/cli/main.js \\
  && ln -sf ${INSTALLED_AT}/dist/cli/main.js /usr/local/bin/toolrack && toolrack --version
ENTRYPOINT ["toolrack"]
CMD ["--help"]
`;

interface Manifest {
  readonly dependencies?: Record<string, string>;
  readonly optionalDependencies?: Record<string, string>;
  readonly peerDependencies?: Record<string, string>;
  readonly peerDependenciesMeta?: Record<string, { optional?: boolean }>;
}

/**
 * A node_modules tree of only what the package in `root` needs to run, however it was installed: each place in that
 * tree, with the folder that belongs there. Every package finds the same dependencies as it does now.
 */
export function productionTree(root: string): Map<string, string> {
  const tree = new Map([["", realpathSync(root)]]);
  // The loop also visits what it adds, so a package's dependencies are all placed before theirs are.
  for (const [place, folder] of tree) {
    for (const [name, source] of dependenciesOf(folder)) {
      const visible = placesSeenFrom(place, name).find((candidate) => tree.has(candidate));
      if (visible === undefined) tree.set(posix.join("node_modules", name), source);
      else if (tree.get(visible) !== source) tree.set(posix.join(place, "node_modules", name), source);
    }
  }
  tree.delete("");
  return tree;
}

function placesSeenFrom(place: string, name: string): string[] {
  const own = posix.join(place, "node_modules", name);
  if (place === "") return [own];
  return [own, ...placesSeenFrom(place.slice(0, Math.max(0, place.lastIndexOf("/node_modules/"))), name)];
}

function dependenciesOf(folder: string): [name: string, folder: string][] {
  const file = join(folder, "package.json");
  const manifest: Manifest = JSON.parse(readFileSync(file, "utf8"));
  const { dependencies = {}, optionalDependencies = {}, peerDependencies = {}, peerDependenciesMeta } = manifest;
  const peers = Object.keys(peerDependencies).filter((name) => !peerDependenciesMeta?.[name]?.optional);
  const names = new Set([...Object.keys({ ...dependencies, ...optionalDependencies }), ...peers]);
  // `resolve` itself would not do: a package's exports may hide its package.json.
  const searched = createRequire(file).resolve.paths("any-package") ?? [];
  return [...names].flatMap((name): [string, string][] => {
    const found = searched.map((path) => join(path, name)).find((path) => existsSync(join(path, "package.json")));
    if (found) return [[name, realpathSync(found)]];
    if (name in optionalDependencies || !(name in dependencies)) return [];
    throw new ToolrackError(
      "docker_failed",
      `${folder} needs ${name}, which is not installed. Install Toolrack again.`,
    );
  });
}
