import type { Runtime } from "../../observability/runtime.js";
import type { ClearRequest } from "../../transport/request/request.js";
import type { Packable } from "../../wire/codec.js";
import { isValidJid } from "../cache-layout.js";
import { type CallerParts, deny, identify, maySee, refusal } from "../callers.js";
import type { BatchManager } from "./manager.js";

const NOT_STOPPED = "the batch may go on: its master did not answer, or cannot write to its cache";

interface Parts extends CallerParts, Pick<Runtime, "audit"> {
  batches: Pick<BatchManager, "describe" | "stop">;
}

/** Answers `brine_batch_state`: says how far a batch has got, after halting it if the caller asks. */
export async function answerBatchState(parts: Parts, request: ClearRequest): Promise<Packable> {
  const { batches } = parts;
  const { load, peer } = request;
  const caller = await identify(parts, request);
  if (!caller) return deny(parts, request, "Authentication");
  peer.prove();
  const jid = load.text("jid");
  const batch = isValidJid(jid) ? batches.describe(jid) : undefined;
  if (!jid || !batch) return { batch: {} };
  if (!maySee(caller, () => batch.user)) return deny(parts, request, "Authorization", caller.user);
  if (load.value("stop") !== true) return { batch };
  parts.audit.record({ event: "control", user: caller.user, source: peer.address, command: "cancel", jid });
  return (await batches.stop(jid)) ? { batch: batches.describe(jid) } : refusal(NOT_STOPPED);
}
