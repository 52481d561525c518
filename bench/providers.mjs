// Counts the tools that each model provider would refuse, as their servers wrote them and as the adapters send them.
import { readFileSync } from "node:fs";
import { descriptionOf, schemaFor } from "../dist/adapters/schema/providers.js";
import { readDefinition } from "../dist/catalog/definition.js";
import { exposedName } from "../dist/catalog/exposed-name.js";
import { brokenRules, RULES } from "../test/support/provider-rules.mjs";

const [path] = process.argv.slice(2);
if (!path) {
  console.error("Usage: node bench/providers.mjs CATALOG.json (an object of server names and their lists of tools)");
  process.exit(2);
}
const tools = Object.entries(JSON.parse(readFileSync(path, "utf8"))).flatMap(([server, list]) =>
  list.map((tool) => ({ server, tool })),
);

const asWritten = ({ server, tool }) => ({ ...tool, name: `${server}__${tool.name}`, schema: tool.inputSchema });
const asSent =
  (form) =>
  ({ server, tool }) => {
    const definition = readDefinition(tool, (text) => text);
    return {
      name: exposedName(server, definition.name),
      description: descriptionOf(definition),
      schema: schemaFor(form, definition.inputSchema),
    };
  };

console.log(`${tools.length} tools`);
for (const form of [...Object.keys(RULES), "portable"]) {
  const providers = form === "portable" ? Object.keys(RULES) : [form];
  const faultsOf = (tool) => [...new Set(providers.flatMap((provider) => brokenRules(provider, tool)))];
  const [before, after] = [asWritten, asSent(form)].map((write) =>
    tools
      .map(write)
      .map(faultsOf)
      .filter((faults) => faults.length > 0),
  );
  console.log(`${form}: ${before.length} break a rule before, ${after.length} after`);
  for (const rule of new Set([...before, ...after].flat())) {
    const count = (refused) => refused.filter((faults) => faults.includes(rule)).length;
    console.log(`  ${rule}: ${count(before)} before, ${count(after)} after`);
  }
  if (after.length > 0) process.exitCode = 1;
}
