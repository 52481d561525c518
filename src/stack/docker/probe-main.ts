/** Runs in a container of the gateway's image, since only there can the sidecars and the gateway be reached. */

import { Resolver } from "node:dns/promises";
import { once } from "node:events";
import { readFile } from "node:fs/promises";
import { connect } from "node:net";
import { setTimeout as sleep } from "node:timers/promises";
import { messageOf } from "../../errors/index.ts";
import { GATEWAY_PORT } from "../plan.ts";
import type { ProbeRequest, ProbeResult, ProbeTarget } from "./status.ts";

const PAUSE_MS = 100;
const LOOKUP_MS = 1000;
const ATTEMPT_MS = 2000;

async function knock({ alias, port }: ProbeTarget): Promise<void> {
  // The system's lookup of a dead sidecar's name can hang, and would hold up the others' and the exit.
  const [address] = await new Resolver({ timeout: LOOKUP_MS, tries: 1 })
    .resolve4(alias)
    .catch(() => Promise.reject(new Error(`its name, ${alias}, does not resolve`)));
  const socket = connect(port, address);
  await once(socket, "connect", { signal: AbortSignal.timeout(ATTEMPT_MS) })
    .catch(() => Promise.reject(new Error(`nothing answers on port ${port}; a server must listen on 0.0.0.0`)))
    .finally(() => socket.destroy());
}

async function countTools({ alias }: ProbeTarget): Promise<number> {
  const key = (await readFile(process.env.TOOLRACK_ADMIN_KEY_FILE ?? "", "utf8")).trim();
  const query = new URLSearchParams({ server_id: alias, wait: "false" });
  const response = await fetch(`http://127.0.0.1:${GATEWAY_PORT}/mcp-rest/tools/list?${query}`, {
    headers: { authorization: `Bearer ${key}` },
    signal: AbortSignal.timeout(ATTEMPT_MS),
  }).catch(() => Promise.reject(new Error("the gateway does not answer")));
  const answer = (await response.json()) as { tools?: unknown[]; detail?: { message: string } };
  if (!answer.tools) throw new Error(answer.detail?.message);
  return answer.tools.length;
}

async function find(target: ProbeTarget, { listTools, patienceMs }: ProbeRequest): Promise<ProbeResult> {
  for (const deadline = performance.now() + patienceMs; ; await sleep(PAUSE_MS)) {
    try {
      // The gateway keeps listing the tools of a server that it has just lost.
      await knock(target);
      return listTools ? { tools: await countTools(target) } : {};
    } catch (error) {
      if (performance.now() > deadline) return { error: messageOf(error) };
    }
  }
}

const question: ProbeRequest = JSON.parse(process.argv[2] ?? "");
const findings = await Promise.all(question.targets.map((target) => find(target, question)));
process.stdout.write(JSON.stringify(findings));
