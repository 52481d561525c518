import { computeScopeUnion, extractWWWAuthenticateParams } from "@modelcontextprotocol/client";
import type { Redact } from "../../log/redact.ts";
import { type Answer, type HttpSend, headersOf, type Outgoing } from "../http/exchange.ts";
import { LoginNeeded, NotDelivered } from "../link.ts";
import type { Account, Challenge, Saved, Tokens } from "./account.ts";
import { explainIssuerFailure, obtain, refresh } from "./issuer.ts";

/** How soon a login or logout in another process takes effect. */
const REREAD_MS = 1000;

interface Attempt {
  readonly tokens: Tokens | undefined;
  readonly answer: Answer;
  /** Present when the server refused the tokens. */
  readonly challenge: Challenge | undefined;
}

/** Puts the saved token on a link's requests and renews it. It never asks a person, and never registers a client. */
export class Bearer {
  onLoginNeeded?: (needed: LoginNeeded) => void;

  readonly #account: Account;
  readonly #redact: Redact;
  readonly #isMachine: boolean;
  #known: { saved: Saved; at: number } | undefined;
  #renewal: Promise<Saved> | undefined;
  #isClosed = false;

  constructor(account: Account, redact: Redact) {
    this.#redact = redact;
    this.#account = account;
    this.#isMachine = account.settings.grant === "client_credentials";
  }

  around(send: HttpSend): HttpSend {
    const { origin } = new URL(this.#account.server.url);
    return async (url, outgoing) => {
      if (url.origin !== origin) return send(url, outgoing);
      const attempt = async (tokens: Tokens | undefined): Promise<Attempt> => {
        const answer = await send(url, withToken(outgoing, tokens));
        return { tokens, answer, challenge: challengeOf(answer) };
      };
      let last = await attempt(await this.#current());
      const retryWith = async (next: Tokens | undefined): Promise<Attempt> =>
        next && next.access !== last.tokens?.access ? attempt(next) : last;

      // A refused request never ran, so it may go again, first with what another process has saved.
      if (last.challenge) last = await retryWith(this.#account.tokensIn(await this.#read()));
      // A renewed token has no more scope than the one before.
      if (last.challenge && !last.challenge.isStepUp)
        last = await retryWith(await this.#renew(last.tokens, last.challenge));

      const { tokens, answer, challenge } = last;
      if (!challenge) return answer;
      const speaksOAuth = this.#known?.saved.grant || /^bearer/i.test(String(answer.headers["www-authenticate"]));
      if (!speaksOAuth && !this.#account.server.oauth) return answer;
      throw await this.#askForLogin(tokens, challenge);
    };
  }

  /** Starts no more renewals, and resolves once the one under way is saved. */
  async close(): Promise<void> {
    this.#isClosed = true;
    await this.#renewal?.catch(() => {});
  }

  async #current(): Promise<Tokens | undefined> {
    const known = this.#known && performance.now() - this.#known.at < REREAD_MS ? this.#known.saved : undefined;
    const tokens = this.#account.tokensIn(known ?? (await this.#read()));
    return tokens?.renewAt !== undefined && tokens.renewAt <= Date.now() ? this.#renew(tokens) : tokens;
  }

  async #read(): Promise<Saved> {
    return this.#remember(await this.#account.read().catch(this.#notSent("cannot read its login")));
  }

  #remember(saved: Saved): Saved {
    this.#known = { saved, at: performance.now() };
    return saved;
  }

  async #renew(stale: Tokens | undefined, challenge?: Challenge): Promise<Tokens | undefined> {
    if (this.#isClosed) return stale;
    if (!this.#isMachine && !stale?.refresh) return this.#account.tokensIn(await this.#read());
    this.#renewal ??= this.#account
      .update((saved) => this.#renewed(saved, stale, challenge))
      .then((saved) => this.#remember(saved), this.#notSent("cannot get a new OAuth token"))
      .finally(() => {
        this.#renewal = undefined;
      });
    return this.#account.tokensIn(await this.#renewal);
  }

  /** Runs under the lock, where `saved` shows whether another call or process has been quicker. */
  async #renewed(saved: Saved, stale: Tokens | undefined, challenge: Challenge | undefined): Promise<Saved> {
    if (this.#isClosed) return saved;
    const { grant } = saved;
    const { access, refresh: refreshToken, renewAt = Infinity } = this.#account.tokensIn(saved) ?? {};
    if (access !== undefined && access !== stale?.access && renewAt > Date.now()) return saved;
    if (this.#isMachine) {
      const scope = computeScopeUnion(grant?.scope, challenge?.scope);
      const metadataUrl = challenge?.metadataUrl ?? grant?.discovery.resourceMetadataUrl;
      return { ...saved, grant: await obtain(this.#account, grant, { scope, metadataUrl }) };
    }
    return grant && refreshToken ? { ...saved, grant: await refresh(this.#account, grant, refreshToken) } : saved;
  }

  async #askForLogin(refused: Tokens | undefined, challenge: Challenge): Promise<LoginNeeded> {
    const account = this.#account;
    const { isStepUp = false, scope } = challenge;
    const noted = (saved: Saved): Saved => ({ ...saved, challenge: merged(saved.challenge, challenge) });
    const known = this.#known?.saved ?? {};
    // Only this request saw what the server wants. Where that cannot be noted, the advice still holds.
    if (JSON.stringify(noted(known).challenge) !== JSON.stringify(known.challenge)) {
      await account.update(async (saved) => noted(saved)).catch(() => {});
    }
    const lack = isStepUp ? `a login with more scope${scope ? ` (${scope.slice(0, 100)})` : ""}` : "a login";
    const widen = isStepUp && !account.allows(scope) ? 'add that to "oauth.scopes", then ' : "";
    const advice = `${widen}run \`${account.command("login")}\`, with --config if you named one`;
    const needed = new LoginNeeded(`it needs ${lack}; ${advice}`, isStepUp, async () => {
      const access = account.tokensIn(await account.read().catch((): Saved => ({})))?.access;
      return access !== undefined && access !== refused?.access;
    });
    this.onLoginNeeded?.(needed);
    return needed;
  }

  #notSent(what: string): (error: unknown) => never {
    return (error) => {
      throw new NotDelivered(`${what}: ${explainIssuerFailure(error, this.#redact)}`, { sessionExpired: false });
    };
  }
}

function withToken(outgoing: Outgoing, tokens: Tokens | undefined): Outgoing {
  if (!tokens) return outgoing;
  return { ...outgoing, headers: Object.assign({}, outgoing.headers, { authorization: `Bearer ${tokens.access}` }) };
}

function challengeOf(answer: Answer): Challenge | undefined {
  const { status } = answer;
  if (status !== 401 && status !== 403) return undefined;
  return challengeIn(new Response(null, { status, headers: headersOf(answer) }));
}

/** Several tools may each ask for a scope before the next login. */
function merged(earlier: Challenge | undefined, later: Challenge): Challenge {
  if (!earlier?.isStepUp) return later;
  return { ...earlier, scope: computeScopeUnion(earlier.scope, later.scope) };
}

/** Present for a 401, and for a 403 that asks for more scope. */
export function challengeIn(response: Response): Challenge | undefined {
  if (response.status !== 401 && response.status !== 403) return undefined;
  const { scope, resourceMetadataUrl, error } = extractWWWAuthenticateParams(response);
  const isStepUp = response.status === 403;
  if (isStepUp && error !== "insufficient_scope") return undefined;
  return { scope, metadataUrl: resourceMetadataUrl?.href, isStepUp };
}
