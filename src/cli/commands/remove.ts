import { removeServer } from "../../config/edit/index.ts";
import { fileToEdit } from "../../config/edit/target.ts";
import { print, tell, visible } from "../output.ts";

export async function remove(name: string, options: { readonly config?: string }): Promise<void> {
  const path = fileToEdit(options.config);
  for (const warning of await removeServer(path, name)) tell(warning);
  print(visible(`${path}: ${name} removed`));
}
