import type { Change, ClosedLink, GiveUp, Link, NewJob, Sealing, SignIn } from "./changes.js";
import { Minions } from "./minions.js";
import type { Job, Minion, Recipient, Saved } from "./model.js";
import { newJob, recipientOf, restoreRecipient, saveJob, silentIds } from "./model.js";
import { isInTime, isOwed, mayHaveStandIn, mayWrite, verdictOn } from "./rule.js";
import type { TargetState, Verdict } from "./states.js";
import { noteKeyGiven, noteLinkClosed, noteLinkOpened, noteRunning, noteStrayWrite, noteWrite } from "./writes.js";

/** What a change calls for. */
export class Outcome {
  /** The job that is to be written now: to every link for a broadcast, or else to the links of `late` and `again`. */
  toWrite: Job | undefined;
  readonly late: string[] = [];
  readonly again: string[] = [];
  /** Minions that may be owed a job or a probe now. */
  readonly toReview: string[] = [];
  readonly verdicts: { job: Job; ids: string[]; verdict: Verdict }[] = [];
  /** Jobs with no target left open. */
  readonly closed: Job[] = [];
}

/**
 * Which job was written to which minion, for the jobs that are open. It has no clock and does no I/O, so the same
 * changes in the same order give the same record: after a restart, and on each member of a cluster.
 */
export class DeliveryRecord {
  readonly #jobs = new Map<string, Job>();
  readonly #jobsByJid = new Map<string, Job[]>();
  readonly #minions = new Minions();

  constructor(snapshot: Iterable<Saved> = []) {
    for (const part of snapshot) this.restore(part);
  }

  /** By `ref`, oldest first. */
  get jobs(): ReadonlyMap<string, Job> {
    return this.#jobs;
  }

  get minions(): ReadonlyMap<string, Minion> {
    return this.#minions.byId;
  }

  get expected(): ReadonlyMap<string, number> {
    return this.#minions.expected;
  }

  get hasNamelessLinks(): boolean {
    return this.#minions.hasNamelessLinks;
  }

  /** Whether a return from this target is awaited. */
  isOpen(jid: string, id: string): boolean {
    return this.jobsOf(jid).some((job) => job.recipients.has(job.managers.get(id) ?? id));
  }

  jobsOf(jid: string): readonly Job[] {
    return this.#jobsByJid.get(jid) ?? [];
  }

  /** The targets of a jid that are still open. */
  *statesOf(jid: string): Generator<[id: string, TargetState]> {
    for (const job of this.jobsOf(jid)) {
      for (const recipient of job.recipients.values()) {
        const state = recipient.isRunning ? "running" : recipient.write ? "sent" : "waiting";
        for (const id of silentIds(recipient)) yield [id, { state }];
      }
    }
  }

  /** The jobs that may be written to these minions now, oldest first. */
  owed(ids: Iterable<string>, at: number): [Job, ids: string[]][] {
    const owed = new Map<Job, string[]>();
    for (const id of ids) {
      for (const recipient of this.minions.get(id)?.recipients ?? []) {
        if (mayWrite(recipient, at) && !owed.get(recipient.job)?.push(id)) owed.set(recipient.job, [id]);
      }
    }
    if (owed.size <= 1) return [...owed];
    return [...this.#jobs.values()].filter((job) => owed.has(job)).map((job) => [job, owed.get(job) ?? []]);
  }

  needsProbe(id: string): boolean {
    const minion = this.minions.get(id);
    if (!minion || minion.isProven) return false;
    for (const recipient of minion.recipients) if (recipient.job.waits && isOwed(recipient)) return true;
    return false;
  }

  *snapshot(): Generator<Saved> {
    yield* this.#minions.snapshot();
    for (const job of this.#jobs.values()) yield saveJob(job);
  }

  /** Takes the parts of a snapshot, in their order. */
  restore(part: Saved): void {
    if ("job" in part) {
      const job = this.#add(newJob(part.job));
      for (const saved of part.recipients) restoreRecipient(job, saved, (id) => this.#minions.getOrAdd(id));
    } else this.#minions.restore(part);
  }

  apply(change: Change): Outcome {
    const outcome = new Outcome();
    switch (change.type) {
      case "job":
        this.#accept(change.job, outcome);
        break;
      case "broadcast":
        this.#broadcast(change, outcome);
        break;
      case "write":
        this.#write(change, outcome);
        break;
      case "subscribe":
        for (const link of change.links) this.#subscribe(link, outcome);
        break;
      case "unsubscribe":
        for (const link of change.links) this.#unsubscribe(link, change.at, outcome);
        break;
      case "disconnect":
        this.#disconnect(`${change.owner}/`, change.at, outcome);
        break;
      case "sign-in":
        this.#signIn(change, outcome);
        break;
      case "probe":
        for (const minion of this.#minions.known(change.ids)) minion.jobs++;
        break;
      case "prove":
        for (const minion of this.#minions.known(change.ids)) minion.isProven = minion.links.size > 0;
        for (const id of change.ids) outcome.toReview.push(id);
        break;
      case "return":
        for (const job of this.jobsOf(change.jid)) for (const id of change.ids) this.#return(job, id, outcome);
        break;
      case "running":
        for (const job of this.jobsOf(change.jid)) noteRunning(job.recipients.get(change.id));
        break;
      case "shorten":
        for (const job of this.jobsOf(change.jid)) {
          if (job.holdUntil !== undefined) job.deadline = Math.min(job.deadline, change.deadline);
        }
        break;
      case "give-up":
        for (const ref of change.refs) this.#giveUp(this.#jobs.get(ref), change, outcome);
        break;
      case "revoke":
        for (const minion of this.#minions.known(change.ids))
          this.#revoke(minion, change.proxied.includes(minion.id), outcome);
        break;
      case "expect":
        for (const id of change.ids) this.#minions.expect(id, change.at);
        break;
      case "lapse":
        this.#minions.lapse(change.before);
        break;
      case "restart":
        this.#disconnect("", change.at, outcome);
        this.#minions.noteRestart(change.at, change.key);
        break;
      case "distrust":
        this.#distrust(change.evenFlushed, outcome);
        break;
    }
    return outcome;
  }

  #accept({ minions, relays, keyDigests = [], ...facts }: NewJob, outcome: Outcome): void {
    if (this.#jobs.has(facts.ref)) return;
    for (const [id, digest] of keyDigests) this.#bind(this.#minions.getOrAdd(id), digest, outcome);
    const job = this.#add(newJob({ ...facts, hasLeft: facts.waits, reachedAnyone: false, reachedNameless: false }));
    for (const id of minions) recipientOf(job, this.#minions.getOrAdd(id)).isSilent = true;
    for (const id of relays) recipientOf(job, this.#minions.getOrAdd(id)).isRelay = true;
    for (const [resource, manager] of facts.resources) {
      const recipient = recipientOf(job, this.#minions.getOrAdd(manager));
      recipient.resources = (recipient.resources ?? new Set()).add(resource);
    }
    if (!job.waits) return;
    for (const { minion } of job.recipients.values()) {
      minion.isProven = false;
      outcome.toReview.push(minion.id);
    }
    this.#closeIfSettled(job, outcome);
  }

  #broadcast(change: Sealing & { ref: string }, outcome: Outcome): void {
    const job = this.#jobs.get(change.ref);
    if (!job || job.hasLeft || !isInTime(job, change.at)) return;
    outcome.toWrite = job;
    job.hasLeft = true;
    job.deadline = Math.min(job.deadline, job.holdUntil ?? job.deadline);
    job.reachedNameless = this.#minions.hasNamelessLinks;
    job.reachedAnyone = this.#minions.hasLinks;
    if (job.mayMatchAny) {
      for (const minion of this.minions.values())
        if (minion.links.size > 0 || mayHaveStandIn(job, minion)) minion.jobs++;
    }
    for (const recipient of job.recipients.values()) {
      const { minion, givenUp } = recipient;
      const isLinked = minion.links.size > 0;
      if (isLinked || mayHaveStandIn(job, minion)) {
        if (!job.mayMatchAny) minion.jobs++;
        if (isLinked) noteWrite(recipient, change);
        // It may have had the job by another's link, so one on its own link would be a repeat.
        else if (!givenUp && (job.reachedNameless || !recipient.isRelay)) noteWrite(recipient, { key: change.key });
      }
      if (givenUp) this.#conclude(recipient, verdictOn(recipient, { reason: givenUp, goesOn: true }), outcome);
    }
    this.#closeIfSettled(job, outcome);
  }

  #write(change: Sealing & { ref: string; ids: readonly string[] }, outcome: Outcome): void {
    const job = this.#jobs.get(change.ref);
    for (const id of change.ids) {
      const recipient = job?.recipients.get(id);
      if (!recipient || !mayWrite(recipient, change.at)) continue;
      outcome.toWrite = recipient.job;
      outcome[recipient.write ? "again" : "late"].push(id);
      if (!recipient.write) recipient.minion.jobs++;
      recipient.job.reachedAnyone = true;
      noteWrite(recipient, change);
    }
  }

  #subscribe({ name, id, isAccepted = false, runsRepeats = false }: Link, outcome: Outcome): void {
    const minion = this.#minions.addLink(name, id);
    if (!minion) return;
    minion.isAccepted ||= isAccepted;
    minion.route = "own";
    minion.runsRepeats = runsRepeats;
    noteLinkOpened(minion);
    if (minion.recipients.length > 0) outcome.toReview.push(minion.id);
  }

  #unsubscribe({ name, lastWritten = Infinity, wasMisnamed }: ClosedLink, at: number, outcome: Outcome): void {
    const minion = this.#minions.removeLink(name, at);
    if (!minion) return;
    noteLinkClosed(minion, name, lastWritten);
    if (minion.recipients.length > 0) outcome.toReview.push(minion.id);
    // A job that waits needs an answered probe, which a link under a wrong name cannot bring.
    for (const job of wasMisnamed ? this.#jobs.values() : []) {
      if (!job.hasLeft || job.waits) continue;
      job.reachedNameless = true;
      for (const recipient of job.recipients.values()) noteStrayWrite(recipient);
    }
  }

  #disconnect(prefix: string, at: number, outcome: Outcome): void {
    for (const name of this.#minions.linksOf(prefix)) this.#unsubscribe({ name }, at, outcome);
  }

  #signIn(signIn: SignIn, outcome: Outcome): void {
    const minion = this.#minions.getOrAdd(signIn.id);
    this.#bind(minion, signIn.keyDigest, outcome);
    noteKeyGiven(minion, signIn.key);
    this.#minions.noteSignIn(minion, signIn);
    if (minion.recipients.length > 0) outcome.toReview.push(minion.id);
  }

  #return(job: Job, id: string, outcome: Outcome): void {
    const recipient = job.recipients.get(job.managers.get(id) ?? id);
    if (!recipient) return;
    const { minion } = recipient;
    if (id === minion.id) recipient.isSilent = false;
    else recipient.resources?.delete(id);
    if (!recipient.write && job.hasLeft && !job.waits && !job.reachedNameless && minion.links.size === 0) {
      minion.route = "shared";
      minion.isAccepted = true;
    }
    // It has the job, so its other targets must not be taken for never written.
    if (recipient.resources) noteRunning(recipient);
    if (!recipient.isSilent && !recipient.resources?.size && (recipient.write || !recipient.isRelay)) {
      this.#remove(recipient);
    }
    if (job.hasLeft) this.#closeIfSettled(job, outcome);
  }

  #giveUp(job: Job | undefined, { ids, reason, written, proxied }: GiveUp, outcome: Outcome): void {
    if (!job) return;
    const [named, proxiedIds] = [ids && new Set(ids), new Set(proxied)];
    const isNamed = (each: Recipient) => {
      const silent = silentIds(each);
      return !named || (silent.length > 0 && silent.every((id) => named.has(id)));
    };
    const chosen = [...job.recipients.values()].filter((each) => isNamed(each) && (written || !each.write));
    const goesOn = chosen.length < job.recipients.size || (named !== undefined && chosen.length === 0);
    for (const recipient of chosen) {
      const isProxied = proxiedIds.has(recipient.minion.id);
      const verdict = verdictOn(recipient, { reason, written, isProxied, goesOn });
      if (job.hasLeft || !goesOn) this.#conclude(recipient, verdict, outcome);
      else if (!isProxied) recipient.givenUp = reason ?? "not-connected";
    }
    if (!goesOn) this.#closeIfSettled(job, outcome);
  }

  /** A job is for the machine that had the key, not for the next one with its id. */
  #bind(minion: Minion, keyDigest: string, outcome: Outcome): void {
    if (minion.keyDigest !== undefined && minion.keyDigest !== keyDigest) this.#revoke(minion, false, outcome);
    this.#minions.accept(minion, keyDigest);
  }

  #revoke(minion: Minion, isProxied: boolean, outcome: Outcome): void {
    for (const recipient of [...minion.recipients]) {
      const { job } = recipient;
      if (job.hasLeft) {
        const goesOn = job.recipients.size > 1;
        this.#conclude(recipient, verdictOn(recipient, { reason: "key-removed", isProxied, goesOn }), outcome);
        this.#closeIfSettled(job, outcome);
      } else recipient.givenUp = "key-removed";
    }
    this.#minions.revoke(minion);
  }

  #distrust(evenFlushed: boolean, outcome: Outcome): void {
    this.#minions.distrust();
    for (const job of this.#jobs.values()) {
      if (job.waits && !evenFlushed) continue;
      for (const recipient of job.recipients.values()) {
        this.#conclude(recipient, { state: "uncertain", reason: "unrecorded" }, outcome);
      }
      this.#closeIfSettled(job, outcome);
    }
  }

  #conclude(recipient: Recipient, verdict: Verdict, { verdicts }: Outcome): void {
    const { job } = recipient;
    this.#remove(recipient);
    for (const id of silentIds(recipient)) {
      const same = verdicts.findLast((each) => each.job === job && each.verdict.reason === verdict.reason);
      if (same) same.ids.push(id);
      else verdicts.push({ job, ids: [id], verdict });
    }
  }

  #add(job: Job): Job {
    this.#jobs.set(job.ref, job);
    this.#jobsByJid.set(job.jid, [...this.jobsOf(job.jid), job]);
    return job;
  }

  #remove(recipient: Recipient): void {
    const { job, minion } = recipient;
    job.recipients.delete(minion.id);
    minion.recipients.splice(minion.recipients.indexOf(recipient), 1);
    this.#minions.forgetIfIdle(minion);
  }

  #closeIfSettled(job: Job, outcome: Outcome): void {
    if (job.recipients.size > 0 || !this.#jobs.delete(job.ref)) return;
    const others = this.jobsOf(job.jid).filter((each) => each !== job);
    if (others.length > 0) this.#jobsByJid.set(job.jid, others);
    else this.#jobsByJid.delete(job.jid);
    outcome.closed.push(job);
  }
}
