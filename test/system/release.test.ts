import { readFileSync } from "node:fs";
import { join } from "node:path";
import { afterAll, beforeAll, describe } from "vitest";
import { WRITTEN } from "../release/project.ts";
import { releasedStoreSuite } from "../release/store-suite.ts";
import { query, startPostgres } from "./postgres.ts";

let postgres: Awaited<ReturnType<typeof startPostgres>>;
beforeAll(async () => {
  postgres = await startPostgres();
});
afterAll(() => postgres?.remove());

describe("a PostgreSQL store that the release wrote", () => {
  releasedStoreSuite("postgres", async () => {
    const url = await postgres.newDatabase();
    await query(url, readFileSync(join(WRITTEN, "postgres.sql"), "utf8"));
    return { TOOLRACK_DATABASE_URL: url };
  });
});
