import type { EventBus } from "../events/bus.js";
import { attempting } from "../observability/log.js";
import type { Runtime } from "../observability/runtime.js";
import { Fields } from "../wire/fields.js";
import type { Presence } from "./presence.js";
import { jobEntry, mayBeRunning } from "./recent-jobs.js";
import type { FleetStore } from "./store.js";

const OF_INTEREST = /^salt\/(?:job\/([^/]+)\/(new|delivery)|minion\/([^/]+)\/start)$/;
/** Of the reasons for which a delivery is uncertain, those under which a return is still to be expected. */
const MAY_RETURN = new Set(["relayed", "nameless-subscriber"]);

export interface JobEventParts extends Pick<Runtime, "log"> {
  bus: Pick<EventBus, "on">;
  presence: Pick<Presence, "get">;
  fleet: FleetStore;
  role: { delivery: { record: { jobsOf(jid: string): readonly unknown[] } } };
  startedAt: number;
}

/** Keeps the recent jobs up to date from the event bus. Returns come by outcomes.ts, since their events are trimmed. */
export function followJobEvents({ log, bus, presence, fleet, role, startedAt }: JobEventParts): void {
  const { jobs } = fleet;
  jobs.isOpen = (jid) => role.delivery.record.jobsOf(jid).length > 0;
  const attempt = attempting(log, "could not note a job for brine-fleet", "warn");

  function noteDelivery(jid: string, event: Fields): void {
    const [state, ids] = [event.text("state"), event.value("ids")];
    if (!Array.isArray(ids) || MAY_RETURN.has(event.text("reason") ?? "")) return;
    const outcome = state === "did-not-run" || state === "uncertain" ? state : "pending";
    fleet.whenLoaded(() => jobs.noteSilent(jid, ids.map(String), outcome));
  }

  /** Minions also announce a start when only the master has restarted, so that alone proves nothing. */
  function noteStart(id: string): void {
    const [now, connectedAt] = [Date.now(), presence.get(id)?.connectedAt ?? 0];
    for (const job of jobs.all()) {
      const predatesStart = job.activeAt > startedAt && job.activeAt < connectedAt;
      if (predatesStart && mayBeRunning(job, now)) jobs.noteSilent(job.header.jid, [id], "uncertain");
    }
  }

  bus.on("event", ({ tag, data }) => {
    const [matched, jid = "", kind, id] = OF_INTEREST.exec(tag) ?? [];
    if (!matched) return;
    attempt(() => {
      if (id !== undefined) return noteStart(id);
      const event = Fields.parse(data);
      if (event && kind === "delivery") return noteDelivery(jid, event);
      const entry = event && jobEntry(event, Date.now());
      if (entry) fleet.add(entry);
    });
  });
}
