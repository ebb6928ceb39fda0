import type { AccessKeys } from "../../auth/access-keys.js";
import type { AcceptedKey, MinionKeys } from "../../keys/minion-keys.js";
import { attempting } from "../../observability/log.js";
import { repeat } from "../../observability/runtime.js";
import type { Departure, PublishPort } from "../../transport/publish/port.js";
import { BrineError } from "../../util/errors.js";
import type { Crypticle } from "../../wire/crypticle.js";
import type { Fields } from "../../wire/fields.js";
import { type JobRecord, type JobSender, reportUndelivered, type Undelivered } from "../publication.js";
import type { ReturnStore } from "../return-store.js";
import { Admissions } from "./admissions.js";
import type { Change, GiveUp, NewJob } from "./changes.js";
import { excessJobs, refusalToWait, sizeOf } from "./limits.js";
import { type DeliveryLog, fingerprint, linkName, shortDigest } from "./log.js";
import { type Job, silentIds } from "./model.js";
import { describeJob, gatherMs, type Order, type Prospects } from "./new-job.js";
import { Probes } from "./probes.js";
import { Questions } from "./questions.js";
import type { Outcome } from "./record.js";
import { type ReportParts, Reports } from "./reports.js";
import { OpenRights, type RightsParts } from "./rights.js";
import { type StandInParts, StandIns } from "./stand-ins.js";
import type { TargetState, WaitingJob } from "./states.js";
import { readDelivery } from "./stored.js";

const REVIEW_MS = 200;
const REVIEW_RIGHTS_MS = 2000;
/** Answers to a probe that come this close together share one write, and so one flush. */
const GATHER_MS = 20;

interface Parts extends ReportParts, RightsParts, StandInParts {
  role: JobSender & { delivery: DeliveryLog };
  publisher: PublishPort;
  keys: MinionKeys;
  accessKeys: Pick<AccessKeys, "masterUser">;
  returnStore: ReturnStore;
  managerOf(id: string): string | undefined;
}

/** Owns each job from its acceptance until every target is settled or its deadline has passed. */
export class Deliveries {
  readonly reports: Reports;
  readonly #log: DeliveryLog;
  readonly #standIns: StandIns;
  readonly #admissions: Admissions;
  readonly #probes: Probes;
  readonly #rights: OpenRights;
  readonly #questions = new Questions();
  /** By `ref`, for the jobs whose callers have yet to hear that they left. */
  readonly #onClosed = new Map<string, (job: Job) => void>();
  readonly #toReview = new Set<string>();
  readonly #answered = new Set<string>();
  #gathering: NodeJS.Timeout | undefined;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    const { config, role, publisher, keys, returnStore, jobCache } = parts;
    const log = role.delivery;
    this.#log = log;
    this.reports = new Reports(parts);
    this.#standIns = new StandIns(parts, log);
    this.#admissions = new Admissions({ ...parts, log, standIns: this.#standIns });
    this.#probes = new Probes({ config, log, newJid: () => role.newJid(), masterUser: parts.accessKeys.masterUser });
    this.#rights = new OpenRights(parts, log, (job, ids) =>
      this.#giveUp([job], { ids, reason: "not-permitted", written: "no-return" }, job.waits),
    );

    log.on("applied", (change, outcome, own) => this.#follow(change, outcome, own));
    publisher.requireAdmission();
    publisher.on("subscribed", (subscribers) => this.#admissions.receive(subscribers));
    publisher.on("departed", (departures) => this.#noteDepartures(departures));
    returnStore.on("return", (jid, id, load, isStored) => this.#noteReturn(jid, id, load, isStored));
    returnStore.on("probe", (jid, id) => this.#noteProbeAnswer(jid, id));
    keys.on("revoked", ({ id }) => this.#revoke([id]));
    keys.once("loaded", () => this.#revokeOutdated());
    jobCache.keptJids = () => this.#waiting().map(({ jid }) => jid);
    parts.onStop(() => {
      clearTimeout(this.#gathering);
      this.reports.storeReturned();
    });

    log.on("opened", () => this.#takeUpRecord());
    log.open();
    this.#takeUpRecord();
  }

  /** Called once the event bus is open, since deadlines may have passed while the master was down. */
  start(): void {
    repeat(this.#parts, { what: "review the open jobs", pauseMs: REVIEW_MS, run: () => this.#review() });
    const what = "check the rights behind the open jobs";
    repeat(this.#parts, { what, firstAfterMs: 0, pauseMs: REVIEW_RIGHTS_MS, run: () => this.#rights.review() });
  }

  /** `delivery` resolves when the job has left or is kept, or with the reason that it will never be sent. */
  send(
    order: Order,
    record: JobRecord,
    isAbandoned: boolean,
  ): Prospects & { delivery: Promise<Undelivered | undefined> } {
    const { config, keys, publisher, managerOf } = this.#parts;
    const known = { config, keys, publisher, managerOf, record: this.#log.record, standIns: this.#standIns };
    const { job, dropped, gone } = describeJob(known, order, record.minions);
    const deadlineMs = (job.holdUntil ?? job.deadline) - job.acceptedAt;
    if (order.asksAbout !== undefined) this.#noteQuestion(order, order.asksAbout, record.minions);
    return { deadlineMs, dropped, gone, resources: job.resources, delivery: this.#send(job, record, isAbandoned) };
  }

  /** Resolves when the sign-in is on record, which must be before the minion has its reply. */
  async noteSignIn({ id, digest }: AcceptedKey, token: Buffer | undefined, shared: Crypticle): Promise<void> {
    const key = fingerprint(shared);
    // A probe may have been sealed with a key that it can no longer get.
    if (this.#log.record.minions.get(id)?.key !== key) this.#probes.forget(id);
    const facts = { id, at: Date.now(), keyDigest: shortDigest(digest), runsRepeats: this.#standIns.runsRepeats(id) };
    await this.#log.commit({ type: "sign-in", ...facts, key, token: token && fingerprint(token) });
  }

  /** A minion whose key is pending asks every few seconds, so it subscribes soon after the key is accepted. */
  notePending(id: string): void {
    void this.#log.commit({ type: "expect", ids: [id], at: Date.now() });
  }

  /**
   * Sends a job to no more of `ids`, or of all targets. Those that were written to stay open, unless `written` is set.
   * False if that could not be recorded. Jobs that wait are left alone.
   */
  async giveUp(
    jid: string,
    options: { ids?: readonly string[]; written?: boolean; reason?: "cancelled" | "not-permitted" },
  ) {
    const { ids, written, reason } = options;
    const syncing = this.#log.sync();
    if (syncing && !(await syncing)) return false;
    const jobs = this.#log.record.jobsOf(jid).filter(({ waits }) => !waits);
    const hasStoppedWaiting = written && !reason;
    // Those that are still open may be known to run it.
    if (hasStoppedWaiting) this.reports.noteUnanswered(jid, ids && new Set(ids));
    const verdict = hasStoppedWaiting ? "no-answer" : written ? "no-return" : undefined;
    return jobs.length === 0 || this.#giveUp(jobs, { ids, reason, written: verdict });
  }

  async cancel(jid: string, only?: readonly string[]): Promise<{ cancelled: string[]; sent: string[] }> {
    await this.#requireSync();
    const jobs = this.#log.record.jobsOf(jid).filter(({ waits }) => waits);
    if (jobs.length === 0) throw new BrineError("NO_SUCH_WAITING_JOB", `no job ${jid} is waiting for a minion`);
    const before = [...this.#log.record.statesOf(jid)].map(([id]) => id);
    if (!(await this.#giveUp(jobs, { ids: only, reason: "cancelled", written: "no-return" }, true))) {
      throw new BrineError(
        "DELIVERY_UNRECORDED",
        `job ${jid} still waits: the change could not be stored (${this.#log.fault})`,
      );
    }
    const [settled, open] = [new Map(this.reports.recent(jid)), new Map(this.#log.record.statesOf(jid))];
    const ended = before.filter((id) => !open.has(id)).sort();
    const isCancelled = (id: string) => settled.get(id)?.state === "did-not-run";
    return { cancelled: ended.filter(isCancelled), sent: ended.filter((id) => !isCancelled(id)) };
  }

  /** What this master knows of a job's targets beyond the job cache. */
  liveStatesOf(jid: string): [id: string, TargetState][] {
    return [...this.reports.recent(jid), ...this.#log.record.statesOf(jid)];
  }

  statesOf(jid: string): Map<string, TargetState> | undefined {
    return readDelivery(this.#parts.jobCache, jid, this.liveStatesOf(jid));
  }

  userOf(jid: string): string | undefined {
    const user = this.#log.record.jobsOf(jid)[0]?.user ?? this.#parts.jobCache.job(jid)?.get("user");
    return typeof user === "string" ? user : undefined;
  }

  async waitingJobs(): Promise<WaitingJob[]> {
    await this.#requireSync();
    return this.#waiting().map((job) => {
      const { jid, fun, user, acceptedAt, deadline } = job;
      const ids = (isWritten: boolean) =>
        [...job.recipients.values()]
          .flatMap((each) => (Boolean(each.write) === isWritten ? silentIds(each) : []))
          .sort();
      return { jid, fun, user, acceptedAt, deadline, bytes: sizeOf(job), waiting: ids(false), sent: ids(true) };
    });
  }

  #takeUpRecord(): void {
    if (this.#parts.keys.loaded) this.#revokeOutdated();
    // The last returns before a SIGKILL are in the job cache only.
    const attempt = attempting(this.#parts.log, "cannot read the returns of an open job", "warn");
    for (const { jid } of [...this.#log.record.jobs.values()]) attempt(() => this.#noteStoredReturns(jid));
    this.#rights.takeUp();
  }

  async #requireSync(): Promise<void> {
    if ((await this.#log.sync()) !== false) return;
    throw new BrineError(
      "CLUSTER_NOT_IN_STEP",
      `this master cannot tell which jobs wait: ${this.#log.fault ?? "NATS is slow"}`,
    );
  }

  async #send(job: NewJob, record: JobRecord, isAbandoned: boolean): Promise<Undelivered | undefined> {
    const { config, role, publisher } = this.#parts;
    let wasRecorded = false;
    const expired = new Promise<Undelivered | undefined>((resolve) => {
      this.#onClosed.set(job.ref, ({ hasLeft }) => {
        wasRecorded = true;
        const why = publisher.unreadyReason ?? role.holdReason ?? "other jobs were ahead of it";
        const detail = `waited ${Math.round((Date.now() - job.acceptedAt) / 1000)} s: ${why}`;
        resolve(hasLeft ? undefined : { reason: "expired", detail });
      });
    });
    let refusal = job.waits ? refusalToWait(config, this.#waiting(), job) : undefined;
    if (isAbandoned) refusal = { reason: "expired", detail: "its caller had given up waiting" };
    const failure = refusal ?? (await Promise.race([this.#log.send(job, record), expired]));
    this.#onClosed.delete(job.ref);
    if (!failure) return undefined;
    const open = this.#log.record.jobs.get(job.ref);
    if (failure.reason !== "uncertain") {
      // "Never left" must stay true after a restart.
      if (open && !(await this.#giveUp([open], { reason: "not-sent", written: "no-return" }))) return undefined;
      if (!open && !wasRecorded) this.reports.noteUnsent(job, record.minions);
    }
    reportUndelivered(this.#parts.bus, job.jid, failure);
    return failure;
  }

  #noteDepartures(departures: readonly Departure[]): void {
    const links = departures.map(({ subscriber, lastWritten, reason }) => {
      return { name: linkName(this.#log, subscriber), lastWritten, wasMisnamed: reason === "misnamed" || undefined };
    });
    void this.#log.commit({ type: "unsubscribe", links, at: Date.now() });
    const broken = departures.filter(({ reason }) => reason !== "dropped");
    this.reports.noteBrokenLinks(new Set(broken.flatMap(({ subscriber }) => subscriber.id ?? [])));
  }

  #noteQuestion({ jid, deadlineMs }: Order, about: string, ids: readonly string[]): void {
    const [dueAt, isLastWord] = [Date.now() + gatherMs(this.#parts.config), deadlineMs === undefined];
    this.#questions.add(jid, { about, unanswered: new Set(ids), dueAt, isLastWord });
    const isLater = ({ holdUntil, deadline }: Job) => holdUntil !== undefined && deadline > dueAt;
    if (isLastWord && this.#log.record.jobsOf(about).some(isLater))
      void this.#log.commit({ type: "shorten", jid: about, deadline: dueAt });
  }

  #noteReturn(jid: string, id: string, load: Fields, isStored: boolean): void {
    const { record } = this.#log;
    const wasOpen = record.isOpen(jid, id);
    if (wasOpen || this.#log.lags) this.#log.note({ type: "return", jid, ids: [id] });
    this.reports.noteReturn(jid, id, { isStored, wasOpen });
    const running = this.#questions.takeAnswer(jid, id, () => Boolean(load.fields("return")?.names().length));
    if (running !== undefined) this.#log.note({ type: "running", jid: running, id });
  }

  #noteStoredReturns(jid: string): void {
    const ids = this.#parts.jobCache.returnedIds(jid).filter((id) => this.#log.record.isOpen(jid, id));
    if (ids.length > 0) this.#log.note({ type: "return", jid, ids });
  }

  #noteProbeAnswer(jid: string, id: string): void {
    if (!this.#probes.takeAnswer(jid, id)) return;
    this.#answered.add(id);
    this.#gather();
  }

  #follow(change: Change, outcome: Outcome, own: boolean): void {
    const { verdicts, toWrite, closed, toReview } = outcome;
    if (change.type === "job" && own) this.#rights.noteAccepted(change.job);
    if (verdicts.length > 0 || toWrite) this.reports.report(outcome, own);
    for (const job of closed) {
      this.#onClosed.get(job.ref)?.(job);
      if (job.waits) this.#parts.jobCache.renew(job.jid);
    }
    if (toReview.length === 0) return;
    const haveLinksChanged =
      change.type === "subscribe" || change.type === "unsubscribe" || change.type === "disconnect";
    for (const id of toReview) {
      this.#toReview.add(id);
      if (!haveLinksChanged) continue;
      this.#probes.forget(id);
      this.#answered.delete(id);
    }
    this.#gather();
  }

  #gather(): void {
    this.#gathering ??= setTimeout(() => {
      if (this.#answered.size > 0) void this.#prove([...this.#answered]);
      const here = [...this.#toReview].filter((id) => this.#parts.publisher.subscribersNamed(id).length > 0);
      this.#answered.clear();
      this.#toReview.clear();
      this.#gathering = undefined;
      this.#log.catchUp(here);
      this.#probes.review(here);
    }, GATHER_MS).unref();
  }

  async #prove(ids: string[]): Promise<void> {
    if (!(await this.#log.commit({ type: "prove", ids }))) this.#probes.review(ids);
  }

  async #review(): Promise<void> {
    const { config } = this.#parts;
    const [{ record }, now] = [this.#log, Date.now()];
    this.#admissions.admitDue();
    this.#probes.retryDue();
    this.reports.storeReturned();
    const due = [...record.jobs.values()].filter(({ deadline }) => deadline <= now);
    if (due.length > 0) await this.#giveUp(due, { written: "no-return" });
    const excess = excessJobs(config, record.jobs.values());
    if (excess.length > 0) await this.#giveUp(excess, { reason: "overflow", written: "no-return" });
    for (const { about, unanswered } of this.#questions.takeDue(now)) this.reports.noteUnanswered(about, unanswered);
    const [earliest = now] = record.expected.values();
    const before = now - config.brine.publish.absent_seconds * 1000;
    if (earliest < before) await this.#log.commit({ type: "lapse", before });
  }

  #giveUp(jobs: readonly Job[], how: Pick<GiveUp, "ids" | "reason" | "written">, flush = false): Promise<boolean> {
    const unwritten = new Set<string>();
    for (const job of jobs) for (const [id, { write }] of job.recipients) if (!write) unwritten.add(id);
    const proxied = this.#standIns.proxied([...unwritten]);
    return this.#log.commit({ type: "give-up", refs: jobs.map(({ ref }) => ref), proxied, ...how }, { flush });
  }

  #revoke(all: readonly string[]): void {
    const ids = all.filter((id) => this.#log.record.minions.has(id));
    if (ids.length > 0) void this.#log.commit({ type: "revoke", ids, proxied: this.#standIns.proxied(ids) });
  }

  /** For keys that were deleted or replaced while the master was down. */
  #revokeOutdated(): void {
    const outdated = [...this.#log.record.minions.values()].filter(({ id, isAccepted, keyDigest, recipients }) => {
      const key = this.#parts.keys.accepted(id);
      return key
        ? keyDigest !== undefined && keyDigest !== shortDigest(key.digest)
        : isAccepted || recipients.length > 0;
    });
    this.#revoke(outdated.map(({ id }) => id));
  }

  #waiting(): Job[] {
    return [...this.#log.record.jobs.values()].filter(({ waits }) => waits);
  }
}
