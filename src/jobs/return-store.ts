import { EventEmitter } from "node:events";
import type { EventBus, EventScope } from "../events/bus.js";
import type { Outcomes } from "../fleet/outcomes.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import type { JobCache } from "./cache.js";
import { type CacheQuota, JOB_BYTES, RETURN_BYTES } from "./cache-quota.js";
import { isProbe } from "./delivery/probes.js";
import { INODE_BYTES } from "./disk-share.js";
import { WholeReturns } from "./whole-returns.js";

const COPIED_BYTES = 256 * 1024;
/** The header of a small map, and the key `return`. */
const RECORD_HEAD_BYTES = 8;

interface Parts {
  bus: EventBus;
  jobCache: JobCache;
  quota: CacheQuota;
  outcomes: Pick<Outcomes, "noteReturn">;
  managerOf(id: string): string | undefined;
}

interface ReturnEvents {
  return: [jid: string, id: string, load: Fields, isStored: boolean];
  probe: [jid: string, id: string];
}

/** Keeps returns: in the job cache within each minion's share, or else briefly in memory for the caller to fetch. */
export class ReturnStore extends EventEmitter<ReturnEvents> {
  readonly whole = new WholeReturns();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    super();
    this.#parts = parts;
  }

  /** For a return that another member of the cluster accepted. */
  acceptShared(jid: string, id: string, data: Buffer, announceAs: EventScope | undefined): void {
    if (isProbe(jid)) return void this.emit("probe", jid, id);
    const sender = this.#parts.managerOf(id) ?? id;
    const load = Fields.parse(data) as Fields;
    this.store(jid, id, sender, load, data, () => data);
    this.#parts.outcomes.noteReturn(jid, id, load, true);
    if (announceAs) this.#parts.bus.passTrimmed({ tag: `salt/job/${jid}/ret/${id}`, data, sender }, announceAs);
  }

  /** `data` is the return's event before trimming. `asJob` stands in for a job that this master never saw. */
  store(jid: string, id: string, sender: string, load: Fields, data: Buffer, asJob: () => Buffer): void {
    const { jobCache, quota, bus } = this.#parts;
    const isNewJob = jobCache.storesReturns && !jobCache.hasJob(jid);
    const outMsgpack = load.raw("out")?.bytes;
    const bytes =
      data.length + RETURN_BYTES + (outMsgpack ? INODE_BYTES : 0) + (isNewJob ? data.length + JOB_BYTES : 0);
    const isStored =
      jobCache.storesReturns &&
      quota.admits(sender, bytes, sender !== id) &&
      jobCache.saveReturn(jid, id, { returnMsgpack: packRecord(load), outMsgpack }) === "stored";
    if (isStored) {
      quota.charge(sender, bytes);
      if (!jobCache.hasJob(jid)) jobCache.saveJob(jid, asJob(), [id]);
    } else if (bus.trims(data)) this.whole.keep(jid, id, data, sender);
    this.emit("return", jid, id, load, isStored);
  }
}

/** A large value stays a piece of its own, since a copy would hold up every other minion. */
function packRecord(load: Fields): Buffer | Buffer[] {
  const [value, retcode, success] = [load.raw("return"), load.raw("retcode"), load.raw("success")];
  if (!value || value.bytes.length < COPIED_BYTES) return pack({ return: value, retcode, success });
  const around = pack({ return: null, retcode, success });
  return [around.subarray(0, RECORD_HEAD_BYTES), value.bytes, around.subarray(RECORD_HEAD_BYTES + 1)];
}
