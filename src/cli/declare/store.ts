import type { Command } from "commander";
import type { CopyFlags } from "../commands/store.ts";

export function declareStoreCommands(program: Command): void {
  const store = program.command("store").description("manage the gateway's store");
  store
    .command("configs")
    .description("list the configs that have keys and audit rows of their own in the store")
    .action(async () => (await import("../commands/store.ts")).listConfigs());
  store
    .command("claim")
    .description("give this config the keys and audit rows that belong to none")
    .action(async (_, command: Command) => (await import("../commands/store.ts")).claim(command.optsWithGlobals()));
  store
    .command("copy")
    .description("copy a SQLite store, whole, into an empty PostgreSQL database")
    .option("--from <file>", "the SQLite file (default: the home's store)")
    .option("--to <url>", "the database (default: TOOLRACK_DATABASE_URL)")
    .action(async (flags: CopyFlags) => (await import("../commands/store.ts")).copy(flags));
}
