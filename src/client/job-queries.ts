// What a caller may ask the master about a job. These go to the request port, which every user who may publish can reach.
import type { BatchSummary } from "../jobs/batches/summary.js";
import { pyStr } from "../python-compat/builtins.js";
import { isDict, toPlain, type Value } from "../python-compat/value.js";
import type { Packable } from "../wire/codec.js";
import type { States } from "./job-watch.js";
import { fieldOfReply } from "./publish.js";

/** Sends a command with the user's credentials, and gives the reply. */
export type Query = (load: Record<string, Packable | undefined>) => Promise<Value>;

export async function askStates(query: Query, jid: string, giveUp?: string[] | true): Promise<States> {
  const reply = await query({ cmd: "brine_delivery", jid, give_up: giveUp });
  const states: States = new Map();
  for (const [id, target] of fieldOfReply(reply, "targets", `to tell of job ${jid}`)) {
    if (!isDict(target)) continue;
    const reason = target.get("reason");
    states.set(pyStr(id), { state: String(target.get("state")), reason: reason ? pyStr(reason) : undefined });
  }
  return states;
}

/** Undefined if the job is no batch that a master runs. With `stop`, the batch is halted first. */
export async function askBatch(query: Query, jid: string, stop = false): Promise<BatchSummary | undefined> {
  const reply = await query({ cmd: "brine_batch_state", jid, stop });
  const batch = fieldOfReply(reply, "batch", `to ${stop ? "stop" : "tell of"} job ${jid}`);
  return batch.size > 0 ? (toPlain(batch) as unknown as BatchSummary) : undefined;
}
