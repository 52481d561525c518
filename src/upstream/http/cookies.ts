import type { CookieJar } from "tough-cookie";
import type { Outgoing } from "./exchange.ts";

/** What RFC 6265 asks a client to keep for one site. */
const MOST_COOKIES = 50;
const LONGEST_COOKIE = 4096;

/** The cookies of one connection, by which a balancer finds the replica that has its session. */
export class Cookies {
  #jar: CookieJar | undefined;

  async keep(url: URL, lines: string | string[]): Promise<void> {
    const { CookieJar } = await import("tough-cookie");
    this.#jar ??= new CookieJar();
    for (const line of [lines].flat()) {
      if (line.length <= LONGEST_COOKIE) this.#jar.setCookieSync(line, url.href, { ignoreError: true });
    }
    const { store } = this.#jar;
    for (const { domain, path, key } of (await store.getAllCookies()).slice(0, -MOST_COOKIES)) {
      await store.removeCookie(domain, path, key);
    }
  }

  /** They join the config's `Cookie` header. As in a browser, the server's replaces one of the same name. */
  addTo(url: URL, outgoing: Outgoing): Outgoing {
    const kept = this.#jar?.getCookiesSync(url.href, { sort: true });
    if (!kept?.length) return outgoing;
    const configured = outgoing.headers.cookie?.split(/;\s*/) ?? [];
    const unchanged = configured.filter((pair) => pair && !kept.some(({ key }) => pair.startsWith(`${key}=`)));
    const cookie = [...unchanged, ...kept.map((one) => one.cookieString())].join("; ");
    return { ...outgoing, headers: Object.assign({}, outgoing.headers, { cookie }) };
  }
}
