import { readFileSync } from "node:fs";
import { rootCertificates } from "node:tls";
import { afterAll, beforeAll, expect, it } from "vitest";
import { runCli } from "../support/cli.ts";
import { serveProcess } from "../support/gateway.ts";
import { scratch } from "../support/scratch.ts";
import { query, startPostgres } from "./postgres.ts";

let [secure, plain]: Awaited<ReturnType<typeof startPostgres>>[] = [];
beforeAll(async () => {
  [secure, plain] = [await startPostgres({ tls: true }), await startPostgres()];
});
afterAll(() => Promise.all([secure?.remove(), plain?.remove()]));

/** Whether the connections of a gateway are encrypted, as the server sees them. */
async function encryptionOf(url: string, settings = "", env = {}) {
  const gateway = await serveProcess({}, { TOOLRACK_DATABASE_URL: url + settings, ...env });
  await gateway.key();
  expect(gateway.output.stderr).not.toContain("Warning");
  const rows = await query(
    url,
    `select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid)
      where application_name = 'toolrack' and datname = current_database()`,
  );
  return rows.map(({ ssl }) => ssl);
}

it.each([
  ["", {}, true],
  ["?sslmode=prefer", { PGSSLMODE: "disable" }, true],
  ["", { PGSSLMODE: "prefer" }, true],
  ["", { PGSSLMODE: "disable" }, false],
  ["?sslmode=disable", {}, false],
  ["?sslmode=allow", {}, false],
  ["?sslmode=no-verify", {}, true],
  ["?sslmode=prefer&sslrootcert=missing.crt", {}, true],
])("uses the TLS that a server offers, or not, by the URL's %j and then %j", async (settings, env, isEncrypted) => {
  expect(await encryptionOf(await secure.newDatabase(), settings, env)).toEqual([isEncrypted]);
});

it("checks a certificate against the issuer that the URL or the environment names", async () => {
  const settings = `?sslmode=require&sslrootcert=${secure.certificate}`;
  expect(await encryptionOf(await secure.newDatabase(), settings)).toEqual([true]);
  const env = { PGSSLMODE: "verify-full", PGSSLROOTCERT: secure.certificate };
  expect(await encryptionOf(await secure.newDatabase(), "", env)).toEqual([true]);
});

it("turns to TLS under sslmode=allow where the server admits nothing else", async () => {
  await query(secure.url, "create database tls_only");
  const gateway = await serveProcess(
    {},
    { TOOLRACK_DATABASE_URL: secure.url.replace(/postgres$/, "tls_only?sslmode=allow") },
  );
  await gateway.key();
  const sessions = "select distinct ssl from pg_stat_ssl join pg_stat_activity using (pid) where datname = 'tls_only'";
  expect(await query(secure.url, sessions)).toEqual([{ ssl: true }]);
});

/** The certificate names 127.0.0.1 and not localhost. */
const underAnotherName = (url: string) => url.replace("127.0.0.1", "localhost");

it("checks the issuer and not the host's name under verify-ca, with a file that is named or in libpq's place", async () => {
  const settings = `?sslmode=verify-ca&sslrootcert=${secure.certificate}`;
  expect(await encryptionOf(underAnotherName(await secure.newDatabase()), settings)).toEqual([true]);
  const HOME = scratch({ ".postgresql/root.crt": readFileSync(secure.certificate, "utf8") });
  expect(await encryptionOf(underAnotherName(await secure.newDatabase()), "?sslmode=verify-ca", { HOME })).toEqual([
    true,
  ]);
});

it.each([
  ["verify-full", "its own", "sslmode=verify-ca"],
  ["require", "its own", "sslmode=verify-ca"],
  ["verify-ca", "another", "sslrootcert=FILE"],
  ["verify-ca", "the machine's", "sslmode=verify-ca with sslrootcert=FILE"],
])("refuses a host under another name with %s and %s issuer", async (mode, issuer, way) => {
  const env = {
    "its own": { PGSSLROOTCERT: secure.certificate },
    another: { PGSSLROOTCERT: "another.crt" },
    "the machine's": { NODE_EXTRA_CA_CERTS: secure.certificate },
  }[issuer];
  const TOOLRACK_DATABASE_URL = `${underAnotherName(secure.url)}?sslmode=${mode}`;
  const cwd = scratch({ "another.crt": rootCertificates[0] });
  const { code, stderr } = await runCli(["keys", "list"], { cwd, env: { TOOLRACK_DATABASE_URL, ...env } });
  expect(code).not.toBe(0);
  expect(stderr).toContain(way);
});

it("goes without TLS where the server has none, or admits only plain connections", async () => {
  expect(await encryptionOf(await plain.newDatabase())).toEqual([false]);
  await query(secure.url, "create database plain_only");
  expect(await encryptionOf(secure.url.replace(/postgres$/, "plain_only"))).toEqual([false]);
});

it.each([
  ["plain", "", { PGSSLMODE: "require" }, "offers no TLS"],
  ["plain", "?sslmode=verify-full", {}, "offers no TLS"],
  ["plain", "", { PGSSLMODE: "requre" }, "PGSSLMODE must be one of"],
  ["plain", "?sslmode=verify-ca", {}, "offers no TLS"],
  ["secure", "?sslmode=verify-full", {}, "sslrootcert=FILE"],
  ["secure", "?sslmode=verify-ca", {}, "sslrootcert=FILE"],
  ["secure", "?sslrootcert=system", {}, "self-signed"],
  ["secure", "", { PGSSLROOTCERT: "system" }, "self-signed"],
  ["secure", "?sslmode=require", {}, "sslmode=no-verify"],
])("refuses the %s server with %j and %j", async (server, settings, env, cause) => {
  const TOOLRACK_DATABASE_URL = { plain, secure }[server].url + settings;
  const { code, stderr } = await runCli(["keys", "list"], { cwd: scratch(), env: { TOOLRACK_DATABASE_URL, ...env } });
  expect(code).not.toBe(0);
  expect(stderr).toContain(cause);
});
