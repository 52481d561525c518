// Ordinary work at its usual size and at ten times that. Each piece of work is done several times, by number.
import { CALL, callBody } from "./caller.mjs";
import { localServer, manyTools, remoteServers, wideSchema } from "./shapes.mjs";

export const REPEATS = 3;

/** Lazy servers, so that each is first listed while the clock runs. */
async function unlisted(toolsOf) {
  const lists = Array.from({ length: REPEATS }, (_, number) => toolsOf(number));
  const { url, close } = await remoteServers((path) => lists[path.slice(1)]);
  const servers = lists.map((_, number) => [`s${number}`, { url: `${url}/${number}`, start: "lazy" }]);
  return { servers: Object.fromEntries(servers), close };
}

function listOf(item) {
  return (size, folder) => {
    const body = callBody("paths:run", JSON.stringify({ paths: Array.from({ length: size }, (_, at) => item(at)) }));
    return { servers: { paths: localServer(folder, "paths") }, request: () => [CALL, body] };
  };
}

/** `prepare` gives the `servers`, the `request` for a number, and the fewest bytes that a whole answer has. */
export const SIZES = {
  schema: {
    usual: 2000,
    unit: "properties",
    prepare: async (size) => ({
      ...(await unlisted((number) => `[{"name":"run","inputSchema":${wideSchema(size)(number)}}]`)),
      request: (number) => [CALL, callBody(`s${number}:run`, '{"p1":"x"}')],
    }),
  },
  argument: { usual: 40_000, unit: "strings", prepare: listOf((index) => `record number ${index}`) },
  paths: { usual: 1000, unit: "paths", prepare: listOf((index) => `/srv/app/${index}.md`) },
  list: {
    usual: 1000,
    unit: "tools",
    prepare: async (size) => ({
      ...(await unlisted((number) => manyTools(size, number))),
      request: (number) => [`/mcp-rest/tools/list?server_id=s${number}`],
      fewestBytes: manyTools(size, 0).length,
    }),
  },
  result: {
    usual: 2_000_000,
    unit: "characters",
    prepare: (size, folder) => ({
      servers: { text: localServer(folder, "text", size) },
      request: () => [CALL, callBody("text:run")],
      fewestBytes: size,
    }),
  },
};
