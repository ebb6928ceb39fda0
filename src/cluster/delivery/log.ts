import { EventEmitter } from "node:events";
import type { Change, ClosedLink, Link, NewJob } from "../../jobs/delivery/changes.js";
import { type DeliveryLog, fingerprint, type LogEvents, outgoing } from "../../jobs/delivery/log.js";
import type { DeliveryRecord, Outcome } from "../../jobs/delivery/record.js";
import type { JobRecord, OutgoingJob, Undelivered } from "../../jobs/publication.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import { type Attempt, attempting } from "../../observability/log.js";
import type { Subscriber } from "../../transport/publish/port.js";
import type { Crypticle } from "../../wire/crypticle.js";
import type { BeatOrigin } from "../membership/journal.js";
import type { Checkpoint } from "./checkpoints.js";
import { type Batch, type Entry, onOwnClock, upToDate } from "./entries.js";
import { JobQueue, type QueueParts } from "./job-queue.js";
import { type LinkNews, OwnLinks } from "./links.js";
import { PortWriter, type WriterParts } from "./port-writer.js";
import { type Fate, Proposals } from "./proposals.js";
import { Replica } from "./replica.js";

/** How long a caller waits for the journal. */
const COMMIT_MS = 4000;
/** Sign-ins and subscriptions that come this close together share a beat. Jobs do not wait. */
const GATHER_MS = 20;
/** The record must have these, however late, and is none the worse for having them twice. */
const REPEATABLE = new Set<string>(["sign-in", "revoke"]);

type Note = Parameters<DeliveryLog["note"]>[0];

/** The session through which the log reaches the journal. */
export interface LogSession {
  readonly boot: string;
  readonly journalId: string;
  /** The journal's last entry from before this member joined. */
  readonly joinedAt: number;
  readonly cursor: number;
  /** Since the connection last broke, the others have had their chance to reset the record. */
  readonly isAnswered: boolean;
  /** This member knows the others, and all of them keep the record. */
  readonly mayCommit: boolean;
  /** New connections and jobs may be written to. */
  readonly mayWrite: boolean;
  readonly holdsJobs: boolean;
  isPresent(boot: string): boolean;
  announce(): void;
  /** A job is about to be sealed. */
  noteJob(): void;
}

export interface LogParts extends WriterParts, QueueParts {
  secrets: { readonly shared: Crypticle };
  keys: Pick<MinionKeys, "acceptedIds" | "accepted">;
  /** Runs before a job is proposed. */
  prepareJob(record: JobRecord): void;
  shareOutcome(jid: string, line: string): void;
}

/** The delivery record of a member. Every change goes through the journal, and is applied when it is read from there. */
export class ClusterLog extends EventEmitter<LogEvents> implements DeliveryLog {
  replica = this.#newReplica("unknown");
  owner = "";
  readonly lags = true;
  withholds: DeliveryLog["withholds"] = () => false;
  #session: LogSession | undefined;
  #journalId: string | undefined;
  readonly #proposals: Proposals;
  readonly #writer: PortWriter;
  readonly #links: OwnLinks;
  readonly #queue: JobQueue;
  /** What the beat in flight carries beside proposals, and the notes that it lets through. */
  #flight: { batch: Batch; news?: LinkNews; notes: Note[] } | undefined;
  #notes: Note[] = [];
  readonly #signIns = new Map<string, Promise<Fate>>();
  readonly #pings = new WeakMap<Entry, OutgoingJob>();
  #isReleased = false;
  #isOpened = false;
  #gathering = false;
  /** Of the entry that is being applied. */
  #reading = { own: false, live: false };
  /** The owner whose links are about to be recorded again. */
  #renewing: string | undefined;
  readonly #tryListeners: Attempt;
  readonly #parts: LogParts;

  constructor(parts: LogParts) {
    super();
    this.#parts = parts;
    this.#proposals = new Proposals(parts.clock);
    this.#writer = new PortWriter(parts, () => void this.#renewLinks());
    this.#links = new OwnLinks(this.#writer);
    this.#queue = new JobQueue(parts, (entry, timeoutMs) => this.propose(entry, timeoutMs));
    this.#tryListeners = attempting(parts.log, "could not follow a change of the delivery record");
  }

  get record(): DeliveryRecord {
    return this.replica.record;
  }

  /** The jobs that were accepted here and have not left. */
  get waiting(): number {
    return this.#queue.length;
  }

  /** A job or a catch-up would leave if the AES key were fit for it. */
  get needsKey(): boolean {
    return this.waiting > 0 || this.#hasLateWrites();
  }

  get fault(): string | undefined {
    return this.#session?.mayCommit && this.replica.isKnown ? undefined : this.#parts.whyWaiting();
  }

  /** The record comes with the first session. */
  open(): void {}

  async commit(change: Change): Promise<boolean> {
    if (change.type === "unsubscribe") {
      this.#takeOffRecord(this.#links.noteClosed(change.links));
      return true;
    }
    const fate = this.propose(change as Entry, REPEATABLE.has(change.type) ? undefined : COMMIT_MS);
    if (change.type !== "sign-in") return (await fate) === "applied";
    // Its reply waits in `signInRecorded` instead, where it takes up no place in the queue of sign-ins.
    this.#signIns.set(change.id, fate);
    void fate.then(() => this.#signIns.get(change.id) === fate && this.#signIns.delete(change.id));
    return true;
  }

  /** Resolves when this minion's last sign-in is on record. */
  signInRecorded(id: string): Promise<unknown> | undefined {
    return this.#signIns.get(id);
  }

  async sync(): Promise<boolean> {
    return (await this.propose({ type: "barrier" }, COMMIT_MS)) === "applied";
  }

  async claimRetry(tries: [id: string, jid: string][]): Promise<boolean> {
    return (await this.propose({ type: "retry", tries }, COMMIT_MS)) === "applied";
  }

  shareOutcome(jid: string, line: string): void {
    this.#parts.shareOutcome(jid, line);
  }

  /** A return can overtake the write that caused it. It then waits until this member has read all that came before. */
  note(note: Note): void {
    const ids = note.type === "return" ? note.ids : [note.id];
    const isWritten = (id: string) => this.record.jobsOf(note.jid).some(({ recipients }) => recipients.get(id)?.write);
    if (ids.every(isWritten)) this.replica.change(note);
    else if (this.#session?.mayCommit) this.#notes.push(note);
    // It is read from the job cache later.
    else this.#isOpened = false;
  }

  send(job: NewJob, record: JobRecord): Promise<Undelivered | undefined> {
    this.#parts.prepareJob(record);
    return this.#queue.send(job);
  }

  admit(subscribers: readonly Subscriber[], describe: (subscriber: Subscriber) => Link): void {
    for (const subscriber of subscribers) this.#links.add(subscriber, describe);
    this.offer();
  }

  catchUp(ids: readonly string[]): void {
    for (const [, owed] of this.record.owed(ids, this.#parts.clock.wall())) this.#links.catchUp(owed);
    this.offer();
  }

  probe(ping: OutgoingJob, ids: readonly string[]): void {
    const entry = { type: "probe", ids } as const;
    this.#pings.set(entry, ping);
    void this.propose(entry, COMMIT_MS);
  }

  propose(entry: Entry, timeoutMs: number | undefined): Promise<Fate> {
    const fate = this.#proposals.add(entry, timeoutMs);
    this.offer(entry.type === "broadcast");
    return fate;
  }

  /** The ids that are subscribed to other members. */
  readonly subscribedElsewhere = {
    has: (id: string) => [...(this.record.minions.get(id)?.links ?? [])].some((name) => !this.#writer.has(name)),
    keys: () => [...this.record.minions.keys()].filter((id) => this.subscribedElsewhere.has(id)),
  };

  /** Takes this member's connections off the record before they are closed, so that no job counts as written to them. */
  async release(): Promise<void> {
    this.#isReleased = true;
    await this.commit({ type: "disconnect", owner: this.owner, at: this.#parts.clock.wall() });
    await this.#writer.flushed();
  }

  resume(): void {
    this.#isReleased = false;
    this.offer();
  }

  refuseWaiting(): void {
    this.#isReleased = true;
    this.#queue.isStopping = true;
    this.#proposals.giveUpAll(({ type }) => type === "job" || type === "broadcast");
  }

  /** `from` is "nothing" if the journal is read from its first entry, and `isRolledBack` if NATS has lost its end. */
  attach(session: LogSession, from: Checkpoint | "nothing" | "unknown", isRolledBack: boolean): void {
    if (isRolledBack || session.journalId !== this.#journalId) {
      this.#reading = { own: true, live: false };
      this.replica.change({ type: "distrust", evenFlushed: true });
      this.#writer.restartSerials();
    }
    this.#session = session;
    this.#journalId = session.journalId;
    this.owner = session.boot;
    this.replica = this.#newReplica(from);
    this.#isOpened = false;
  }

  detach(): void {
    this.#session = undefined;
    this.#proposals.forgetFlight(({ type }) => REPEATABLE.has(type));
    this.#proposals.giveUpAll(({ type }) => type === "saved" || type === "prove");
    this.#endFlight(false);
    this.#links.noteDropped();
  }

  /** Called after each beat that is read. */
  review(): void {
    const session = this.#session;
    this.#putBackLost();
    if (!session?.mayCommit) return;
    if (this.replica.isKnown && !this.#isOpened) {
      this.#isOpened = true;
      const { keys, clock } = this.#parts;
      const isEmpty = this.record.minions.size === 0 && this.record.expected.size === 0 && keys.acceptedIds.size > 0;
      if (isEmpty) void this.commit({ type: "expect", ids: [...keys.acceptedIds], at: clock.wall() });
      this.#tryListeners(() => this.emit("opened"));
    }
    this.offer();
  }

  /** Has a beat written if it would carry something. */
  offer(isUrgent = false): void {
    const session = this.#session;
    if (!session || (this.#gathering && !isUrgent) || this.#flight?.batch.entries.length || !this.#hasWork(session))
      return;
    session.announce();
    if (this.#gathering) return;
    this.#gathering = true;
    this.#parts.clock.after(GATHER_MS, () => {
      this.#gathering = false;
      this.offer();
    });
  }

  /** What the next beat carries. Not called again before that beat is `receive`d or `lost`. */
  take(): Batch | undefined {
    const { clock, secrets, keys } = this.#parts;
    const session = this.#session;
    this.#putBackLost();
    if (!session || !(this.#hasWork(session) || (session.mayCommit && this.#notes.length > 0))) return undefined;
    const [entries, writtenAt] = [[] as Entry[], clock.wall()];
    const batch = { entries, after: session.cursor, writtenAt, key: fingerprint(secrets.shared) };
    this.#flight = { batch, notes: this.#notes.splice(0) };
    if (!this.replica.isKnown) {
      entries.push({ type: "reset" });
      return batch;
    }
    for (const entry of this.#proposals.take(session.mayWrite && !session.holdsJobs))
      entries.push(upToDate(entry, this.record, keys));
    for (const owner of this.#goneOwners(session)) entries.push({ type: "disconnect", owner, at: writtenAt });
    if (!this.#takesLinks(session)) return batch;

    this.#flight.news = this.#links.take();
    const { links, ids } = this.#flight.news;
    const overdue = [...this.record.jobs.values()]
      .filter(({ deadline }) => deadline <= writtenAt)
      .map(({ ref }) => ref);
    if (links.length > 0) entries.push({ type: "subscribe", links });
    if (ids.length > 0) entries.push({ type: "catch-up", ids, overdue, withheld: this.#withheldFrom(ids) });
    return batch;
  }

  lost(): void {
    this.#endFlight(false);
    this.#putBackLost();
  }

  receive(batch: Batch, origin: BeatOrigin): void {
    const { boot, seq, ageMs } = origin;
    const session = this.#session as LogSession;
    const [own, live] = [boot === session.boot, seq > session.joinedAt];
    this.#writer.position = seq;
    if (!this.replica.accepts(batch)) {
      if (own) this.lost();
      return;
    }
    const proposals = own ? this.#proposals.landed() : [];
    if (own) this.#endFlight(true);
    // The clocks agree if the beat's age explains their difference.
    const aheadMs = this.#parts.clock.wall() - batch.writtenAt;
    const skewMs =
      own || !Number.isFinite(ageMs) ? 0 : Math.round(aheadMs < 0 ? aheadMs : Math.max(0, aheadMs - ageMs));
    for (const [index, entry] of batch.entries.entries()) {
      this.#reading = { own, live };
      const isApplied = this.replica.apply(onOwnClock(entry, skewMs), batch, origin);
      if (entry.type === "reset") {
        this.#isOpened = false;
        this.#proposals.forgetFlight(({ type }) => REPEATABLE.has(type));
      }
      if (entry.type === "reset" || (entry.type === "disconnect" && entry.owner === this.owner))
        this.#links.noteDropped();
      const proposal = proposals[index];
      const ping = proposal && this.#pings.get(proposal.entry);
      if (ping && entry.type === "probe")
        this.#writer.write(() => ping, Number.POSITIVE_INFINITY, this.#linksOf(entry.ids));
      proposal?.settle(isApplied ? "applied" : "refused");
    }
  }

  receiveOlderBeat(): void {
    this.#reading = { own: false, live: false };
    this.replica.noteOlderMember();
  }

  #newReplica(from: Checkpoint | "nothing" | "unknown"): Replica {
    return new Replica(from, (change, outcome) => {
      const { own, live } = this.#reading;
      // The member that asks for a reset knows no job that it could report.
      const announces = own || (live && change.type === "distrust");
      if (live) this.#write(change, outcome, own);
      this.#tryListeners(() => this.emit("applied", change, outcome, announces));
    });
  }

  /** Makes this member's port follow a change. */
  #write(change: Change, { toWrite: job, late, again }: Outcome, own: boolean): void {
    const writer = this.#writer;
    if (change.type === "unsubscribe") for (const { name } of change.links) writer.remove(name);
    if (change.type === "subscribe" && own) this.#takeOffRecord(this.#links.noteRecorded(change.links));
    if (!job) return;
    this.#session?.noteJob();
    if (change.type === "broadcast") writer.broadcast(outgoing(job), job);
    else writer.write(() => outgoing(job, [...late, ...again]), job.deadline, this.#linksOf([...late, ...again]));
  }

  #withheldFrom(ids: readonly string[]): Record<string, string[]> {
    const withheld: Record<string, string[]> = {};
    for (const id of ids) {
      for (const { job } of this.record.minions.get(id)?.recipients ?? []) {
        if (this.withholds(job, id) && !withheld[job.ref]?.push(id)) withheld[job.ref] = [id];
      }
    }
    return withheld;
  }

  #linksOf(ids: readonly string[]): string[] {
    return ids.flatMap((id) => [...(this.record.minions.get(id)?.links ?? [])]);
  }

  #takeOffRecord(links: ClosedLink[]): void {
    if (links.length > 0) void this.propose({ type: "unsubscribe", links, at: this.#parts.clock.wall() }, undefined);
  }

  #hasWork(session: LogSession): boolean {
    // A reset waits for nothing: a member that does not know of the loss must read it before it starts to act.
    if (!this.replica.isKnown) return true;
    if (!session.mayCommit) return false;
    if (this.#goneOwners(session).length > 0) return true;
    const hasLinks = this.#links.hasNews && this.#takesLinks(session);
    return hasLinks || this.#proposals.hasWork(this.waiting > 0 && session.mayWrite && !session.holdsJobs);
  }

  #takesLinks(session: LogSession): boolean {
    return !this.#isReleased && session.mayWrite && !(session.holdsJobs && this.#hasLateWrites());
  }

  #hasLateWrites(): boolean {
    return this.#links.callsForWrite((id) => Boolean(this.record.minions.get(id)?.recipients.length));
  }

  /** Until this is on record, the minions of a member that has died count as written to. */
  #goneOwners(session: LogSession): string[] {
    return [...this.replica.owners].filter((owner) => owner !== session.boot && !session.isPresent(owner));
  }

  /** A beat that is missing after a break may have been stored, acted on and lost. A reset then makes it uncertain. */
  #putBackLost(): void {
    if (!this.#flight && this.#session?.isAnswered) this.#proposals.putBack();
  }

  #endFlight(wasStored: boolean): void {
    const { news, notes = [] } = this.#flight ?? {};
    this.#flight = undefined;
    if (wasStored) for (const note of notes) this.replica.change(note);
    else {
      if (news) this.#links.putBack(news);
      this.#notes = [...notes, ...this.#notes];
    }
  }

  /** To the record this is a reconnect, after which it sends again what it safely can. */
  async #renewLinks(): Promise<void> {
    const { owner } = this;
    if (this.#isReleased || this.#renewing === owner) return;
    this.#renewing = owner;
    await this.propose({ type: "disconnect", owner, at: this.#parts.clock.wall() }, undefined);
    if (this.#renewing === owner) this.#renewing = undefined;
  }
}
