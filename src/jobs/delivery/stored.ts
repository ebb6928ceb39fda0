// The final states of a job's targets, in its folder of the job cache. A return there speaks for itself, so a job that
// every target answered has no such file. Each line is JSON, and adds to those before it.
import { parseJson } from "../../os/state-file.js";
import type { JobCacheReader } from "../cache-reader.js";
import type { TargetState } from "./states.js";

export type StoredLine = { ids: readonly string[] } & (TargetState | { state?: undefined; retriedAs: string });

/** It begins with a line break, in case a full disk has cut the last line short. */
export function encodeLine(line: StoredLine): string {
  return `\n${JSON.stringify(line)}`;
}

/** One jid can be sent to a minion in several rounds, and one that may have run it outweighs one that did not. */
export function updateState(states: Map<string, TargetState>, id: string, next: TargetState): void {
  const known = states.get(id);
  if (known?.state === "returned" || (known && next.state === "did-not-run")) return;
  states.set(id, next);
}

/**
 * The state of each target of a job, in the order of the ids, or `undefined` if the job is unknown. `live` is what the
 * running master answers to the control command `delivery`.
 */
export function readDelivery(
  cache: JobCacheReader,
  jid: string,
  live: Iterable<readonly [id: string, TargetState]> = [],
): Map<string, TargetState> | undefined {
  const states = new Map<string, TargetState>();
  const retries = new Map<string, string>();
  for (const text of cache.deliveryFile(jid).split("\n")) {
    const { ids = [], ...line } = (parseJson(text) ?? {}) as Partial<StoredLine>;
    for (const id of ids) {
      if (line.retriedAs) retries.set(id, line.retriedAs);
      else updateState(states, id, line as TargetState);
    }
  }
  for (const [id, state] of live) updateState(states, id, state);
  for (const id of cache.returnedIds(jid)) states.set(id, { state: "returned" });
  const job = cache.job(jid);
  if (!job && states.size === 0) return undefined;
  for (const id of [job?.get("Minions") ?? []].flat()) {
    if (typeof id === "string" && !states.has(id)) states.set(id, { state: "uncertain", reason: "unrecorded" });
  }
  for (const [id, retriedAs] of retries) {
    const state = states.get(id);
    if (state) states.set(id, { ...state, retriedAs });
  }
  return new Map([...states].sort(([a], [b]) => (a < b ? -1 : 1)));
}
