import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, it } from "vitest";
import { ExactInteger } from "../src/json/value.ts";
import { MAX_MESSAGE_BYTES } from "../src/upstream/lines.ts";
import { FRAMINGS, wireServer } from "./support/http-servers.ts";
import { testRack, textOf } from "./support/rack.ts";

const undiciClock = createRequire(import.meta.url)("undici/lib/util/timers.js");
const saying = (text) => `{"content":[{"type":"text","text":"${text}"}]}`;

describe.each(FRAMINGS)("%s answers", (framing) => {
  async function start(answer) {
    const web = await wireServer(framing, answer);
    return { web, ...(await testRack({ servers: { web: { url: web.url } } })) };
  }

  it("keep the digits of integers beyond 2^53, both ways", async () => {
    const { web, view } = await start(() => '{"structuredContent":{"n":-9007199254740993,"s":"9007199254740993"}}');
    const { structuredContent } = await view.call("web:raw", { n: new ExactInteger("18446744073709551615") });
    expect(web.of("tools/call")[0].text).toContain('"arguments":{"n":18446744073709551615}');
    expect(structuredContent).toStrictEqual({ n: new ExactInteger("-9007199254740993"), s: "9007199254740993" });
  });

  it("carry 20 MB of three-byte characters intact", async () => {
    const text = "€".repeat(7_000_000);
    const { view } = await start(() => saying(text));
    expect(textOf(await view.call("web:raw")) === text).toBe(true);
  });

  it("fail only the call that is over the limit", async () => {
    let release = (_result) => {};
    const held = new Promise((resolve) => {
      release = resolve;
    });
    const { rack, view } = await start(({ huge }) => (huge ? saying("x".repeat(MAX_MESSAGE_BYTES)) : held));
    const bystander = view.call("web:raw");
    await expect(view.call("web:raw", { huge: true })).rejects.toMatchObject({
      code: "too_large",
      message: expect.stringContaining("64 MiB"),
    });
    release(saying("fine"));
    expect(textOf(await bystander)).toBe("fine");
    expect(rack.status()[0]).toMatchObject({ state: "ready", restarts: 0 });
  });

  it("may follow ten quiet minutes", async () => {
    const { view } = await start(async () => {
      for (let minute = 0; minute < 10; minute += 1) {
        await sleep(10);
        undiciClock.tick(60_000);
      }
      return saying("late");
    });
    expect(textOf(await view.call("web:raw"))).toBe("late");
  });
});
