// Picks up a job that was published earlier.
import type { Config } from "../config/config.js";
import { unsentStates } from "../jobs/batches/summary.js";
import { JobCacheReader } from "../jobs/cache-reader.js";
import { BrineError } from "../util/errors.js";
import { askBatch, askStates, type Query } from "./job-queries.js";
import type { States } from "./job-watch.js";
import { type PublishReply, textsIn } from "./publish.js";

export interface FoundJob extends PublishReply {
  found: States;
  askStates(): Promise<States>;
}

export function noSuchJob(jid: string): BrineError {
  return new BrineError("NO_SUCH_JOB", `the job cache holds no job ${jid}`);
}

export async function findJob(config: Config, query: Query, jid: string): Promise<FoundJob> {
  const cache = new JobCacheReader(config);
  const batch = await askBatch(query, jid);
  const [load, returned] = [cache.job(jid), cache.returnedIds(jid)];
  if (!batch && !load && returned.length === 0) throw noSuchJob(jid);
  const ask = async (): Promise<States> => {
    // The batch comes first, so that a minion whose turn comes in between is in the second answer.
    const now = batch && (await askBatch(query, jid));
    const hasBeenSent = !now || now.pending.length + now.down.length < now.minions.length;
    return new Map([...(now ? unsentStates(now) : []), ...(hasBeenSent ? await askStates(query, jid) : [])]);
  };
  const found = await ask();
  const minions = new Set([...(batch?.minions ?? []), ...textsIn(load?.get("Minions")), ...returned, ...found.keys()]);
  return {
    ...{ jid, minions: [...minions], found, askStates: ask },
    ...{ missing: [], dropped: [], gone: [], held: false, deadlineMs: undefined },
    ...{ managers: new Map(), syndics: new Map() },
  };
}
