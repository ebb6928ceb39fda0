import type { EventScope } from "../events/bus.js";
import type { Master } from "../master/context.js";
import type { Counter } from "../observability/metrics.js";
import { clipped } from "../observability/refusals.js";
import { pyStr, pyTruthy } from "../python-compat/builtins.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { isValidJid } from "./cache.js";
import { CacheQuota, JOB_BYTES, RETURN_BYTES } from "./cache-quota.js";
import { INODE_BYTES } from "./disk-share.js";
import { fireFailedStates } from "./failed-states.js";
import { WholeReturns } from "./whole-returns.js";

/** Stores and announces returns. */
export class Returns {
  readonly quota: CacheQuota;
  private readonly whole = new WholeReturns();
  private readonly received: Counter;

  constructor(private readonly master: Master) {
    const { salt, brine } = master.config;
    const bounds = { keepSeconds: salt.keep_jobs_seconds, bytesPerDay: brine.storage.minion_job_bytes };
    this.quota = new CacheQuota({ ...bounds, cachedir: salt.cachedir, log: master.log });
    this.received = master.metrics.counter("brine_returns_total", "Returns received.");
    master.control.handle("whole-return", ({ jid, id }) => {
      const data = this.whole.get(String(jid), String(id));
      return data && { msgpack: data.toString("base64") };
    });
  }

  /** `id` is the minion or resource that the sender has been found to speak for. */
  accept(id: string, load: Fields, sender = id): void {
    const { bus, role, handover, refusals } = this.master;
    if (!load.has("return") || !load.has("jid")) return;
    const claimedJid = load.text("jid") ?? pyStr(load.value("jid") ?? null);
    if (!isValidJid(claimedJid)) {
      refusals.refused("invalid-jid", "dropped a return: its jid is not valid", { id, jid: clipped(claimedJid) });
      return;
    }
    // `salt-call` and schedules have no job yet, and ask for one.
    const jid = claimedJid === "req" ? role.newJid() : claimedJid;
    const event = load.toMap().set("id", id).set("jid", jid);
    if (claimedJid === "req") {
      event
        .set("arg", load.raw("arg") ?? load.raw("fun_args") ?? [])
        .set("tgt_type", "glob")
        .set("tgt", id);
    }
    const data = bus.fire(`salt/job/${jid}/ret/${id}`, event, "local", sender);
    role.shareReturn(jid, id, data);
    this.received.inc();
    const isUnwanted = claimedJid === "req" && pyTruthy(load.value("nocache"));
    if (!isUnwanted) this.store(jid, id, sender, load, data, () => pack(event));
    handover.jobCache?.saveReturn(sender, pack(event));
    fireFailedStates(bus, load, jid, id, sender);
  }

  /** For a return that another member of the cluster accepted. */
  acceptShared(jid: string, id: string, data: Buffer, announceAs: EventScope | undefined): void {
    const sender = this.master.data.resources.manager(id, this.master.keys.acceptedIds) ?? id;
    this.store(jid, id, sender, Fields.parse(data) as Fields, data, () => data);
    if (announceAs) this.master.bus.passTrimmed({ tag: `salt/job/${jid}/ret/${id}`, data, sender }, announceAs);
  }

  /** `data` is the return's event before trimming. `asJob` stands in for a job that this master never saw. */
  private store(jid: string, id: string, sender: string, load: Fields, data: Buffer, asJob: () => Buffer): void {
    const { jobCache, bus } = this.master;
    const record = { return: load.raw("return"), retcode: load.raw("retcode"), success: load.raw("success") };
    const isNewJob = jobCache.storesReturns && !jobCache.hasJob(jid);
    const outMsgpack = load.raw("out")?.bytes;
    const bytes =
      data.length + RETURN_BYTES + (outMsgpack ? INODE_BYTES : 0) + (isNewJob ? data.length + JOB_BYTES : 0);
    const isStored =
      jobCache.storesReturns &&
      this.quota.admits(sender, bytes, sender !== id) &&
      jobCache.saveReturn(jid, id, { returnMsgpack: pack(record), outMsgpack }) === "stored";
    if (isStored) {
      this.quota.charge(sender, bytes);
      if (!jobCache.hasJob(jid)) jobCache.saveJob(jid, asJob(), [id]);
    } else if (bus.trims(data)) this.whole.keep(jid, id, data, sender);
  }
}
