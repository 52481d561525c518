import { existsSync, readFileSync } from "node:fs";
import { chmod, mkdir, readdir, writeFile } from "node:fs/promises";
import { dirname, join, relative, resolve } from "node:path";
import { isSameFile, readTextFile, writeWhole } from "../config/files.ts";
import { KEY_FORM, KEY_RULE, newSecret } from "../config/key-form.ts";
import { messageOf, ToolrackError } from "../errors/index.ts";
import { ADMIN_KEY_FILE, KEYS_FOLDER, OWNER_NOTE, type Plan } from "./plan.ts";
import type { Rendering } from "./render/index.ts";
import { HEADER } from "./render/yaml.ts";

const OWNER_FILE = 0o600;
const OWNER_FOLDER = 0o700;

/** Writes into `plan.out`, once it is sure that nothing of the user's would be lost. Returns the files' paths. */
export async function writeRendering(plan: Plan, rendering: Rendering): Promise<string[]> {
  const files = Object.entries(rendering.files).map(([name, text]) => ({ path: join(plan.out, name), text }));
  const keys = rendering.keys.map((name) => join(plan.out, name));
  if (isSameFile(plan.out, plan.registry)) refuse(`${plan.out} is the registry`);
  await guardOtherStack(plan);
  for (const { path, text } of files) await guardFile(path, text, plan);
  const secrets = Object.entries(rendering.withKeys ?? {}).map(([name, render]) => ({
    path: join(plan.out, name),
    render,
  }));
  for (const { path } of secrets) await guardFile(path, HEADER, plan);
  for (const path of keys) await guardKey(path);
  try {
    await makeOutputFolder(plan.out);
    await writeWhole(join(plan.out, OWNER_NOTE), relative(plan.out, plan.file), OWNER_FILE);
    for (const path of keys) await keepKey(path);
    for (const folder of rendering.folders) await mkdir(folder, { recursive: true });
    for (const { path, text } of files) await writeWhole(path, text, OWNER_FILE);
    const keyIn = (file: string): string => readFileSync(join(plan.out, file), "utf8").trim();
    for (const { path, render } of secrets) await writeWhole(path, render(keyIn), OWNER_FILE);
  } catch (error) {
    throw new ToolrackError("usage", `The stack cannot be written: ${messageOf(error)}. Check --out.`, {
      cause: error,
    });
  }
  return [...[...files, ...secrets].map(({ path }) => path), ...keys];
}

function refuse(cause: string): never {
  throw new ToolrackError("usage", `${cause}. Nothing was written. Choose another --out.`);
}

/** Two stacks in one folder would replace each other's files and share keys. One that was renamed keeps the folder. */
async function guardOtherStack({ out, file }: Plan): Promise<void> {
  const note = await readTextFile(join(out, OWNER_NOTE));
  if ("problem" in note) return;
  const owner = resolve(out, note.text);
  if (existsSync(owner) && !isSameFile(owner, file)) refuse(`${out} has the files and keys of the stack ${owner}`);
}

async function guardFile(path: string, text: string, plan: Plan): Promise<void> {
  if (isSameFile(path, plan.file)) refuse(`${path} is the stack's own configuration`);
  if (!existsSync(path) || !text.startsWith(HEADER)) return;
  const old = await readTextFile(path);
  if ("problem" in old) refuse(`${path} ${old.problem}`);
  if (!old.text.startsWith(HEADER.trimEnd())) refuse(`${path} was not written by Toolrack`);
}

async function guardKey(path: string): Promise<void> {
  if (!existsSync(path)) return;
  const old = await readTextFile(path);
  if ("text" in old && KEY_FORM.test(old.text.replace(/\r?\n$/, ""))) return;
  const problem = "problem" in old ? old.problem : `holds no key: ${KEY_RULE}`;
  throw new ToolrackError("config_invalid", `${path} ${problem}. Delete it to get a new key.`);
}

/** A folder that already holds other things keeps its mode, and only the keys in it are hidden from git. */
async function makeOutputFolder(out: string): Promise<void> {
  await mkdir(out, { recursive: true });
  const isOurs = (await readdir(out)).length === 0;
  if (isOurs) await chmod(out, OWNER_FOLDER);
  await createFile(join(out, ".gitignore"), isOurs ? "*\n" : `/${ADMIN_KEY_FILE}\n/${KEYS_FOLDER}/\n/*-secrets.yaml\n`);
}

async function keepKey(path: string): Promise<void> {
  await mkdir(dirname(path), { recursive: true, mode: OWNER_FOLDER });
  await createFile(path, `${newSecret()}\n`);
  await chmod(path, OWNER_FILE);
}

/** Leaves a file that exists as it is. */
async function createFile(path: string, text: string): Promise<void> {
  await writeFile(path, text, { flag: "wx", mode: OWNER_FILE }).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== "EEXIST") throw error;
  });
}
