import { EventEmitter } from "node:events";
import type { EventBus, EventScope, WholeData } from "../events/bus.js";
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

/** A return that has been checked. `id` is the minion or resource that `sender` has been found to speak for. */
export interface Arrival {
  jid: string;
  id: string;
  sender: string;
  load: Fields;
  /** Its sender asks that it not be kept. */
  isUnwanted?: boolean;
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
    const event = { wasTrimmed: this.#parts.bus.trims(data), bytes: () => data };
    this.store({ jid, id, sender, load }, { event, asJob: event.bytes });
    this.#parts.outcomes.noteReturn(jid, id, load, true);
    if (announceAs) this.#parts.bus.passTrimmed({ tag: `salt/job/${jid}/ret/${id}`, data, sender }, announceAs);
  }

  /**
   * Calls `next`, which is to store the return. A large one is first written to a draft, off the main thread, so that
   * storing it takes only a rename.
   */
  withDraft(arrival: Arrival, next: (draft?: string) => void): null | Promise<null> {
    const { jobCache, quota } = this.#parts;
    const { jid, id, sender, load, isUnwanted } = arrival;
    const isLarge = (load.raw("return")?.bytes.length ?? 0) >= COPIED_BYTES;
    const isWorthIt = isLarge && jobCache.storesReturns && !isUnwanted;
    if (isWorthIt && quota.hasRoom(sender, this.#cost(arrival), sender !== id))
      return jobCache.withDraft(jid, packRecord(load), next).then(() => null);
    next();
    return null;
  }

  /** `asJob` stands in for a job that this master never saw. */
  store(
    arrival: Arrival,
    { event, asJob, draft }: { event: WholeData; asJob(): Buffer; draft?: string | undefined },
  ): void {
    const { jobCache, quota } = this.#parts;
    const { jid, id, sender, load, isUnwanted } = arrival;
    if (isUnwanted) return;
    const bytes = this.#cost(arrival);
    const isStored =
      jobCache.storesReturns &&
      quota.admits(sender, bytes, sender !== id) &&
      jobCache.saveReturn(jid, id, { returnMsgpack: packRecord(load), outMsgpack: load.raw("out")?.bytes, draft }) ===
        "stored";
    if (isStored) {
      quota.charge(sender, bytes);
      if (!jobCache.hasJob(jid)) jobCache.saveJob(jid, asJob(), [id]);
    } else if (event.wasTrimmed) this.whole.keep(jid, id, event.bytes(), sender);
    this.emit("return", jid, id, load, isStored);
  }

  #cost({ jid, load }: Arrival): number {
    const { jobCache } = this.#parts;
    const isNewJob = jobCache.storesReturns && !jobCache.hasJob(jid);
    return (
      load.byteLength +
      RETURN_BYTES +
      (load.has("out") ? INODE_BYTES : 0) +
      (isNewJob ? load.byteLength + JOB_BYTES : 0)
    );
  }
}

/** A large value stays a piece of its own, since a copy would hold up every other minion. */
function packRecord(load: Fields): Buffer | Buffer[] {
  const [value, retcode, success] = [load.raw("return"), load.raw("retcode"), load.raw("success")];
  if (!value || value.bytes.length < COPIED_BYTES) return pack({ return: value, retcode, success });
  const around = pack({ return: null, retcode, success });
  return [around.subarray(0, RECORD_HEAD_BYTES), value.bytes, around.subarray(RECORD_HEAD_BYTES + 1)];
}
