import { LRUCache } from "lru-cache";
import type { EventBus } from "../../events/bus.js";
import { type ThrottledLog, throttled } from "../../observability/log.js";
import type { Counter } from "../../observability/metrics.js";
import type { Runtime } from "../../observability/runtime.js";
import type { JobCache } from "../cache.js";
import type { JobFacts } from "./changes.js";
import type { DeliveryLog } from "./log.js";
import type { Outcome } from "./record.js";
import type { DidNotRunReason, TargetState, UncertainReason, Verdict } from "./states.js";
import { type CaughtUpReason, DID_NOT_RUN_REASONS, explain, UNCERTAIN_REASONS } from "./states.js";
import { encodeLine, type StoredLine, updateState } from "./stored.js";

/** Keeps an event far below `max_event_size`. */
const IDS_PER_EVENT = 1000;
const IDS_PER_LOG_LINE = 10;
const RECENT = { jobs: 1000, targets: 200_000 };
/** Linux gives up on a connection that takes no data after about 15 minutes, if nothing ends it sooner. */
const DEAD_LINK_MS = 20 * 60_000;

export interface ReportParts extends Runtime {
  bus: Pick<EventBus, "fire">;
  jobCache: JobCache;
  role: { readonly delivery: Pick<DeliveryLog, "shareOutcome"> };
}

/** Tells what became of each target: in the job cache, on the event bus, in the counters and in the log. */
export class Reports {
  /** The settled targets of the latest jobs, since a late return changes them, and the job cache may have failed. */
  readonly #recent = new LRUCache<string, Map<string, TargetState>>({
    max: RECENT.jobs,
    maxSize: RECENT.targets,
    sizeCalculation: ({ size }) => Math.min(size + 1, RECENT.targets),
  });
  /** Jobs that ended with `no-return` on a link that may yet turn out to have been dead. */
  readonly #unreturned = new LRUCache<string, true>({ max: RECENT.jobs, ttl: DEAD_LINK_MS });
  /** By jid, the minions whose returns the job cache did not keep. */
  readonly #unstored = new Map<string, string[]>();
  readonly #missed: Counter;
  readonly #caughtUp: Counter;
  readonly #warn: ThrottledLog;
  readonly #parts: ReportParts;

  constructor(parts: ReportParts) {
    this.#parts = parts;
    const { metrics, log } = parts;
    this.#warn = throttled(log);
    const missedHelp = "Targets that did not run a job, or are uncertain.";
    this.#missed = metrics.counter("brine_job_targets_missed_total", missedHelp, ["state", "reason"]);
    const caughtUpHelp = "Targets that were sent a job late, or again.";
    this.#caughtUp = metrics.counter("brine_job_targets_caught_up_total", caughtUpHelp, ["reason"]);
    // A series that first appears with a count shows no increase.
    for (const reason of DID_NOT_RUN_REASONS) this.#missed.labels("did-not-run", reason).inc(0);
    for (const reason of UNCERTAIN_REASONS) if (reason !== "no-return") this.#missed.labels("uncertain", reason).inc(0);
    for (const reason of ["late", "again"]) this.#caughtUp.labels(reason).inc(0);
  }

  recent(jid: string): Iterable<[id: string, TargetState]> {
    this.storeReturned();
    return this.#recent.peek(jid) ?? [];
  }

  /** Every master stores an outcome, and the one that caused it announces it. */
  report({ verdicts, toWrite, late, again }: Outcome, own: boolean): void {
    for (const { job, ids, verdict } of verdicts) {
      this.#store(job.jid, ids, verdict, own);
      if (job.quiet) continue;
      if (verdict.reason === "no-return") this.#unreturned.set(job.jid, true);
      if (own) this.#announce(job.jid, ids, verdict);
    }
    if (!toWrite || toWrite.quiet || !own) return;
    this.#announceCatchUp(toWrite.jid, late, "late");
    this.#announceCatchUp(toWrite.jid, again, "again");
  }

  /** For targets that never came into the record: the job was turned away, or their turn in a batch did not come. */
  noteUnsent(job: Pick<JobFacts, "jid" | "quiet">, ids: readonly string[], reason: DidNotRunReason = "not-sent"): void {
    const { jid, quiet } = job;
    const verdict = { state: "did-not-run", reason } as const;
    this.#store(jid, ids, verdict);
    if (!quiet) this.#announce(jid, ids, verdict);
  }

  /** A caller has stopped waiting for minions that were thought to be running its job. By default, for all of them. */
  noteUnanswered(jid: string, asked?: ReadonlySet<string>): void {
    this.#doubt(jid, asked, "no-answer");
  }

  /** A link that has swallowed a job is often found dead only after the job's deadline. */
  noteBrokenLinks(ids: ReadonlySet<string>): void {
    for (const jid of this.#unreturned.keys()) this.#doubt(jid, ids, "disconnected");
  }

  noteReturn(jid: string, id: string, { isStored, wasOpen }: { isStored: boolean; wasOpen: boolean }): void {
    const states = this.#recent.peek(jid);
    const known = states?.get(id);
    if (known?.state === "returned" || !(known || wasOpen)) return;
    if (known?.state === "did-not-run")
      this.#warn("ran", { jid, id }, "a minion returned for a job that it was not sent");
    if (known) states?.set(id, { state: "returned" });
    if (!isStored && !this.#unstored.get(jid)?.push(id)) this.#unstored.set(jid, [id]);
  }

  storeReturned(): void {
    for (const [jid, ids] of this.#unstored) this.#store(jid, ids, { state: "returned" }, false);
    this.#unstored.clear();
  }

  /** False if it could not be written. */
  append(jid: string, line: StoredLine, own = true): boolean {
    const text = encodeLine(line);
    if (own) this.#parts.role.delivery.shareOutcome(jid, text);
    return this.#parts.jobCache.appendDelivery(jid, text);
  }

  #doubt(jid: string, among: ReadonlySet<string> | undefined, reason: UncertainReason): void {
    const states = this.#recent.peek(jid);
    if (!states) return;
    const candidates = among && among.size < states.size ? among : states;
    const ids = [...candidates.keys()].filter(
      (id) => states.get(id)?.reason === "no-return" && (among?.has(id) ?? true),
    );
    if (ids.length === 0) return;
    const verdict = { state: "uncertain", reason } as const;
    this.#store(jid, ids, verdict);
    this.#announce(jid, ids, verdict);
  }

  #store(jid: string, ids: readonly string[], state: TargetState, own = true): void {
    const states = this.#recent.get(jid) ?? new Map<string, TargetState>();
    for (const id of ids) updateState(states, id, state);
    // The cache measures an entry only when it is new.
    this.#recent.delete(jid);
    this.#recent.set(jid, states);
    this.append(jid, { ...state, ids }, own);
  }

  #announce(jid: string, ids: readonly string[], { state, reason }: Verdict): void {
    // Any job that outlasts its deadline ends so.
    if (reason === "no-return") return;
    this.#missed.labels(state, reason).inc(ids.length);
    const facts = { jid, state, reason, count: ids.length, ids: ids.slice(0, IDS_PER_LOG_LINE) };
    this.#warn(reason, facts, state === "uncertain" ? "minions may have missed a job" : "minions did not run a job");
    this.#fire(jid, ids, state, reason);
  }

  #announceCatchUp(jid: string, ids: readonly string[], reason: CaughtUpReason): void {
    if (ids.length > 0) this.#caughtUp.labels(reason).inc(ids.length);
    this.#fire(jid, ids, "sent", reason);
  }

  /** Not `minions`, which Salt's client would add to those that it expects. */
  #fire(jid: string, all: readonly string[], state: TargetState["state"], reason: string): void {
    for (let from = 0; from < all.length; from += IDS_PER_EVENT) {
      const ids = all.slice(from, from + IDS_PER_EVENT);
      this.#parts.bus.fire(`salt/job/${jid}/delivery`, { jid, state, reason, detail: explain(reason), ids });
    }
  }
}
