import { setTimeout as sleep } from "node:timers/promises";
import type { ApprovalQuestion, ApprovalState, Approvals, OpenApproval } from "../call/approval.ts";
import { MOST_OPEN_REQUESTS } from "../call/approval.ts";
import type { Runtime } from "../call/runtime.ts";
import { messageOf } from "../errors/index.ts";
import type { JsonObject } from "../json/value.ts";
import { mapLeaves } from "../json/value.ts";
import { hideIn } from "../log/redact.ts";
import { waitFor } from "../upstream/wait.ts";
import type { OnApproval } from "./types.ts";

/** One view's requests for approval. Each is put to the host's callback once, and its answer is kept until a call takes it. */
export function viewApprovals(runtime: Runtime, onApproval: OnApproval): Approvals {
  const byFingerprint = new Map<string, OpenApproval>();

  async function consult({ fingerprint, ...question }: ApprovalQuestion, signal: AbortSignal): Promise<ApprovalState> {
    const args = hideIn(
      mapLeaves(question.args, (leaf) => leaf),
      runtime.redact,
    );
    try {
      const answer: unknown = await onApproval({ ...question, args: args as JsonObject }, { signal });
      return answer === true ? { is: "approved" } : { is: "denied", cause: "a person denied it" };
    } catch (error) {
      const fields = { tool: question.tool, cause: messageOf(error) };
      if (!signal.aborted) runtime.log.warn(fields, "onApproval threw, which denies");
      return { is: "denied", cause: "the host failed to ask" };
    }
  }

  function ask(question: ApprovalQuestion): OpenApproval {
    const timeoutSeconds = runtime.config.approvals.expirySeconds;
    const unwanted = new AbortController();
    const forget = (): boolean =>
      byFingerprint.get(question.fingerprint) === request && byFingerprint.delete(question.fingerprint);
    let state: ApprovalState = { is: "pending", mayWait: true };
    const decided = waitFor(consult(question, unwanted.signal), { signal: runtime.closing, timeoutSeconds }).then(
      (decision) => {
        state = decision;
        sleep(timeoutSeconds * 1000, undefined, { ref: false, signal: runtime.closing }).then(forget, forget);
      },
      () => {
        state = { is: "expired" };
        forget();
        unwanted.abort();
      },
    );
    const request: OpenApproval = {
      onceDecided: "a person has approved it",
      async state() {
        runtime.requireOpen();
        return state;
      },
      take: async () => forget(),
      changed: () => decided,
    };
    byFingerprint.set(question.fingerprint, request);
    return request;
  }

  return {
    open: async (question) =>
      byFingerprint.get(question.fingerprint) ?? (byFingerprint.size < MOST_OPEN_REQUESTS ? ask(question) : undefined),
  };
}
