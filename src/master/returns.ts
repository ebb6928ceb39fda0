import type { Counter } from "../health/metrics.js";
import { isValidJid } from "../jobs/cache.js";
import { fireFailedStates } from "../jobs/failed-states.js";
import { WholeReturns } from "../jobs/whole-returns.js";
import { clipped } from "../refusals.js";
import { pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";
import { pyStr, pyTruthy } from "../wire/python.js";
import type { Master } from "./context.js";

/** Stores and announces returns. */
export class Returns {
  private readonly whole = new WholeReturns();
  private readonly received: Counter;

  constructor(private readonly master: Master) {
    this.received = master.metrics.counter("brine_returns_total", "Returns received.");
    master.control.handle("whole-return", ({ jid, id }) => {
      const data = this.whole.get(String(jid), String(id));
      return data && { msgpack: data.toString("base64") };
    });
  }

  /** `id` is the minion or resource that the sender has been found to speak for. */
  accept(id: string, load: Fields): void {
    const { bus, jobCache, role, handover, refusals } = this.master;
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
      if (pyTruthy(load.value("nocache"))) jobCache.markNoCache(jid);
    }
    const data = bus.fire(`salt/job/${jid}/ret/${id}`, event, "local");
    role.shareReturn(jid, id, data);
    this.received.inc();
    this.store(jid, id, load, data, () => pack(event));
    void handover.jobCache?.saveReturn(pack(event));
    fireFailedStates(bus, load, jid, id);
  }

  /** For a return that another member of the cluster accepted. */
  acceptShared(jid: string, id: string, data: Buffer, announce: boolean): void {
    this.store(jid, id, Fields.parse(data) as Fields, data, () => data);
    if (announce) this.master.bus.passTrimmed({ tag: `salt/job/${jid}/ret/${id}`, data }, "remote");
  }

  /** `data` is the return's event before trimming. `asJob` stands in for a job that this master never saw. */
  private store(jid: string, id: string, load: Fields, data: Buffer, asJob: () => Buffer): void {
    const { jobCache, bus } = this.master;
    const record = { return: load.raw("return"), retcode: load.raw("retcode"), success: load.raw("success") };
    const outcome = jobCache.saveReturn(jid, id, { returnMsgpack: pack(record), outMsgpack: load.raw("out")?.bytes });
    if (outcome === "stored" && !jobCache.hasJob(jid)) jobCache.saveJob(jid, asJob(), [id]);
    if (outcome !== "stored" && bus.trims(data)) this.whole.keep(jid, id, data);
  }
}
