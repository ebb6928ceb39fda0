import type { Config } from "../config/config.js";
import type { BusEvent } from "../events/frames.js";
import type { Undelivered } from "../jobs/publication.js";
import { pyTruthy } from "../python-compat/builtins.js";
import { hasWildcard } from "../python-compat/glob.js";
import { type Dict, isDict, type Value } from "../python-compat/value.js";
import { Condition } from "../util/condition.js";
import { BrineError } from "../util/errors.js";
import { unpack } from "../wire/codec.js";
import type { JobTag } from "./job-tags.js";
import type { JobRequest, PublishReply } from "./publish.js";
import type { Notify } from "./reach.js";
import { SyndicReports } from "./syndic-reports.js";

export interface JobReturn {
  id: string;
  value: Value;
  /** As the minion sent it: a job of several functions has one for each. */
  retcode: Value | undefined;
  /** The outputter that the minion asks for. */
  out: string | undefined;
}

/** What a job needs of its session. */
interface JobLink {
  config: Config;
  notify: Notify;
  /** Publishes `saltutil.find_job`, and hands its events to `onEvent` until it is released. */
  askWhoRuns(ids: string[] | "*", jid: string, onEvent: Job["receive"]): Promise<{ held: boolean; release(): void }>;
  /** No more events are wanted. */
  release(): void;
}

const storedReturns = () => import("./stored-returns.js");

function dataOf(event: BusEvent): Dict {
  const data = unpack(event.data);
  return isDict(data) ? data : new Map();
}

/** A job that was published. It collects returns from then on, and gives each one once, in order of arrival. */
export class Job implements AsyncIterable<JobReturn> {
  readonly jid: string | undefined;
  readonly minions: string[];
  readonly missing: string[];
  readonly syndics: SyndicReports;
  undelivered: Undelivered | undefined;
  /** The connection to the master was lost meanwhile, so a missing return does not show that a minion is down. */
  interrupted = false;

  readonly #link: JobLink;
  readonly #awaited: Set<string>;
  readonly #returned = new Set<string>();
  /** At most one for each minion, so the fleet's size bounds it. */
  #unread: [id: string, record: Dict][] = [];
  readonly #changed = new Condition();
  #missedEvents = false;
  #stopped = false;
  #ended = false;
  #failure: unknown;

  constructor(request: JobRequest, publication: PublishReply, link: JobLink) {
    this.jid = publication.jid;
    this.minions = publication.minions;
    this.missing = publication.missing;
    this.syndics = new SyndicReports(publication.syndics);
    this.#link = link;
    this.#awaited = new Set(publication.minions);
    this.#watch(request, publication)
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
    return [...new Set([...[...this.#awaited].sort(), ...this.missing])].filter((id) => !this.#returned.has(id));
  }

  /** Stops waiting. The minions carry on. */
  stop(): void {
    this.#stopped = true;
    this.#changed.notify();
  }

  async *[Symbol.asyncIterator](): AsyncGenerator<JobReturn> {
    try {
      while (this.#unread.length > 0 || !this.#ended) {
        await this.#changed.until(() => this.#unread.length > 0 || this.#ended);
        for (const [id, record] of this.#unread.splice(0)) yield await this.#complete(id, record);
      }
      if (this.#failure !== undefined) throw this.#failure;
    } finally {
      this.stop();
    }
  }

  /** Takes an event that is tagged with this job's id. */
  receive({ kind, syndic }: JobTag, event: BusEvent): void {
    if (syndic !== undefined) {
      const below = this.syndics.receive(syndic, kind, dataOf(event));
      for (const id of below) if (!this.#returned.has(id)) this.#awaited.add(id);
      this.#changed.notify();
    } else if (kind.startsWith("ret/")) {
      const data = dataOf(event);
      if (data.has("return")) this.#accept(kind.slice("ret/".length), data);
    } else if (kind === "undelivered") {
      const data = dataOf(event);
      this.undelivered = { reason: String(data.get("reason")), detail: String(data.get("detail")) };
      if (this.undelivered.reason !== "uncertain") this.stop();
    }
  }

  /** The bus was away, so returns may be in the job cache only. */
  noteGap(): void {
    this.interrupted = true;
    this.#missedEvents = true;
    this.#changed.notify();
  }

  #accept(id: string, record: Dict): void {
    if (this.#returned.has(id)) return;
    this.#returned.add(id);
    this.#awaited.delete(id);
    this.#unread.push([id, record]);
    this.#changed.notify();
  }

  async #complete(id: string, record: Dict): Promise<JobReturn> {
    const { config, notify } = this.#link;
    const isTrimmed = record.has("brine_trimmed");
    const whole = isTrimmed ? await (await storedReturns()).wholeReturn(config, this.jid ?? "", id) : record;
    if (!whole) notify(`the return of ${id} is above max_event_size, and this user cannot get the whole of it`);
    const [value = null, retcode, out] = ["return", "retcode", "out"].map((name) => (whole ?? record).get(name));
    return { id, value, retcode, out: typeof out === "string" ? out : undefined };
  }

  async #watch(request: JobRequest, { held, managers }: PublishReply): Promise<void> {
    const { jid } = this;
    if (jid === undefined) return;
    const { salt, brine } = this.#link.config;
    const timeoutMs = (request.timeoutSeconds ?? salt.timeout) * 1000;
    const gatherMs = (request.gatherSeconds ?? salt.gather_job_timeout) * 1000;
    // The timeout does not run while the master holds the job. The first return shows that the hold is over.
    const holdMs = brine.publish.hold_seconds * 1000;
    if (held) await this.#wait(jid, holdMs, () => this.#returned.size > 0);
    // Nobody knows how many minions the syndics have, so even a full count waits for them.
    const syndicMs = salt.order_masters ? salt.syndic_wait * 1000 : 0;
    if (syndicMs > 0) await this.#wait(jid, syndicMs, () => false);
    const timeoutAt = performance.now() + timeoutMs - syndicMs;
    const roundMs = (isHeld?: boolean) => gatherMs + syndicMs + (isHeld ? holdMs : 0);
    if (!this.syndics.allHeard && !this.#isFullyNamed(request)) await this.#checkSyndics(jid, syndicMs, roundMs);
    await this.#wait(jid, timeoutAt - performance.now());

    let runningUntil = 0;
    let masterWasAway = false;
    while (!this.#stopped && this.#awaited.size > 0) {
      let someoneRuns = false;
      const onAnswer = ({ kind }: JobTag, event: BusEvent) => {
        const answer = kind.startsWith("ret/") ? dataOf(event).get("return") : undefined;
        if (!isDict(answer) || !pyTruthy(answer)) return;
        someoneRuns = true;
        runningUntil = performance.now() + timeoutMs;
      };
      // Salt never runs `saltutil.find_job` on a resource, so the minion that manages it is asked.
      const asked = new Set([...this.#awaited].map((id) => String(managers.get(id) ?? id)));
      const question = await this.#link.askWhoRuns([...asked], jid, onAnswer).catch((cause) => {
        // One round of grace lets a job outlive a restart of the master.
        if (masterWasAway) throw lostMaster(jid, cause);
      });
      masterWasAway = !question;
      await this.#wait(jid, roundMs(question?.held));
      question?.release();
      if (!someoneRuns && !masterWasAway) break;
    }
    await this.#wait(jid, runningUntil - performance.now());
  }

  /** Whether the target names its minions one by one, and each has been found. */
  #isFullyNamed({ tgt, tgtType }: JobRequest): boolean {
    if (tgtType !== "list" && (tgtType !== "glob" || hasWildcard(String(tgt)))) return false;
    return [tgt].flat().every((id) => this.#awaited.has(id) || this.#returned.has(id));
  }

  /** A syndic below which nothing matches is as silent as one that is down, so it is sent a job that must match. */
  async #checkSyndics(jid: string, syndicMs: number, roundMs: (isHeld: boolean) => number): Promise<void> {
    const { syndics } = this;
    const onEvent = ({ syndic }: JobTag) => {
      if (syndic !== undefined) syndics.heardFrom(syndic);
      this.#changed.notify();
    };
    // Asking every minion is the last resort: the ones known to be below it may have been deleted since.
    for (const ids of [syndics.knownBelowUnheard, "*" as const]) {
      if (this.#stopped || syndics.allHeard || ids.length === 0) continue;
      const question = await this.#link.askWhoRuns(ids, jid, onEvent).catch((cause) => {
        throw lostMaster(jid, cause);
      });
      await this.#wait(jid, ids === "*" ? roundMs(question.held) : syndicMs, () => syndics.allHeard);
      question.release();
    }
    if (!this.#stopped) syndics.giveUpOnUnheard();
  }

  async #wait(jid: string, durationMs: number, isOver = () => this.#awaited.size === 0): Promise<void> {
    const until = performance.now() + durationMs;
    while (!this.#stopped && !isOver()) {
      const leftMs = until - performance.now();
      if (this.#missedEvents) {
        this.#missedEvents = false;
        const { cachedReturns } = await storedReturns();
        for (const [id, record] of cachedReturns(this.#link.config, jid, [...this.#awaited])) this.#accept(id, record);
      } else if (leftMs > 0) {
        await this.#changed.until(() => this.#stopped || isOver() || this.#missedEvents, leftMs);
      } else {
        // After a long block on a slow terminal the timer fires first, with returns still unread in the socket.
        const before = this.#returned.size;
        await this.#changed.pause(1).then(() => new Promise(setImmediate));
        if (this.#returned.size === before && !this.#missedEvents) return;
      }
    }
  }
}

function lostMaster(jid: string, cause: unknown): unknown {
  if (!(cause instanceof BrineError)) return cause;
  return new BrineError("MASTER_LOST", `stopped waiting for job ${jid}: ${cause.message}`, {
    remedy: `The minions may still be running it. Look it up later with "brine-run jobs.lookup_jid ${jid}".`,
    cause,
  });
}
