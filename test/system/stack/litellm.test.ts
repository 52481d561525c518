/** What `stack render --format litellm` writes, unchanged, in a real LiteLLM before a model that records its requests. */

import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, it, onTestFinished } from "vitest";
import { noteFor } from "../../../src/llm/prompts.ts";
import { runCli } from "../../support/cli.ts";
import { sessionServer } from "../../support/http-servers.ts";
import { scriptedModel } from "../../support/models.ts";
import { scratch } from "../../support/scratch.ts";
import { program } from "../installed.ts";

/** As code, this would end any Python string that it was put in. */
const CLI = `tools """ ''' \\N{x} {0} é\nraise SystemExit #`;
const NOTE = noteFor(CLI);

/**
 * Without a database LiteLLM makes no keys, so this gives the key `sk-AGENT` what its rendered body asks for. It
 * names servers by their ids, as the manual tells users of this version to.
 */
const KEYS = `
import json
from litellm.proxy._types import LiteLLM_ObjectPermissionTable, UserAPIKeyAuth

async def authenticate(request, api_key):
    from litellm.proxy._experimental.mcp_server.mcp_server_manager import global_mcp_server_manager as servers
    body = json.load(open("litellm-keys.json"))[api_key.removeprefix("Bearer ").removeprefix("sk-")]
    ids = [servers.get_mcp_server_by_name(name).server_id for name in body["object_permission"]["mcp_servers"]]
    granted = LiteLLM_ObjectPermissionTable(object_permission_id=body["key_alias"], mcp_servers=ids)
    return UserAPIKeyAuth(api_key=api_key, key_alias=body["key_alias"], object_permission=granted)
`;

/** LiteLLM imports this package for its sign-in pages, and conda-forge does not have it. */
const NO_SIGN_IN = {
  "python/fastapi_sso/sso/base.py": "from pydantic import BaseModel as OpenID, BaseModel as DiscoveryDocument\n",
  "python/fastapi_sso/sso/microsoft.py": "class MicrosoftSSO: pass\n",
};

async function startLitellm(cwd: string) {
  const litellm = spawn(
    program("bwrap"),
    [
      ...["--dev-bind", "/", "/", "--ro-bind", join(cwd, "hosts"), "/etc/hosts", "--unshare-pid", "--die-with-parent"],
      ...[program("litellm"), ..."--config config.yaml --host 127.0.0.1 --port 4071 --telemetry False".split(" ")],
    ],
    { cwd: join(cwd, "out"), env: { LITELLM_LOCAL_MODEL_COST_MAP: "True", PYTHONPATH: join(cwd, "python") } },
  );
  const closed = once(litellm, "close");
  onTestFinished(async () => void (litellm.kill("SIGKILL") && (await closed)));
  let output = "";
  await new Promise((resolve, reject) => {
    const read = (text: string) => {
      output += text;
      if (output.includes("Uvicorn running")) resolve(undefined);
    };
    for (const stream of [litellm.stdout, litellm.stderr]) stream.on("data", read);
    closed.then(() => reject(new Error(`LiteLLM ended:\n${output}`)), reject);
  });
  return async (agent: string, path: string, body?: object) => {
    const response = await fetch(`http://127.0.0.1:4071${path}`, {
      method: body ? "POST" : "GET",
      headers: { authorization: `Bearer sk-${agent}`, "content-type": "application/json" },
      body: JSON.stringify(body),
    });
    return { status: response.status, json: await response.json() };
  };
}

const text = (words: string) => ({ type: "text", text: words });
const USER = { role: "user", content: "Hello" };
const system = (content: unknown, role = "system") => ({ role, content });
const CACHED = { ...text("Be brief."), cache_control: { type: "ephemeral" } };
const TAUGHT = "Use libCRS mcp for tools.";

/** For each route: what an agent with tools sends, and what the model then gets. */
const ROUTES = {
  chat: {
    path: "/v1/chat/completions",
    provider: "openai",
    field: "messages",
    rest: {},
    rows: [
      [[USER], [system(NOTE), USER]],
      [
        [system("Be brief."), USER],
        [system(`Be brief.\n\n${NOTE}`), USER],
      ],
      [
        [system([text("Be brief.")]), USER],
        [system([text("Be brief."), text(NOTE)]), USER],
      ],
      [
        [system(TAUGHT), USER],
        [system(TAUGHT), USER],
      ],
    ],
  },
  responses: {
    path: "/v1/responses",
    provider: "openai",
    field: "instructions",
    rest: { input: "Hello" },
    rows: [
      [undefined, NOTE],
      ["Be brief.", `Be brief.\n\n${NOTE}`],
      [TAUGHT, TAUGHT],
    ],
  },
  anthropic: {
    path: "/v1/messages",
    provider: "anthropic",
    field: "system",
    rest: { messages: [USER], max_tokens: 9 },
    rows: [
      [undefined, NOTE],
      ["Be brief.", `Be brief.\n\n${NOTE}`],
      [[CACHED], [CACHED, text(NOTE)]],
      [[text(TAUGHT)], [text(TAUGHT)]],
    ],
  },
};

it("gives the note to the agents that have tools, and each of them its own tools", { timeout: 240_000 }, async () => {
  const [grep, patch] = [await sessionServer(), await sessionServer()];
  const routes = await Promise.all(
    Object.entries(ROUTES).map(async ([api, route]) => ({
      api,
      ...route,
      model: await scriptedModel(api, Array(20).fill("Done.")),
    })),
  );
  const limits = { cpuset: "0", memory: "1G" };
  const cwd = scratch({
    ...NO_SIGN_IN,
    hosts: "127.0.0.1 localhost finder_grep fixer_patch\n",
    "compose.yaml": {
      oss_crs_infra: limits,
      llm_config: { litellm: { mode: "internal" } },
      finder: { ...limits, mcp_servers: ["grep"], tools: ["grep:echo"] },
      fixer: { ...limits, mcp_servers: ["patch"], deny: ["patch:hold"] },
      planner: { ...limits, mcp_servers: ["patch"], mode: "plan" },
    },
    "registry/mcp/grep.yaml": { name: "grep", image: "grep", url: `http://grep:${grep.port}/mcp`, transport: "http" },
    "registry/mcp/patch.yaml": {
      name: "patch",
      image: "patch",
      url: `http://patch:${patch.port}/mcp`,
      transport: "http",
    },
    "out/keys.py": KEYS,
    "out/config.yaml": {
      include: ["litellm.yaml"],
      model_list: routes.map(({ api, provider, model }) => ({
        model_name: api,
        litellm_params: {
          model: `${provider}/scripted`,
          api_base: provider === "openai" ? model.url : model.origin,
          api_key: "unused",
        },
      })),
      litellm_settings: { model_alias_map: { nickname: "chat" } },
      general_settings: { custom_auth: "keys.authenticate" },
    },
  });
  const flags = ["--format=litellm", "--out=out", `--llm-cli=${CLI}`];
  expect(await runCli(["stack", "render", ...flags], { cwd })).toMatchObject({ code: 0 });
  expect(readFileSync(join(cwd, "out/toolrack_note.py"), "utf8")).not.toMatch(/SystemExit|finder/);
  const ask = await startLitellm(cwd);

  for (const { api, path, field, rest, rows, model } of routes) {
    const received = async (agent: string, sent: unknown) => {
      expect(await ask(agent, path, { model: api, ...rest, [field]: sent })).toMatchObject({ status: 200 });
      return model.bodies.at(-1)[field];
    };
    for (const [sent, expected] of rows) expect(await received("finder", sent), api).toEqual(expected);
    const [sent, expected] = rows[1];
    expect(await received("fixer", sent), api).toEqual(expected);
    expect(await received("planner", sent), api).toEqual(sent);
  }
  // The user's own `litellm_settings` outlast the include.
  expect(await ask("finder", ROUTES.chat.path, { model: "nickname", messages: [USER] })).toMatchObject({ status: 200 });

  const toolsOf = async (agent: string) =>
    (await ask(agent, "/mcp-rest/tools/list")).json.tools.map(
      ({ name, mcp_info }) => `${mcp_info.server_name}:${name}`,
    );
  expect(await toolsOf("finder")).toEqual(["finder_grep:echo"]);
  // As the manual says, this version lists a denied tool, and refuses it only when it is called.
  expect(await toolsOf("fixer")).toEqual(["fixer_patch:echo", "fixer_patch:hold"]);
  expect(await toolsOf("planner")).toEqual([]);

  const call = async (agent: string, owner: string, tool: string) => {
    const [{ server_id, server_name }] = (await ask(owner, "/v1/mcp/server")).json;
    // This version takes a bare name for that of the server which listed it last.
    const name = `${server_name}-${tool}`;
    return ask(agent, "/mcp-rest/tools/call", { server_id, name, arguments: { text: "found" } });
  };
  for (const [agent, other] of [
    ["finder", "fixer"],
    ["fixer", "finder"],
  ]) {
    expect(await call(agent, agent, "echo")).toMatchObject({ status: 200, json: { content: [text("found")] } });
    expect(await call(agent, agent, "hold")).toMatchObject({ status: 403 });
    expect(await call(agent, other, "echo")).toMatchObject({ status: 403 });
  }
  expect([grep.runs.length, patch.runs.length]).toEqual([1, 1]);
});
