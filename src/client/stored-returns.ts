// Returns that the event bus did not bring, or brought trimmed.
import type { Config } from "../config/config.js";
import { BrineError, errorCode } from "../errors.js";
import { unpack } from "../wire/codec.js";
import { type Dict, isDict } from "../wire/value.js";

/** A user of `publisher_acl` may have no access to the job cache, and then gets nothing from it. */
export async function cachedReturns(config: Config, jid: string, ids: string[]): Promise<Map<string, Dict>> {
  const { JobCacheReader } = await import("../jobs/cache-reader.js");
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
  const { askMaster } = await import("../health/control-client.js");
  try {
    const kept = await askMaster<{ msgpack?: string } | null>(config, "whole-return", { jid, id });
    const record = kept?.msgpack === undefined ? undefined : unpack(Buffer.from(kept.msgpack, "base64"));
    if (isDict(record)) return record;
  } catch (error) {
    if (!(error instanceof BrineError)) throw error;
  }
  return (await cachedReturns(config, jid, [id])).get(id);
}
