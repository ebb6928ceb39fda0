// Salt writes a runner's job record itself, in whichever process ran it, and then fires the event that ends the run.
import type { BusEvent } from "../../events/frames.js";
import type { JobCache } from "../../jobs/cache.js";
import { isValidJid } from "../../jobs/cache-layout.js";

const END_OF_RUN = /^salt\/(?:run|wheel)\/([^/]+)\/ret$/;

export interface RunnerRecord {
  jid: string;
  /** The master's own id, under which the result is stored. */
  id: string;
  load: Buffer;
  result: { returnMsgpack: Buffer; outMsgpack?: Buffer | undefined };
}

/** The record of the run that this event ends, if it ends one and Salt has stored it. */
export function readRunnerRecord(jobCache: JobCache, { tag, sender }: BusEvent): RunnerRecord | undefined {
  const jid = sender === undefined ? END_OF_RUN.exec(tag)?.[1] : undefined;
  if (!isValidJid(jid)) return undefined;
  const [id] = jobCache.returnedIds(jid);
  if (id === undefined) return undefined;
  const { load, returnMsgpack, outMsgpack } = jobCache.storedBytes(jid, id);
  return load && returnMsgpack && { jid, id, load, result: { returnMsgpack, outMsgpack } };
}

export function saveRunnerRecord(jobCache: JobCache, { jid, id, load, result }: RunnerRecord): void {
  jobCache.saveJob(jid, load, []);
  jobCache.saveReturn(jid, id, result);
}
