// Returns that the event bus did not bring, or brought trimmed.
import type { Config } from "../config/config.js";
import { askMaster } from "../control/client.js";
import { JobCacheReader } from "../jobs/cache-reader.js";
import { type Dict, isDict } from "../python-compat/value.js";
import { BrineError, errorCode } from "../util/errors.js";
import { unpack } from "../wire/codec.js";

/** A user of `publisher_acl` may have no access to the job cache, and then gets nothing from it. */
export function cachedReturns(config: Config, jid: string, ids: string[]): Map<string, Dict> {
  const cache = new JobCacheReader(config);
  const returns = new Map<string, Dict>();
  try {
    for (const id of ids) {
      const record = cache.oneReturn(jid, id);
      if (record) returns.set(id, record);
    }
  } catch (error) {
    if (errorCode(error) !== "EACCES") throw error;
  }
  return returns;
}

export async function wholeReturn(config: Config, jid: string, id: string): Promise<Dict | undefined> {
  try {
    const kept = await askMaster<{ msgpack?: string } | null>(config, "whole-return", { jid, id });
    const record = kept?.msgpack === undefined ? undefined : unpack(Buffer.from(kept.msgpack, "base64"));
    if (isDict(record)) return record;
  } catch (error) {
    if (!(error instanceof BrineError)) throw error;
  }
  return cachedReturns(config, jid, [id]).get(id);
}
