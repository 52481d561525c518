import { randomBytes } from "node:crypto";
import type { SecretTable } from "../store/secrets.ts";
import type { TokenVault } from "../upstream/oauth/vault.ts";
import { StoreBreaker } from "./store-breaker.ts";

const rowOf = (name: string): string => `oauth/${name}`;

/** OAuth logins, kept in the store. During an outage each stays as it was last read, and none can be refreshed. */
export function storeVault(secrets: Pick<SecretTable, "read" | "update">): TokenVault {
  const seen = new Map<string, string | undefined>();
  const breaker = new StoreBreaker();
  const read = async (name: string): Promise<string | undefined> => {
    const text = await secrets.read(rowOf(name));
    seen.set(name, text);
    return text;
  };
  return {
    isShared: true,
    read: (name) => (seen.has(name) ? breaker.ask(() => read(name), seen.get(name)) : read(name)),
    async update(name, change) {
      let next: string | undefined;
      await secrets.update(rowOf(name), async (current) => {
        next = await change(current);
        return next;
      });
      seen.set(name, next);
    },
  };
}

export const newStateSecret = (): string => randomBytes(32).toString("base64url");

/** The first replica makes it. It is not derived from the admin key, which a sealed state would let clients guess at. */
export async function sharedStateSecret(secrets: SecretTable): Promise<string> {
  let secret = newStateSecret();
  await secrets.update("request-state", async (known) => {
    secret = known ?? secret;
    return secret;
  });
  return secret;
}
