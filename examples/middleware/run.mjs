// Adds three steps of its own to calls to the filesystem server, and shows that the policy still decides.
import { fileURLToPath } from "node:url";
import { openRack, stringifyJson, ToolrackError } from "toolrack";

/** Changes the arguments: a note may be named without its extension. */
function addExtension(call, next) {
  const { path } = call.args;
  if (call.tool !== "fs:read_text_file" || typeof path !== "string" || path.includes(".")) return next();
  return next({ args: { ...call.args, path: `${path}.txt` } });
}

/** Changes the result: each line gets its number. */
async function numberLines(call, next) {
  const result = await next();
  if (call.tool !== "fs:read_text_file" || result.isError) return result;
  const lines = result.content[0].text.trimEnd().split("\n");
  const text = lines.map((line, index) => `${index + 1}. ${line}`).join("\n");
  return { content: [{ type: "text", text }], structuredContent: { content: text } };
}

const reads = new Map();

/** Answers by itself. Conditional rules do not see such an answer, so it repeats only what this caller has had. */
async function rememberReads(call, next) {
  if (call.tool !== "fs:read_text_file") return next();
  const key = stringifyJson([call.principal, call.mode, call.args]);
  if (reads.has(key)) {
    console.log("  cache   answers without the server");
    return reads.get(key);
  }
  const result = await next();
  if (!result.isError) reads.set(key, result);
  return result;
}

const STEPS = [
  ["Middleware changes the arguments and the result", "fs:read_text_file", { path: "todo" }],
  ["Middleware answers the same read by itself", "fs:read_text_file", { path: "todo.txt" }],
  ["A rule judges the arguments that middleware has changed", "fs:read_text_file", { path: "diary" }],
  ["A tool that is not granted never reaches middleware", "fs:write_file", { path: "todo.txt", content: "" }],
];

const rack = await openRack({ config: fileURLToPath(new URL("toolrack.yaml", import.meta.url)) });
try {
  for (const middleware of [addExtension, numberLines, rememberReads]) rack.use(middleware);
  rack.on("call", ({ tool, decision, outcome }) => console.log(`  record  ${tool} ${decision} ${outcome}`));

  const reader = rack.view({ agent: "reader" });
  for (const [title, tool, args] of STEPS) {
    console.log(`\n# ${title}\n${tool} ${stringifyJson(args)}`);
    try {
      console.log((await reader.call(tool, args)).content[0].text);
    } catch (error) {
      if (!(error instanceof ToolrackError) || error.code === "server_unavailable") throw error;
      console.log(error.message);
    }
  }
} finally {
  await rack.close();
}
