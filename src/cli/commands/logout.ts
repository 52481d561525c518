import { loadConfig } from "../../config/load.ts";
import { logOut } from "../../upstream/oauth/login.ts";
import { print, tell } from "../output.ts";
import { sharedVault } from "../vault.ts";

export async function logout(name: string, flags: { readonly config?: string }): Promise<void> {
  const config = await loadConfig({ config: flags.config });
  const { outcome, whyNotRevoked } = await logOut(config, name, sharedVault());
  if (whyNotRevoked) tell(`warning: the tokens were not revoked, so they last until they expire: ${whyNotRevoked}`);
  const messages = {
    none: `There was no login to ${name}.`,
    removed: `Logged out of ${name}.`,
    revoked: `Logged out of ${name}, and revoked its tokens.`,
  };
  print(messages[outcome]);
}
