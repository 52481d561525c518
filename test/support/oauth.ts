/** An authorization server on loopback that approves at once, and an MCP server that takes its tokens. */

import { createHash, randomUUID } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { text } from "node:stream/consumers";
import { expect, onTestFinished } from "vitest";
import { type CliOptions, startCli } from "./cli.ts";
import { modernServer } from "./http-servers.ts";

export const MACHINE = { client_id: "ci", client_secret: "the-machines-secret" };

/** Its refresh tokens work once, so a second refresh with the same one ends the login. */
export async function authorizationServer() {
  const requests: Record<string, string>[] = [];
  const [codes, access, refresh] = [new Map(), new Map<string, string>(), new Map<string, string>()];
  const issue = (scope = "", { refreshable = true } = {}) => {
    const [access_token, refresh_token] = [randomUUID(), refreshable ? randomUUID() : undefined];
    access.set(access_token, scope);
    if (refresh_token) refresh.set(refresh_token, scope);
    return { access_token, refresh_token, scope, token_type: "Bearer", expires_in: self.lifetimeSeconds };
  };
  const GRANTS = {
    authorization_code({ code, code_verifier }) {
      const asked = codes.get(code);
      const challenge = createHash("sha256").update(code_verifier).digest("base64url");
      return asked?.code_challenge === challenge && codes.delete(code) && issue(asked.scope);
    },
    refresh_token({ refresh_token }) {
      const scope = refresh.get(refresh_token);
      return refresh.delete(refresh_token) && issue(scope);
    },
    client_credentials: ({ scope, authorization }) =>
      authorization === `Basic ${btoa(`${MACHINE.client_id}:${MACHINE.client_secret}`)}` &&
      issue(scope, { refreshable: false }),
  };
  const ROUTES = {
    "/.well-known/oauth-authorization-server": () => ({
      issuer: self.issuer,
      authorization_endpoint: self.loginPage ?? `${self.issuer}/authorize`,
      token_endpoint: `${self.issuer}/token`,
      registration_endpoint: `${self.issuer}/register`,
      revocation_endpoint: `${self.issuer}/revoke`,
      response_types_supported: ["code"],
      code_challenge_methods_supported: ["S256"],
      authorization_response_iss_parameter_supported: true,
      ...self.metadata,
    }),
    "/register": (_, body) => ({ ...JSON.parse(body), client_id: randomUUID() }),
    "/token": (fields) => GRANTS[fields.grant_type](fields),
    "/revoke": ({ token }) => ({ known: access.delete(token) || refresh.delete(token) }),
  };
  const server = createServer(async (request, response) => {
    const [body, { pathname: path, search }] = [await text(request), new URL(request.url, self.issuer)];
    const fields = Object.fromEntries(new URLSearchParams(search || body));
    if (request.headers.authorization) fields.authorization = request.headers.authorization;
    requests.push({ path, ...fields });
    if (self.isDown) return response.writeHead(503).end("<html>Back soon</html>");
    if (path === "/authorize") {
      const code = randomUUID();
      codes.set(code, fields);
      const query = new URLSearchParams({ code, state: fields.state, iss: self.metadata.issuer ?? self.issuer });
      return response.writeHead(302, { location: `${fields.redirect_uri}?${query}` }).end();
    }
    const answer = ROUTES[path.replace(/(authorization-server)\/.*/, "$1")]?.(fields, body);
    if (fields.grant_type === "refresh_token") await self.beforeRefreshAnswer();
    const untidy = self.rewrite[path]?.(answer, fields);
    if (untidy) return response.end(typeof untidy === "string" ? untidy : JSON.stringify(untidy));
    response.writeHead(answer ? 200 : 400, { "content-type": "application/json" });
    response.end(JSON.stringify(answer || { error: "invalid_grant" }));
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const self = {
    issuer: `http://127.0.0.1:${(server.address() as AddressInfo).port}`,
    lifetimeSeconds: 3600,
    isDown: false,
    /** By then, the old refresh token has been used up. */
    beforeRefreshAnswer: async () => {},
    loginPage: undefined as string | undefined,
    /** Replaces members of its metadata. */
    metadata: {} as Record<string, unknown>,
    /** By path, what to send with 200 in place of the tidy answer, which is false for a refusal. */
    rewrite: {} as Record<string, (answer, fields) => unknown>,
    access,
    refresh,
    requests,
    at: (path: string) => requests.filter((request) => request.path === path),
    grants: (type: string) => requests.filter(({ grant_type }) => grant_type === type),
  };
  return self;
}

/** Everything needs the scope `read`, and a call whose text is "write" needs that scope too. */
export async function protectedServer() {
  const trusts = { issuer: await authorizationServer(), metadata: {} };
  const server = await modernServer({
    intercept({ path, headers, message }, response) {
      if (path === "/metadata") {
        const metadata = { resource: server.url, authorization_servers: [trusts.issuer.issuer], ...trusts.metadata };
        return response.writeHead(200, { "content-type": "application/json" }).end(JSON.stringify(metadata));
      }
      const refuse = (status: number, details: string) =>
        response
          .writeHead(status, { "www-authenticate": `Bearer ${details}, resource_metadata="${server.origin}/metadata"` })
          .end();
      const scope = trusts.issuer.access.get(headers.authorization?.replace("Bearer ", ""));
      if (scope === undefined) return refuse(401, 'scope="read"');
      const lacksScope = message?.params?.arguments?.text === "write" && !scope.includes("write");
      return lacksScope && refuse(403, 'error="insufficient_scope", scope="write"');
    },
  });
  return { server, issuer: trusts.issuer, trusts };
}

/** `toolrack login`, with this process as the person's browser. */
export async function logInByCli(server: string, options: CliOptions, ...flags: string[]) {
  const { output, finished } = startCli([...flags, "login", server, "--no-browser"], options);
  await expect.poll(() => output.stderr).toContain("Paste");
  await fetch(/http\S+/.exec(output.stderr)[0]);
  expect(await finished).toMatchObject({ code: 0 });
}
