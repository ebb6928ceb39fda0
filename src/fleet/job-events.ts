import type { EventBus } from "../events/bus.js";
import { attempting } from "../observability/log.js";
import type { Runtime } from "../observability/runtime.js";
import { Fields } from "../wire/fields.js";
import type { Presence } from "./presence.js";
import { jobEntry, mayBeRunning } from "./recent-jobs.js";
import type { FleetStore } from "./store.js";

const OF_INTEREST = /^salt\/(?:job\/([^/]+)\/(new|delivery)|minion\/([^/]+)\/start)$/;
/** Of the reasons for which a delivery is uncertain, those after which no return is expected. */
const GONE_QUIET = new Set(["no-answer", "disconnected", "restarted", "not-repeatable"]);

export interface JobEventParts extends Pick<Runtime, "log"> {
  bus: Pick<EventBus, "on">;
  presence: Pick<Presence, "get">;
  fleet: FleetStore;
  startedAt: number;
}

/** Keeps the recent jobs up to date from the event bus. Returns come by outcomes.ts, since their events are trimmed. */
export function followJobEvents({ log, bus, presence, fleet, startedAt }: JobEventParts): void {
  const { jobs } = fleet;
  const attempt = attempting(log, "could not note a job for brine-fleet", "warn");

  function noteDelivery(jid: string, event: Fields): void {
    const [job, state, ids] = [jobs.get(jid), event.text("state"), event.value("ids")];
    if (!job || !Array.isArray(ids)) return;
    if (state === "uncertain" && !GONE_QUIET.has(event.text("reason") ?? "")) return;
    const outcome = state === "did-not-run" ? state : state === "uncertain" ? "no-return" : "pending";
    for (const id of ids) jobs.noteSilent(job, String(id), outcome);
  }

  /** Minions also announce a start when only the master has restarted, so that alone proves nothing. */
  function noteStart(id: string): void {
    const [now, connectedAt] = [Date.now(), presence.get(id)?.connectedAt ?? 0];
    for (const job of jobs.all()) {
      const predatesStart = job.activeAt > startedAt && job.activeAt < connectedAt;
      if (predatesStart && mayBeRunning(job, now)) jobs.noteSilent(job, id, "no-return");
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
