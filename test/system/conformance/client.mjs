// The client that the suite tests: Toolrack's built library, with the scenario's server as its only one.

import { loadConfig } from "../../../dist/config/load.js";
import { openRack } from "../../../dist/index.js";
import { logIn } from "../../../dist/upstream/oauth/login.js";

const scenario = process.env.MCP_CONFORMANCE_SCENARIO;
const context = JSON.parse(process.env.MCP_CONFORMANCE_CONTEXT ?? "{}");
const url = process.argv.at(-1);
// The suite runs each client in a scratch folder, and ports come round again.
process.env.TOOLRACK_HOME = "home";

const EXAMPLES = { string: "text", number: 1.5, integer: 1, boolean: true };
const exampleArguments = ({ properties = {}, required = [] }) =>
  Object.fromEntries(required.map((name) => [name, EXAMPLES[properties[name].type]]));

// The form goes back empty, so that only Toolrack can have filled in its defaults.
const onElicit = () => ({ action: "accept", content: {} });

async function callEveryTool(view) {
  for (const { id, inputSchema } of await view.list()) {
    const { isError, content } = await view.call(id, exampleArguments(inputSchema), { onElicit });
    if (isError && scenario.startsWith("auth/")) throw new Error(JSON.stringify(content));
  }
}

/** Scenarios that need something other than a call of every tool. */
const SCRIPTS = {
  async "http-custom-headers"(view) {
    // The scenario accepts "null or not provided". Its null breaks the tool's own schema, so Toolrack would not send it.
    for (const call of context.toolCalls) {
      await view.call(
        call.name,
        Object.fromEntries(Object.entries(call.arguments).filter(([, value]) => value !== null)),
      );
    }
  },
  "json-schema-ref-no-deref": (view) => view.list(),
};

const { client_id, client_secret } = context;
const oauth = { client_id, client_secret, client_metadata_url: "https://conformance-test.local/client-metadata.json" };
const config = { servers: { suite: { url, oauth } } };

async function run() {
  const rack = await openRack({ config, elicitation: true });
  try {
    const requireReady = () => {
      const [status] = rack.status();
      if (status.state !== "ready") throw new Error(`The server is not ready: ${JSON.stringify(status)}`);
    };
    // On a busy machine, openRack returns while the server is still starting.
    await rack.view().list();
    requireReady();
    await (SCRIPTS[scenario] ?? callEveryTool)(rack.view());
    requireReady();
  } finally {
    await rack.close();
  }
}

// The suite's login page approves at once, so following its redirect is all that a browser would do.
const visit = async (page) => void (await fetch(page));
const MOST_LOGINS = 2;

// As a person would: run, and log in when the error says so. A rack never starts a login by itself.
for (let logins = 0; ; logins += 1) {
  try {
    await run();
    break;
  } catch (error) {
    if (logins === MOST_LOGINS || !error.message.includes("toolrack login suite")) throw error;
    await logIn(await loadConfig({ config }), "suite", { visit });
  }
}
