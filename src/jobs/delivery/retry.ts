import type { Config } from "../../config/config.js";
import { pyStr } from "../../python-compat/builtins.js";
import { type Dict, isDict, type Value } from "../../python-compat/value.js";
import { withoutNodegroups } from "../../targeting/compound.js";
import { onlyAmong, type PublishedTarget } from "../../targeting/confine.js";
import type { JobCache } from "../cache.js";
import type { Deliveries } from "./deliveries.js";

/** Targets that a minion judges by its id alone. */
export const ID_TARGET_TYPES = new Set(["glob", "pcre", "list"]);

export interface RetryParts {
  config: Config;
  jobCache: JobCache;
  deliveries: Deliveries;
  managerOf(id: string): string | undefined;
}

/** A stored job, for those of its targets on which it did not run. */
export interface Retry {
  job: { fun: Value; arg: Value; tgt: Value; tgtType: string; ret: Value | undefined; options: Dict };
  /** For each of those targets, the jid of the last try. */
  lastTries: Map<string, string>;
}

interface JobRetry extends Retry {
  /** The job's target, for some of those targets only. */
  targetFor(ids: string[]): PublishedTarget;
}

/** Undefined if the job cache has no such job. */
export function planRetry({ config, jobCache, deliveries, managerOf }: RetryParts, jid: string): JobRetry | undefined {
  const load = jobCache.job(jid);
  const [fun, tgt, kwargs] = [load?.get("fun"), load?.get("tgt"), load?.get("kwargs")];
  // The cache also has loads that were taken from a minion's return.
  if (load?.get("cmd") !== "publish" || fun === undefined || tgt === undefined) return undefined;
  const lastTries = lastFailedTries(deliveries, jid);
  const options: Dict = isDict(kwargs) ? kwargs : new Map();
  // The new job is the caller's, not that of a peer or of a master above.
  for (const name of ["id", "master_id"]) options.delete(name);
  const delimiter = pyStr(options.get("delimiter") ?? ":");
  const first = { ...withoutNodegroups(tgt, pyStr(load.get("tgt_type") ?? "glob"), config.salt.nodegroups), delimiter };
  const ids = [...lastTries.keys()];
  // A bare list would also run it on a minion whose grains have stopped matching.
  const isList =
    ID_TARGET_TYPES.has(first.tgtType) || ids.length === 0 || ids.some((id) => managerOf(id) !== undefined);
  const targetFor = (only: string[]) => (isList ? { tgt: only, tgtType: "list" } : onlyAmong(first, only));
  const job = { fun, arg: load.get("arg") ?? [], ret: load.get("ret"), options, ...targetFor(ids) };
  return { job, lastTries, targetFor };
}

/** Stores that `ids` are being tried again, so that a second retry leaves them out. False if it could not. */
export function noteRetry({ deliveries }: RetryParts, { lastTries }: Retry, ids: string[], retriedAs: string): boolean {
  return [...new Set(lastTries.values())].every((jid) => {
    const its = ids.filter((id) => lastTries.get(id) === jid);
    return its.length === 0 || deliveries.reports.append(jid, { ids: its, retriedAs });
  });
}

export function lastFailedTries(deliveries: Deliveries, first: string): Map<string, string> {
  const lastTries = new Map<string, string>();
  // It grows as it is walked.
  const tries: [jid: string, ids: Set<string> | undefined][] = [[first, undefined]];
  for (const [jid, only] of tries) {
    const retried = new Map<string, Set<string>>();
    for (const [id, { state, retriedAs }] of deliveries.statesOf(jid) ?? []) {
      if (state !== "did-not-run" || only?.has(id) === false) continue;
      if (retriedAs === undefined) lastTries.set(id, jid);
      else retried.set(retriedAs, (retried.get(retriedAs) ?? new Set<string>()).add(id));
    }
    tries.push(...retried);
  }
  return lastTries;
}
