import type { BusEvent } from "../events/frames.js";
import type { Undelivered } from "../jobs/publication.js";
import { worstRetcode } from "../jobs/retcode.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { Condition } from "../util/condition.js";
import { dataOf, type JobTag } from "./job-tags.js";
import { describeReason, JobTargets, type Unanswered } from "./job-targets.js";
import { JobWatch, type States, type WatchLink, type WatchPlan } from "./job-watch.js";
import { type PublishReply, textsIn } from "./publish.js";
import type { Notify } from "./reach.js";
import { SyndicReports } from "./syndic-reports.js";

/** A state with `fire_event` is reported under a tag of its own. */
const STATE_EVENT = /^(?:prog|state_result)\/([^/]+)\//;

export interface JobReturn {
  id: string;
  value: Value;
  /** As the minion sent it: a job of several functions has one for each. */
  retcode: Value | undefined;
  /** The outputter that the minion asks for. */
  out: string | undefined;
}

/** Hears of each state as it ends, from minions under `state_events`. */
export type OnState = (id: string, data: Dict) => void;

/** What a job needs of its session. */
export interface JobLink extends WatchLink {
  notify: Notify;
  onState: OnState | undefined;
  /** No more events are wanted, until `resume`. */
  release(): void;
  resume(): Promise<void>;
}

type Plan = Omit<WatchPlan, "jid" | "managers"> & {
  /** For a job that was published earlier: where its targets stand. */
  found?: States;
};

const storedReturns = () => import("./stored-returns.js");

/** A job that was published. It collects returns, and gives each one once, in order of arrival. */
export class Job implements AsyncIterable<JobReturn> {
  readonly jid: string | undefined;
  readonly minions: string[];
  readonly missing: string[];
  readonly syndics: SyndicReports;
  readonly targets: JobTargets;
  undelivered: Undelivered | undefined;
  /** The connection to the master was lost meanwhile, so a missing return does not show that a minion is down. */
  interrupted = false;

  readonly #link: JobLink;
  readonly #isOwn: boolean;
  #watch: JobWatch | undefined;
  /** At most one for each minion, so the fleet's size bounds it. */
  #unread: [id: string, record: Dict][] = [];
  readonly #changed = new Condition();
  #missedEvents = false;
  #upsets = 0;
  #isRead = false;
  #stopped = false;
  #ended = false;
  #failure: unknown;

  constructor(publication: PublishReply, plan: Plan, link: JobLink) {
    const { jid, minions, held, dropped, gone } = publication;
    this.jid = jid;
    this.minions = minions;
    this.missing = publication.missing;
    this.syndics = new SyndicReports(publication.syndics);
    this.targets = new JobTargets(minions, (held && link.askStates) || plan.found ? minions : dropped, gone);
    this.#link = link;
    this.#isOwn = plan.found === undefined;
    this.#run(plan, publication.managers)
      .catch((error) => {
        this.#failure = error;
      })
      .finally(() => {
        this.#ended = true;
        link.release();
        this.#changed.notify();
      });
  }

  /** The minions that have not returned, those of `missing` included. */
  get silent(): string[] {
    const { awaited, didNotRun, returned } = this.targets;
    const expected = [...awaited, ...didNotRun.keys()].sort();
    return [...new Set([...expected, ...this.missing])].filter((id) => !returned.has(id));
  }

  /** What is known of each of `silent`. Until the wait is over, one that may still return is uncertain. */
  get unanswered(): Unanswered[] {
    return this.silent.map((id) => {
      const [state, reason] = this.#verdict(id);
      return { id, state, reason, detail: describeReason(reason) };
    });
  }

  /** Stops waiting. The minions carry on. */
  stop(): void {
    this.#stopped = true;
    this.#changed.notify();
  }

  /** Has the master give up the targets that it has not sent the job, and resolves with their ids. */
  async withdraw(): Promise<string[]> {
    const { targets } = this;
    const ids = [...targets.awaited].filter((id) => this.syndics.syndicOf(id) === undefined);
    const states = ids.length > 0 ? await this.#link.askStates?.(ids) : undefined;
    if (states) this.#watch?.apply(states);
    return ids.filter((id) => targets.didNotRun.has(id));
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<JobReturn> {
    this.#isRead = true;
    this.#changed.notify();
    try {
      while (this.#unread.length > 0 || !this.#ended) {
        await this.#changed.until(() => this.#unread.length > 0 || this.#ended);
        for (const [id, record] of this.#unread.splice(0)) yield await this.#complete(id, record);
      }
      if (this.#failure !== undefined) throw this.#failure;
    } finally {
      if (!this.#ended) this.stop();
    }
  }

  /** Takes an event that is tagged with this job's id. */
  receive({ kind, syndic }: JobTag, event: BusEvent): void {
    const { targets } = this;
    if (syndic !== undefined) {
      for (const id of this.syndics.receive(syndic, kind, dataOf(event))) targets.noteSent(id);
    } else if (kind.startsWith("ret/")) {
      const data = dataOf(event);
      if (data.has("return")) this.#accept(kind.slice("ret/".length), data);
    } else if (kind === "delivery") {
      this.#noteDelivery(dataOf(event));
    } else if (kind === "undelivered" && this.#isOwn) {
      const data = dataOf(event);
      this.undelivered = { reason: String(data.get("reason")), detail: String(data.get("detail")) };
      if (this.undelivered.reason !== "uncertain") this.#stopped = true;
    } else if (kind === "new" && !this.#isOwn) {
      for (const id of textsIn(dataOf(event).get("minions"))) targets.noteSent(id);
    } else if (kind === "batch/halted") {
      this.#upsets++;
    } else if (this.#link.onState) {
      const [, id] = STATE_EVENT.exec(kind) ?? [];
      const data = id !== undefined && targets.awaited.has(id) ? dataOf(event).get("data") : undefined;
      if (id !== undefined && isDict(data)) this.#link.onState(id, data);
    }
    this.#changed.notify();
  }

  /** The bus was away, so returns may be in the job cache only. */
  noteGap(): void {
    this.interrupted = true;
    this.#missedEvents = true;
    this.targets.hasUnasked = true; // A question, or its answers, may have been lost too.
    this.#upsets++;
    this.#changed.notify();
  }

  #noteDelivery(data: Dict): void {
    const [state, reason] = [String(data.get("state")), String(data.get("reason"))];
    for (const id of textsIn(data.get("ids"))) {
      if (!this.targets.awaited.has(id) || this.syndics.syndicOf(id) !== undefined) continue;
      if (state === "sent") this.targets.noteSent(id);
      else this.targets.noteState(id, { state, reason });
    }
  }

  #verdict(id: string): [Unanswered["state"], reason: string] {
    const { order_masters, rotate_aes_key } = this.#link.config.salt;
    const givenUp = this.targets.didNotRun.get(id);
    if (givenUp !== undefined) return ["did-not-run", givenUp];
    if (this.undelivered && this.undelivered.reason !== "uncertain") return ["did-not-run", "not-sent"];
    if (this.syndics.syndicOf(id) !== undefined) return ["uncertain", "relayed"];
    if (!this.targets.awaited.has(id)) {
      if (order_masters) return ["uncertain", "relayed"];
      // Without rotation, a minion whose key was deleted can still read jobs.
      return [rotate_aes_key ? "did-not-run" : "uncertain", "no-key"];
    }
    if (!this.#link.askStates) return ["uncertain", "unrecorded"];
    if (!this.#ended || this.#stopped) return ["uncertain", "not-awaited"];
    const states = this.#watch?.states;
    if (!states) return ["uncertain", "master-away"];
    const reported = states.get(id);
    if (!reported) return ["uncertain", "return-missed"];
    const isTelling = reported.state === "uncertain" && reported.reason !== "no-return";
    return ["uncertain", (isTelling && reported.reason) || "no-answer"];
  }

  #accept(id: string, record: Dict): void {
    if (this.targets.returned.has(id)) return;
    this.targets.noteReturn(id, worstRetcode({ retcode: record.get("retcode") }) !== 0);
    this.#unread.push([id, record]);
  }

  async #complete(id: string, record: Dict): Promise<JobReturn> {
    const { config, notify } = this.#link;
    const isTrimmed = record.has("brine_trimmed");
    const whole = isTrimmed ? await (await storedReturns()).wholeReturn(config, this.jid ?? "", id) : record;
    if (!whole) notify(`the return of ${id} is above max_event_size, and this user cannot get the whole of it`);
    const [value = null, retcode, out] = ["return", "retcode", "out"].map((name) => (whole ?? record).get(name));
    return { id, value, retcode, out: typeof out === "string" ? out : undefined };
  }

  async #run(plan: Plan, managers: Dict): Promise<void> {
    const { jid, targets, syndics } = this;
    if (jid === undefined) return;
    const watched = {
      targets,
      syndics,
      isStopped: () => this.#stopped,
      upsets: () => this.#upsets,
      notify: () => this.#changed.notify(),
      wait: (durationMs: number, isOver: () => boolean) => this.#wait(durationMs, isOver),
      untilRead: () => this.#untilRead(),
    };
    this.#watch = new JobWatch(watched, this.#link, { ...plan, jid, managers });
    if (plan.found) {
      this.#watch.apply(plan.found);
      await this.#collectStored();
    } else targets.lastSentAt = performance.now();
    await this.#watch.run();
    // The master's last answer can be ahead of its events.
    if (!this.#stopped && [...targets.awaited].some((id) => this.#watch?.states?.has(id) === false)) {
      await this.#collectStored();
    }
  }

  async #untilRead(): Promise<void> {
    if (this.#isRead) return;
    this.#link.release();
    await this.#changed.until(() => this.#isRead);
    await this.#link.resume();
    this.noteGap();
  }

  async #collectStored(): Promise<void> {
    this.#missedEvents = false;
    const { cachedReturns } = await storedReturns();
    const stored = cachedReturns(this.#link.config, this.jid ?? "", [...this.targets.awaited]);
    for (const [id, record] of stored) this.#accept(id, record);
    this.#changed.notify();
  }

  async #wait(durationMs: number, isOver: () => boolean): Promise<void> {
    const until = performance.now() + durationMs;
    while (!this.#stopped) {
      const leftMs = until - performance.now();
      if (this.#missedEvents) {
        await this.#collectStored();
      } else if (isOver()) {
        return;
      } else if (leftMs > 0) {
        await this.#changed.until(() => this.#stopped || isOver() || this.#missedEvents, leftMs);
      } else {
        // After a long block on a slow terminal the timer fires first, with returns still unread in the socket.
        const before = this.targets.returned.size;
        await this.#changed.pause(1).then(() => new Promise(setImmediate));
        if (this.targets.returned.size === before && !this.#missedEvents) return;
      }
    }
  }
}
