// How long to wait for a job's targets, and what to ask meanwhile.
import type { Config } from "../config/config.js";
import type { BusEvent } from "../events/frames.js";
import { pyTruthy } from "../python-compat/builtins.js";
import { type Dict, isDict } from "../python-compat/value.js";
import { BrineError } from "../util/errors.js";
import { dataOf, type JobTag } from "./job-tags.js";
import type { JobTargets, ReportedState } from "./job-targets.js";
import type { SyndicReports } from "./syndic-reports.js";

const SHORTEST_POLL_MS = 1000;
/** A job with a far deadline is followed through a restart of the master, but not through an outage. */
const LONGEST_OUTAGE_MS = 120_000;

export type States = Map<string, ReportedState>;

/** What a watch needs of its session. */
export interface WatchLink {
  config: Config;
  /** Publishes `saltutil.find_job`, and hands its events to `onEvent` until it is released. */
  askWhoRuns(
    ids: string[] | "*",
    waitMs: number,
    onEvent: (tag: JobTag, event: BusEvent) => void,
  ): Promise<{ dropped: string[]; release(): void }>;
  /**
   * The targets that have not returned. First the master gives up those of `giveUp` that it has not sent the job, or
   * with `true` all that are silent. A stock master cannot be asked.
   */
  askStates: ((giveUp?: string[] | true) => Promise<States>) | undefined;
}

export interface WatchPlan {
  jid: string;
  /** From sending a minion the job to asking whether it still runs it, and from then to counting it as silent. */
  timeoutMs: number;
  gatherMs: number;
  /** When to have the master give up absent minions. Undefined for a job that waits, and for one that is only followed. */
  deadlineMs: number | undefined;
  /** For each resource, the minion that runs its jobs. */
  managers: Dict;
  /** The ids of a target that names its minions one by one. */
  named: string[] | undefined;
}

/** What a watch needs of its job. */
export interface Watched {
  readonly targets: JobTargets;
  readonly syndics: SyndicReports;
  isStopped(): boolean;
  /** How often something has happened after which the master may know more than its events have said. */
  upsets(): number;
  notify(): void;
  wait(durationMs: number, isOver: () => boolean): Promise<void>;
  /** Resolves once someone reads the job's returns. Until then the job keeps no program alive. */
  untilRead(): Promise<void>;
}

export class JobWatch {
  /** The master's last answer, unless it has failed to give one since. */
  states: States | undefined;
  readonly #job: Watched;
  readonly #link: WatchLink;
  readonly #plan: WatchPlan;
  /** Nobody knows how many minions the syndics have, so even a full count waits this long for them. */
  readonly #syndicMs: number;
  readonly #roundMs: number;
  readonly #deadline: number;
  #lastRunningAt = Number.NEGATIVE_INFINITY;
  #awaySince: number | undefined;

  constructor(job: Watched, link: WatchLink, plan: WatchPlan) {
    const { order_masters, syndic_wait } = link.config.salt;
    this.#job = job;
    this.#link = link;
    this.#plan = plan;
    this.#syndicMs = order_masters ? syndic_wait * 1000 : 0;
    this.#roundMs = plan.gatherMs + this.#syndicMs;
    this.#deadline = performance.now() + (plan.deadlineMs ?? Number.POSITIVE_INFINITY);
  }

  /** Resolves when no further return is expected. */
  async run(): Promise<void> {
    const job = this.#job;
    const { targets } = job;
    const { timeoutMs, deadlineMs } = this.#plan;
    const whileAnySent = (until: number) => job.wait(until - performance.now(), () => !targets.anySent);
    const isOver = () => job.isStopped() || targets.awaited.size === 0;
    await this.#hearSyndics();
    for (;;) {
      await whileAnySent(targets.lastSentAt + timeoutMs);
      if (isOver()) return;
      targets.hasUnasked = false;
      if (targets.anySent && (await this.#askWhoRuns())) continue;
      await whileAnySent(this.#lastRunningAt + timeoutMs);
      if (isOver()) return;
      await this.#awaitAbsent();
      if (!targets.hasUnasked) break;
    }
    if (!isOver() && deadlineMs !== undefined) await this.#refresh(true);
  }

  /** True if there is a reason to ask again. */
  async #askWhoRuns(): Promise<boolean> {
    const { targets } = this.#job;
    const [answered, running] = [new Set<string>(), new Set<string>()];
    const onAnswer = ({ kind }: JobTag, event: BusEvent) => {
      if (!kind.startsWith("ret/")) return;
      const [id, answer] = [kind.slice("ret/".length), dataOf(event).get("return")];
      answered.add(id);
      if (isDict(answer) && pyTruthy(answer)) {
        running.add(id);
        this.#lastRunningAt = performance.now();
      }
      this.#job.notify();
    };
    // Salt never runs `saltutil.find_job` on a resource, so the minion that manages it is asked.
    const minionOf = (id: string) => String(this.#plan.managers.get(id) ?? id);
    const asked = targets.sent;
    const minions = [...new Set(asked.map(minionOf))];
    // A minion that runs the job can take longer to reconnect than to answer.
    const longestMs = Math.max(this.#roundMs, this.#link.config.brine.publish.hold_seconds * 1000);
    const question = await this.#tolerating(() => this.#link.askWhoRuns(minions, longestMs, onAnswer));
    await this.#job.wait(this.#roundMs, () => !targets.anySent);
    if (!question) return true;
    const areBack = () => question.dropped.every((id) => answered.has(id) || targets.returned.has(id));
    await this.#job.wait(longestMs - this.#roundMs, () => !targets.anySent || areBack());
    question.release();
    targets.noteSilent(asked.filter((id) => !running.has(minionOf(id))));
    return asked.some((id) => targets.awaited.has(id) && running.has(minionOf(id)));
  }

  /** Resolves when a target has got the job, or the master waits for none any longer. */
  async #awaitAbsent(): Promise<void> {
    const job = this.#job;
    const { targets } = job;
    const { waiting, gone } = targets;
    const isDue = () => waiting.size === gone.size || performance.now() >= this.#deadline;
    const pollMs = Math.max(SHORTEST_POLL_MS, this.#plan.gatherMs);
    const givesUp = this.#plan.deadlineMs !== undefined;
    while (this.#link.askStates && !job.isStopped() && targets.awaited.size > 0) {
      const [upsets, wasDue] = [job.upsets(), isDue()];
      await this.#refresh(givesUp && wasDue ? [...waiting] : undefined);
      if (targets.hasUnasked || (this.states && waiting.size === 0)) return;
      if (!givesUp) await job.untilRead();
      const hasNews = () =>
        targets.hasUnasked || targets.awaited.size === 0 || job.upsets() !== upsets || isDue() !== wasDue;
      await job.wait(wasDue ? pollMs : Math.min(pollMs, this.#deadline - performance.now()), hasNews);
    }
  }

  async #refresh(giveUp?: string[] | true): Promise<void> {
    const { askStates } = this.#link;
    if (!askStates) return;
    this.states = undefined;
    this.states = await this.#tolerating(() => askStates(giveUp));
    if (this.states) this.apply(this.states);
  }

  apply(states: States): void {
    const { targets, syndics } = this.#job;
    for (const id of [...targets.awaited]) {
      // This master does not know what the one below has done.
      if (syndics.syndicOf(id) === undefined) targets.noteState(id, states.get(id) ?? { state: "returned" });
    }
  }

  /** Undefined while the master may just be restarting. */
  async #tolerating<Answer>(ask: () => Promise<Answer>): Promise<Answer | undefined> {
    try {
      const answer = await ask();
      this.#awaySince = undefined;
      return answer;
    } catch (cause) {
      if (!(cause instanceof BrineError)) throw cause;
      const now = performance.now();
      this.#awaySince ??= now;
      this.states = undefined;
      const patientUntil = Math.min(this.#deadline, this.#awaySince + LONGEST_OUTAGE_MS);
      if (now > Math.max(patientUntil, this.#awaySince + this.#roundMs)) throw lostMaster(this.#plan.jid, cause);
      return undefined;
    }
  }

  /** A syndic below which nothing matches is as silent as one that is down, so it is sent a job that must match. */
  async #hearSyndics(): Promise<void> {
    const job = this.#job;
    const { syndics, targets } = job;
    if (this.#syndicMs > 0) await job.wait(this.#syndicMs, () => false);
    if (this.#plan.named?.every((id) => targets.awaited.has(id) || targets.returned.has(id))) return;
    const onEvent = ({ syndic }: JobTag) => {
      if (syndic !== undefined) syndics.heardFrom(syndic);
      job.notify();
    };
    // Asking every minion is the last resort: the ones known to be below it may have been deleted since.
    for (const ids of [syndics.knownBelowUnheard, "*" as const]) {
      if (job.isStopped() || syndics.allHeard || ids.length === 0) continue;
      const waitMs = ids === "*" ? this.#roundMs : this.#syndicMs;
      const question = await this.#link.askWhoRuns(ids, waitMs, onEvent).catch((cause) => {
        throw lostMaster(this.#plan.jid, cause);
      });
      await job.wait(waitMs, () => syndics.allHeard);
      question.release();
    }
    // Until the deadline, a syndic that has just dropped may still be sent the job.
    if (this.#plan.deadlineMs !== undefined) await job.wait(this.#deadline - performance.now(), () => syndics.allHeard);
    if (!job.isStopped()) syndics.giveUpOnUnheard();
  }
}

function lostMaster(jid: string, cause: unknown): unknown {
  if (!(cause instanceof BrineError)) return cause;
  return new BrineError("MASTER_LOST", `stopped waiting for job ${jid}: ${cause.message}`, {
    remedy: `The minions may still be running it. Look it up later with "brine-run jobs.lookup_jid ${jid}".`,
    cause,
  });
}
