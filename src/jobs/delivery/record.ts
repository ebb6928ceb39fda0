import type { Change, ClosedLink, GiveUp, Link, NewJob, Sealing, SignIn } from "./changes.js";
import type { Job, Minion, Recipient, Saved } from "./model.js";
import { newJob, newMinion, recipientOf, restoreRecipient, saveJob, saveMinion, silentIds } from "./model.js";
import { isInTime, isOwed, mayWrite, verdictOnUnwritten, verdictOnWritten, wasUnreadable } from "./rule.js";
import type { TargetState, Verdict } from "./states.js";

/** Each `salt-call` brings a token of its own. Forgetting the minion's only prevents a repeat. */
const TOKENS_KEPT = 8;
const MINIONS_PER_PART = 1000;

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
  readonly #minions = new Map<string, Minion>();
  readonly #links = new Map<string, Minion>();
  readonly #namelessLinks = new Set<string>();
  /** When each minion that has just dropped was last seen, earliest first. */
  readonly #expected = new Map<string, number>();

  constructor(snapshot: Iterable<Saved> = []) {
    for (const part of snapshot) this.restore(part);
  }

  /** By `ref`, oldest first. */
  get jobs(): ReadonlyMap<string, Job> {
    return this.#jobs;
  }

  get minions(): ReadonlyMap<string, Minion> {
    return this.#minions;
  }

  get expected(): ReadonlyMap<string, number> {
    return this.#expected;
  }

  get hasNamelessLinks(): boolean {
    return this.#namelessLinks.size > 0;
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
      for (const recipient of this.#minions.get(id)?.recipients ?? []) {
        if (mayWrite(recipient, at) && !owed.get(recipient.job)?.push(id)) owed.set(recipient.job, [id]);
      }
    }
    if (owed.size <= 1) return [...owed];
    return [...this.#jobs.values()].filter((job) => owed.has(job)).map((job) => [job, owed.get(job) ?? []]);
  }

  needsProbe(id: string): boolean {
    const minion = this.#minions.get(id);
    if (!minion || minion.isProven) return false;
    for (const recipient of minion.recipients) if (recipient.job.waits && isOwed(recipient)) return true;
    return false;
  }

  *snapshot(): Generator<Saved> {
    const minions = [...this.#minions.values()];
    for (let from = 0; from < minions.length; from += MINIONS_PER_PART) {
      yield { minions: minions.slice(from, from + MINIONS_PER_PART).map(saveMinion) };
    }
    const named = [...this.#links].map(([name, { id }]): [string, string] => [name, id]);
    const nameless = [...this.#namelessLinks].map((name): [string, null] => [name, null]);
    yield { links: [...named, ...nameless], expected: [...this.#expected] };
    for (const job of this.#jobs.values()) yield saveJob(job);
  }

  /** Takes the parts of a snapshot, in their order. */
  restore(part: Saved): void {
    if ("minions" in part) {
      for (const history of part.minions) this.#minions.set(history.id, newMinion(history.id, history));
    } else if ("links" in part) {
      for (const [name, id] of part.links) this.#addLink(name, id ?? undefined);
      for (const [id, since] of part.expected) this.#expected.set(id, since);
    } else {
      const job = this.#add(newJob(part.job));
      for (const saved of part.recipients) restoreRecipient(job, saved, (id) => this.#minion(id));
    }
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
        for (const minion of this.#known(change.ids)) minion.jobs++;
        break;
      case "prove":
        for (const minion of this.#known(change.ids)) minion.isProven = minion.links.size > 0;
        for (const id of change.ids) outcome.toReview.push(id);
        break;
      case "return":
        for (const job of this.jobsOf(change.jid)) for (const id of change.ids) this.#return(job, id, outcome);
        break;
      case "running":
        for (const job of this.jobsOf(change.jid)) this.#noteRunning(job.recipients.get(change.id));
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
        for (const minion of this.#known(change.ids)) this.#revoke(minion, change.proxied.includes(minion.id), outcome);
        break;
      case "expect":
        for (const id of change.ids) this.#expect(id, change.at);
        break;
      case "lapse":
        for (const [id, since] of this.#expected) if (since < change.before) this.#expected.delete(id);
        break;
      case "restart":
        this.#restart(change.at, change.key, outcome);
        break;
      case "distrust":
        this.#distrust(change.evenFlushed, outcome);
        break;
    }
    return outcome;
  }

  #accept({ minions, relays, keyDigests = [], ...facts }: NewJob, outcome: Outcome): void {
    if (this.#jobs.has(facts.ref)) return;
    for (const [id, digest] of keyDigests) this.#bind(this.#minion(id), digest, outcome);
    const job = this.#add(newJob({ ...facts, hasLeft: facts.waits, reachedAnyone: false, reachedNameless: false }));
    for (const id of minions) recipientOf(job, this.#minion(id)).isSilent = true;
    for (const id of relays) recipientOf(job, this.#minion(id)).isRelay = true;
    for (const [resource, manager] of facts.resources) {
      const recipient = recipientOf(job, this.#minion(manager));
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
    job.reachedNameless = this.#namelessLinks.size > 0;
    job.reachedAnyone = job.reachedNameless || this.#links.size > 0;
    if (job.mayMatchAny) {
      for (const minion of this.#minions.values()) if (minion.links.size > 0) minion.jobs++;
    }
    const hasStandIns = job.reachedNameless || (job.relayed && job.reachedAnyone);
    for (const recipient of job.recipients.values()) {
      const { minion, givenUp } = recipient;
      if (minion.links.size > 0) {
        if (!job.mayMatchAny) minion.jobs++;
        noteWrite(recipient, change);
      } else if (!givenUp && (minion.route === "shared" ? job.reachedAnyone : !minion.route && hasStandIns)) {
        // It may have had the job by another's link, so one on its own link would be a repeat.
        if (!recipient.isRelay) noteWrite(recipient, { ...change, exact: false });
      }
      if (givenUp) this.#settle(recipient, { reason: givenUp, written: "no-return", isProxied: false }, true, outcome);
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
    const minion = this.#addLink(name, id);
    if (!minion) return;
    minion.isAccepted ||= isAccepted;
    minion.route = "own";
    minion.runsRepeats = runsRepeats;
    this.#expected.delete(minion.id);
    for (const recipient of minion.recipients) doubt(recipient);
    noteLinksChanged(minion, outcome);
  }

  #unsubscribe({ name, lastWritten = Number.POSITIVE_INFINITY }: ClosedLink, at: number, outcome: Outcome): void {
    this.#namelessLinks.delete(name);
    const minion = this.#links.get(name);
    if (!minion) return;
    this.#links.delete(name);
    minion.links.delete(name);
    for (const recipient of minion.recipients) {
      const { write } = recipient;
      if (write?.link === name) {
        write.link = undefined;
        if ((write.sequence ?? 0) > lastWritten) recipient.write = undefined;
      }
      if (minion.links.size === 0) doubt(recipient);
    }
    noteLinksChanged(minion, outcome);
    if (minion.isAccepted) this.#expect(minion.id, at);
    else this.#forgetIfIdle(minion);
  }

  #disconnect(prefix: string, at: number, outcome: Outcome): void {
    for (const name of [...this.#links.keys(), ...this.#namelessLinks]) {
      if (name.startsWith(prefix)) this.#unsubscribe({ name }, at, outcome);
    }
  }

  #signIn({ id, at, keyDigest, token, key, runsRepeats }: SignIn, outcome: Outcome): void {
    const minion = this.#minion(id);
    this.#bind(minion, keyDigest, outcome);
    for (const recipient of minion.recipients) {
      if (!recipient.write || recipient.write.lastKey === key) continue;
      if (wasUnreadable(minion, recipient.write, key) && !recipient.isRunning) recipient.write = undefined;
      else if (!recipient.isRunning) doubt(recipient);
      minion.isProven = false;
    }
    if (token === undefined || !minion.tokens.includes(token)) minion.processes++;
    if (token !== undefined)
      minion.tokens = [...minion.tokens.filter((each) => each !== token), token].slice(-TOKENS_KEPT);
    minion.signIns++;
    minion.runsRepeats = runsRepeats;
    minion.hasJustSignedIn = true;
    minion.key = key;
    this.#expect(id, at);
    if (minion.recipients.size > 0) outcome.toReview.push(id);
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
    if (recipient.resources) this.#noteRunning(recipient);
    if (!recipient.isSilent && !recipient.resources?.size && (recipient.write || !recipient.isRelay)) {
      this.#remove(recipient);
    }
    if (job.hasLeft) this.#closeIfSettled(job, outcome);
  }

  #noteRunning(recipient: Recipient | undefined): void {
    if (!recipient) return;
    if (!recipient.write) noteWrite(recipient, { key: "" });
    recipient.isRunning = true;
    recipient.mayHaveMissed = false;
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
      if (job.hasLeft || !goesOn) this.#settle(recipient, { reason, written, isProxied }, goesOn, outcome);
      else if (!isProxied) recipient.givenUp = reason ?? "not-connected";
    }
    if (!goesOn) this.#closeIfSettled(job, outcome);
  }

  /** A job is for the machine that had the key, not for the next one with its id. */
  #bind(minion: Minion, keyDigest: string, outcome: Outcome): void {
    if (minion.keyDigest !== undefined && minion.keyDigest !== keyDigest) this.#revoke(minion, false, outcome);
    this.#minions.set(minion.id, minion);
    minion.isAccepted = true;
    minion.keyDigest = keyDigest;
  }

  #revoke(minion: Minion, isProxied: boolean, outcome: Outcome): void {
    for (const recipient of minion.recipients) {
      const { job } = recipient;
      if (job.hasLeft) {
        this.#settle(
          recipient,
          { reason: "key-removed", written: "no-return", isProxied },
          job.recipients.size > 1,
          outcome,
        );
        this.#closeIfSettled(job, outcome);
      } else recipient.givenUp = "key-removed";
    }
    forgetSignIns(minion);
    minion.isAccepted = false;
    minion.keyDigest = undefined;
    if (minion.links.size === 0) minion.route = undefined;
    this.#expected.delete(minion.id);
    this.#forgetIfIdle(minion);
  }

  #restart(at: number, key: string, outcome: Outcome): void {
    this.#disconnect("", at, outcome);
    // Nobody could subscribe while the master was down.
    for (const id of this.#expected.keys()) this.#expected.set(id, at);
    // Another program may have given out the present key meanwhile.
    for (const minion of this.#minions.values()) if (minion.key !== key) minion.key = undefined;
  }

  #distrust(evenFlushed: boolean, outcome: Outcome): void {
    for (const minion of this.#minions.values()) forgetSignIns(minion);
    for (const job of this.#jobs.values()) {
      if (job.waits && !evenFlushed) continue;
      for (const recipient of job.recipients.values()) {
        this.#conclude(recipient, { state: "uncertain", reason: "unrecorded" }, outcome);
      }
      this.#closeIfSettled(job, outcome);
    }
  }

  #settle(
    recipient: Recipient,
    { reason, written = "no-return", isProxied }: Pick<GiveUp, "reason" | "written"> & { isProxied: boolean },
    goesOn: boolean,
    outcome: Outcome,
  ): void {
    const { write, minion } = recipient;
    // Not on a link of its own, so what stood in for it is the better reason.
    const wasOwn = write && (minion.route === "own" || recipient.isRunning);
    const verdict = wasOwn
      ? verdictOnWritten(recipient, write, written)
      : verdictOnUnwritten(recipient, { reason, isProxied: isProxied || write !== undefined, goesOn });
    this.#conclude(recipient, verdict, outcome);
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
    minion.recipients.delete(recipient);
    if (!minion.isAccepted) this.#forgetIfIdle(minion);
  }

  #closeIfSettled(job: Job, outcome: Outcome): void {
    if (job.recipients.size > 0 || !this.#jobs.delete(job.ref)) return;
    const others = this.jobsOf(job.jid).filter((each) => each !== job);
    if (others.length > 0) this.#jobsByJid.set(job.jid, others);
    else this.#jobsByJid.delete(job.jid);
    outcome.closed.push(job);
  }

  #addLink(name: string, id: string | undefined): Minion | undefined {
    if (id === undefined) return void this.#namelessLinks.add(name);
    const minion = this.#minion(id);
    minion.links.add(name);
    this.#links.set(name, minion);
    return minion;
  }

  #expect(id: string, at: number): void {
    this.#expected.delete(id);
    if (!this.#minions.get(id)?.links.size) this.#expected.set(id, at);
  }

  #minion(id: string): Minion {
    let minion = this.#minions.get(id);
    if (!minion) {
      minion = newMinion(id);
      this.#minions.set(id, minion);
    }
    return minion;
  }

  #known(ids: readonly string[]): Minion[] {
    return ids.flatMap((id) => this.#minions.get(id) ?? []);
  }

  /** Anyone can claim any name, so only accepted ones are remembered. */
  #forgetIfIdle(minion: Minion): void {
    if (minion.links.size === 0 && minion.recipients.size === 0) this.#minions.delete(minion.id);
  }
}

function noteWrite(recipient: Recipient, { key, exact, sequence }: Omit<Sealing, "at">): void {
  const { write, minion } = recipient;
  recipient.mayHaveMissed = false;
  if (write) {
    recipient.write = { ...write, firstKey: exact ? write.firstKey : undefined, lastKey: key, link: undefined };
  } else {
    const { processes, signIns, jobs, links } = minion;
    const link = links.size === 1 ? links.values().next().value : undefined;
    recipient.write = { processes, signIns, jobs, firstKey: exact ? key : undefined, lastKey: key, link, sequence };
  }
}

function doubt(recipient: Recipient): void {
  recipient.mayHaveMissed = true;
  recipient.isRunning = false;
}

function noteLinksChanged(minion: Minion, outcome: Outcome): void {
  minion.isProven = false;
  minion.hasJustSignedIn = false;
  if (minion.recipients.size > 0) outcome.toReview.push(minion.id);
}

function forgetSignIns(minion: Minion): void {
  minion.tokens = [];
  minion.processes++;
  minion.key = undefined;
  minion.isProven = false;
}
