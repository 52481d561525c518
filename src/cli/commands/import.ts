import { existsSync } from "node:fs";
import { dirname, resolve } from "node:path";
import { addServers } from "../../config/edit/index.ts";
import { fileToEdit } from "../../config/edit/target.ts";
import { configIn } from "../../config/find.ts";
import { readForImport } from "../../config/import.ts";
import { messageOf, ToolrackError } from "../../errors/index.ts";
import { print, tell, visible } from "../output.ts";

interface ImportOptions {
  readonly config?: string;
  readonly server?: readonly string[];
  readonly force?: boolean;
}

export async function importFile(file: string, options: ImportOptions): Promise<void> {
  const path = fileToEdit(options.config);
  const source = await readForImport(file, process.env, options.server);
  for (const warning of source.warnings) tell(`warning: ${warning}`);

  if (Object.keys(source.servers).length === 0) {
    throw new ToolrackError("usage", `${file} has no server that can be imported.`);
  }

  const lockBeside = (config: string): string => resolve(dirname(config), "toolrack.lock");
  const [theirs, ours] = [lockBeside(file), lockBeside(path)];
  if (existsSync(theirs) && !existsSync(ours)) {
    const way = `Copy it to ${ours}, import again, and review with toolrack lock --check.`;
    throw new ToolrackError("config_edit", `${path} is unchanged, since ${theirs} limits these servers' tools. ${way}`);
  }

  const { outcomes, warnings, brought } = await addServers(path, source.servers, {
    force: options.force,
    policy: source,
  });
  for (const warning of warnings) tell(`warning: ${warning}`);
  for (const [name, outcome] of outcomes) print(visible(`${path}: ${name} ${outcome}`));
  for (const addition of brought) print(visible(`${path}: ${addition} added`));
  try {
    configIn(dirname(path));
  } catch (error) {
    // The next command would fail, and this one may be the cause.
    tell(`warning: ${messageOf(error)}`);
  }
}
