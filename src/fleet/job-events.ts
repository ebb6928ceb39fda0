import type { EventBus } from "../events/bus.js";
import { attempting } from "../observability/log.js";
import type { Runtime } from "../observability/runtime.js";
import { Fields } from "../wire/fields.js";
import type { Presence } from "./presence.js";
import { jobEntry, mayBeRunning } from "./recent-jobs.js";
import type { FleetStore } from "./store.js";

const OF_INTEREST = /^salt\/(job|batch|minion)\/([^/]+)\/(new|delivery|complete|halted|start)$/;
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

  /** A batch that the master runs names all its minions at its start, and each turn is then announced as a job. */
  function noteBatch(event: Fields): void {
    const entry = event.text("driver") === "master" && jobEntry(event, Date.now(), event.value("tgt"));
    if (!entry) return;
    const [, header, ids] = entry;
    const unsent = ids.filter((id) => !jobs.get(header.jid)?.outcomes.has(id));
    fleet.add(["job", header, unsent]);
    fleet.add(["outcome", header.jid, "waiting", unsent]);
  }

  function noteEndOfBatch(jid: string): void {
    const unsent = [...(jobs.get(jid)?.outcomes ?? [])].flatMap(([id, outcome]) => (outcome === "waiting" ? [id] : []));
    jobs.noteSilent(jid, unsent, "did-not-run");
  }

  /** Minions also announce a start when only the master has restarted, so that alone proves nothing. */
  function noteStart(id: string): void {
    const [now, connectedAt] = [Date.now(), presence.get(id)?.connectedAt ?? 0];
    for (const job of jobs.all()) {
      const predatesStart = job.activeAt > startedAt && job.activeAt < connectedAt;
      const isRunning = job.outcomes.get(id) === "pending" && mayBeRunning(job, now);
      if (predatesStart && isRunning) jobs.noteSilent(job.header.jid, [id], "uncertain");
    }
  }

  bus.on("event", ({ tag, data }) => {
    const [, subject, name = "", kind] = OF_INTEREST.exec(tag) ?? [];
    if (!subject) return;
    attempt(() => {
      if (subject === "minion") return kind === "start" && noteStart(name);
      if (subject === "batch" && kind !== "new") return fleet.whenLoaded(() => noteEndOfBatch(name));
      const event = Fields.parse(data);
      if (!event) return;
      if (subject === "batch") return noteBatch(event);
      if (kind === "delivery") return noteDelivery(name, event);
      const entry = kind === "new" && jobEntry(event, Date.now());
      if (entry) fleet.add(entry);
    });
  });
}
