import { expect, it } from "vitest";
import { testGateway } from "../../test/support/gateway.ts";
import { puppet } from "../../test/support/servers.ts";
import { Instances } from "./instances.ts";

it.each([
  [{ all: 255, own: 255 }, undefined],
  [{ all: 256, own: 256 }, "This key has 256 instances"],
  [{ all: 2047, own: 0 }, undefined],
  [{ all: 2048, own: 0 }, "The keys together have 2048 instances"],
])("with %j instances of other servers, a claim is refused with: %s", async (owned, refusal) => {
  const { gateway } = await testGateway({ servers: { s: puppet() } });
  const { main, config } = gateway.runtime.servers.pools.get("s");
  const context = { supervise: () => main, retire: () => {}, countOwned: () => owned };
  const claim = () => new Instances(config, context, { standsForServer: true }).claim("key");
  if (refusal) expect(claim).toThrow(refusal);
  else expect(claim().owner).toBe("key");
});
