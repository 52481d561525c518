import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { describe, expect, it } from "vitest";
import { ADMIN_KEY, testGateway } from "../support/gateway.ts";
import { testRack } from "../support/rack.ts";
import { scratch } from "../support/scratch.ts";
import { puppet, referenceServer } from "../support/servers.ts";

const MARKER = "[redacted by Toolrack]";

/** What the server `p` shows a caller when it returns this text. */
async function shownBy(servers: object, env: Record<string, string> = {}) {
  const { call } = await testGateway({ servers }, env);
  return async (text: string): Promise<string> =>
    (await call(ADMIN_KEY, "p:reply", { result: { content: [{ type: "text", text }] } })).json.content[0].text;
}

describe("an agent beside the config", () => {
  async function project() {
    const root = scratch({ ".env": "tok-of-the-file" });
    const servers = { fs: { ...referenceServer("filesystem", root), env: { API_TOKEN: { file: ".env" } } } };
    writeFileSync(join(root, "toolrack.json"), JSON.stringify({ servers, agents: { a: { tools: ["*"] } } }));
    const { rack } = await testRack(join(root, "toolrack.json"));
    return { root, agent: rack.view({ agent: "a" }) };
  }

  it("cannot put a folder in the place of the lockfile or of a config", async () => {
    const { root, agent } = await project();
    for (const name of ["toolrack.lock", "toolrack.yaml"]) {
      const made = agent.call("fs:create_directory", { path: `${name}/inner` });
      await expect(made).rejects.toMatchObject({ code: "guarded_file" });
      expect(existsSync(join(root, name))).toBe(false);
    }
  });

  it("writes a line that names a guarded file, and still cannot use that line as a path", async () => {
    const { root, agent } = await project();
    await agent.call("fs:write_file", { path: ".gitignore", content: ".env\n" });
    expect(readFileSync(join(root, ".gitignore"), "utf8")).toBe(".env\n");
    await expect(agent.call("fs:read_text_file", { path: ".env\n" })).rejects.toMatchObject({ code: "guarded_file" });
  });
});

describe("a result", () => {
  it("keeps a word that is another server's password and also part of this server's folder", async () => {
    const p = { ...puppet(), env: { DATA: "/srv/admin/data" } };
    const shown = await shownBy({ p, db: { ...puppet(), env: { PASSWORD: { env: "P" } } } }, { P: "admin" });
    expect(await shown("ask the admin")).toBe("ask the admin");
  });

  it("keeps the ordinary lines of a secret file, and hides the file and its credentials", async () => {
    const secret = "apiVersion: v1\nkind: Config\nusers:\n  token: abcd-efgh\nrecovery-code-one";
    const shown = await shownBy({ p: { ...puppet(), env: { KUBE: { env: "K" } } } }, { K: secret });
    expect(await shown("apiVersion: v1\nkind: ConfigMap")).toBe("apiVersion: v1\nkind: ConfigMap");
    expect(await shown(`${secret} ${JSON.stringify(secret)}`)).toBe(`${MARKER} "${MARKER}"`);
    expect(await shown("abcd-efgh, recovery-code-one")).toBe(`${MARKER}, ${MARKER}`);
  });

  it("keeps the values of settings whose names only sound like a secret's", async () => {
    const env = {
      JIRA_PROJECT_KEY: "SHOP",
      AUTH_PROVIDER: "google",
      SESSION_STORE: "redis",
      PROJECT_API_KEY: "hunter2",
    };
    const shown = await shownBy({ p: { ...puppet(), env } });
    expect(await shown("SHOP-12: google, redis, hunter2")).toBe(`SHOP-12: google, redis, ${MARKER}`);
  });
});
