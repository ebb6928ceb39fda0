import { EventEmitter } from "node:events";
import type { Change, Link, NewJob } from "../../jobs/delivery/changes.js";
import { type DeliveryLog, fingerprint, type LogEvents, outgoing } from "../../jobs/delivery/log.js";
import type { DeliveryRecord, Outcome } from "../../jobs/delivery/record.js";
import type { JobRecord, OutgoingJob, Undelivered } from "../../jobs/publication.js";
import { type Attempt, attempting, type ThrottledLog, throttled } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import type { Subscriber } from "../../transport/publish/port.js";
import type { Crypticle } from "../../wire/crypticle.js";
import type { BeatOrigin } from "../membership/journal.js";
import type { Checkpoint } from "./checkpoints.js";
import { type Batch, type Entry, onOwnClock } from "./entries.js";
import { PortWriter, type WriterParts } from "./port-writer.js";
import { type Fate, Proposals } from "./proposals.js";
import { Replica } from "./replica.js";

/** How long a caller waits for the journal. */
const COMMIT_MS = 4000;
const LINKS_PER_BEAT = 2000;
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

export interface LogParts extends WriterParts, Pick<Runtime, "log" | "metrics"> {
  secrets: { readonly shared: Crypticle };
  keys: { readonly acceptedIds: ReadonlySet<string> };
  /** Runs before a job is proposed. */
  prepareJob(record: JobRecord): void;
  shareOutcome(jid: string, line: string): void;
  whyWaiting(): string;
}

/** The delivery record of a member. Every change goes through the journal, and is applied when it is read from there. */
export class ClusterLog extends EventEmitter<LogEvents> implements DeliveryLog {
  replica = this.#newReplica("unknown");
  owner = "";
  readonly lags = true;
  /** The jobs that were accepted here and have not left. */
  waiting = 0;
  #waitingBytes = 0;
  #session: LogSession | undefined;
  #journalId: string | undefined;
  readonly #proposals: Proposals;
  readonly #writer: PortWriter;
  /** Every open connection that may get jobs, and of those the ones that the record is yet to be told of. */
  readonly #subscribers = new Map<number, { subscriber: Subscriber; describe(subscriber: Subscriber): Link }>();
  readonly #unrecorded = new Set<number>();
  readonly #toCatchUp = new Set<string>();
  /** What the beat in flight carries beside proposals, and the notes that it lets through. */
  #flight: { batch: Batch; connections: number[]; ids: string[]; notes: Note[] } | undefined;
  #notes: Note[] = [];
  readonly #signIns = new Map<string, Promise<Fate>>();
  readonly #pings = new WeakMap<Entry, OutgoingJob>();
  #isReleased = false;
  #isOpened = false;
  #gathering = false;
  /** Of the entry that is being applied. */
  #reading = { own: false, live: false };
  readonly #warn: ThrottledLog;
  readonly #tryListeners: Attempt;
  readonly #parts: LogParts;

  constructor(parts: LogParts) {
    super();
    this.#parts = parts;
    this.#proposals = new Proposals(parts.clock);
    this.#writer = new PortWriter(parts, () => this.#recordAllAgain());
    this.#warn = throttled(parts.log, "error");
    this.#tryListeners = attempting(parts.log, "could not follow a change of the delivery record");
  }

  get record(): DeliveryRecord {
    return this.replica.record;
  }

  get fault(): string | undefined {
    return this.#session?.mayCommit && this.replica.isKnown ? undefined : this.#parts.whyWaiting();
  }

  /** The record comes with the first session. */
  open(): void {}

  async commit(change: Change): Promise<boolean> {
    if (change.type === "unsubscribe") {
      this.#noteClosed(change.links.map(({ name }) => name));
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

  async send(job: NewJob, record: JobRecord): Promise<Undelivered | undefined> {
    const { config, clock, whyWaiting } = this.#parts;
    const { queue_length, backlog_bytes, expire_seconds } = config.brine.publish;
    const bytes = Buffer.byteLength(job.load, "base64");
    this.#parts.prepareJob(record);
    const isTooLarge = this.waiting > 0 && this.#waitingBytes + bytes > backlog_bytes;
    if (isTooLarge || this.waiting >= queue_length) {
      const limit = `brine.publish.${isTooLarge ? "backlog_bytes" : "queue_length"}`;
      return this.#fail(job, "queue-full", `${this.waiting} publications already wait (${limit}): ${whyWaiting()}`);
    }
    const timeoutMs = Math.min(expire_seconds * 1000, job.deadline - clock.wall());
    const entries: Entry[] = [
      { type: "job", job },
      ...(job.waits ? [] : [{ type: "broadcast", ref: job.ref } as const]),
    ];
    this.waiting += 1;
    this.#waitingBytes += bytes;
    const fates = await Promise.all(entries.map((entry) => this.propose(entry, timeoutMs)));
    this.waiting -= 1;
    this.#waitingBytes -= bytes;
    if (fates.every((fate) => fate === "applied")) return undefined;
    if (!fates.includes("dropped"))
      return this.#fail(job, "uncertain", "NATS did not confirm it, and minions may have it");
    if (this.#isReleased) return this.#fail(job, "stopping", "the master stopped before it could send it");
    return this.#fail(job, "expired", `waited ${Math.round(timeoutMs / 1000)} s: ${whyWaiting()}`);
  }

  admit(subscribers: readonly Subscriber[], describe: (subscriber: Subscriber) => Link): void {
    for (const subscriber of subscribers) {
      this.#subscribers.set(subscriber.connection, { subscriber, describe });
      this.#unrecorded.add(subscriber.connection);
    }
    this.offer();
  }

  catchUp(ids: readonly string[]): void {
    for (const [, owed] of this.record.owed(ids, this.#parts.clock.wall()))
      for (const id of owed) this.#toCatchUp.add(id);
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
    this.#dropLinks();
  }

  /** Called after each beat that is read. */
  review(): void {
    const session = this.#session;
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
    const { clock, secrets } = this.#parts;
    const session = this.#session;
    if (!session?.mayCommit || !(this.#hasWork(session) || this.#notes.length > 0)) return undefined;
    const [entries, writtenAt] = [[] as Entry[], clock.wall()];
    const batch = { entries, after: session.cursor, writtenAt, key: fingerprint(secrets.shared) };
    const flight = { batch, connections: [] as number[], ids: [] as string[], notes: this.#notes.splice(0) };
    this.#flight = flight;
    if (!this.replica.isKnown) {
      entries.push({ type: "reset" });
      return batch;
    }
    for (const entry of this.#proposals.take(session.mayWrite && !session.holdsJobs)) entries.push(entry);
    for (const owner of this.#goneOwners(session)) entries.push({ type: "disconnect", owner, at: writtenAt });
    if (!this.#takesLinks(session)) return batch;

    const links: Link[] = [];
    for (const connection of this.#unrecorded) {
      if (links.length === LINKS_PER_BEAT) break;
      this.#unrecorded.delete(connection);
      const { subscriber, describe } = this.#subscribers.get(connection) ?? {};
      if (!subscriber || !describe || subscriber.closed) continue;
      flight.connections.push(connection);
      links.push(describe(subscriber));
    }
    flight.ids = [...new Set([...this.#toCatchUp, ...links.flatMap(({ id }) => id ?? [])])];
    this.#toCatchUp.clear();
    const overdue = [...this.record.jobs.values()]
      .filter(({ deadline }) => deadline <= writtenAt)
      .map(({ ref }) => ref);
    if (links.length > 0) entries.push({ type: "subscribe", links });
    if (flight.ids.length > 0) entries.push({ type: "catch-up", ids: flight.ids, overdue });
    return batch;
  }

  lost(): void {
    this.#proposals.putBack();
    this.#endFlight(false);
  }

  receive(batch: Batch, origin: BeatOrigin): void {
    const { boot, seq, ageMs } = origin;
    const session = this.#session as LogSession;
    const [own, live] = [boot === session.boot, seq > session.joinedAt];
    this.#writer.position = seq;
    if (!this.replica.accepts(batch)) return own ? this.lost() : undefined;
    const proposals = own ? this.#proposals.landed() : [];
    if (own) this.#endFlight(true);
    // The clocks agree if the beat's age explains their difference.
    const aheadMs = this.#parts.clock.wall() - batch.writtenAt;
    const skewMs =
      own || !Number.isFinite(ageMs) ? 0 : Math.round(aheadMs < 0 ? aheadMs : Math.max(0, aheadMs - ageMs));
    for (const [index, entry] of batch.entries.entries()) {
      this.#reading = { own, live };
      const isApplied = this.replica.apply(onOwnClock(entry, skewMs), batch, origin);
      if (entry.type === "reset") this.#isOpened = false;
      if (entry.type === "reset" || (entry.type === "disconnect" && entry.owner === this.owner)) this.#dropLinks();
      const proposal = proposals[index];
      const ping = proposal && this.#pings.get(proposal.entry);
      if (ping && entry.type === "probe")
        this.#writer.write(() => ping, Number.POSITIVE_INFINITY, this.#linksOf(entry.ids));
      proposal?.settle(isApplied ? "applied" : "refused");
    }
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
    if (change.type === "subscribe" && own) this.#addLinks(change.links.map(({ name }) => name));
    if (!job) return;
    this.#session?.noteJob();
    // `hold_seconds` may leave no time for latecomers, which is no reason to keep the job from the others.
    if (change.type === "broadcast")
      writer.broadcast(outgoing(job), Math.max(job.deadline, job.acceptedAt + COMMIT_MS));
    else writer.write(() => outgoing(job, [...late, ...again]), job.deadline, this.#linksOf([...late, ...again]));
  }

  #linksOf(ids: readonly string[]): string[] {
    return ids.flatMap((id) => [...(this.record.minions.get(id)?.links ?? [])]);
  }

  #addLinks(names: readonly string[]): void {
    const [open, closed] = [[] as [string, Subscriber][], [] as string[]];
    for (const name of names) {
      const subscriber = this.#subscribers.get(connectionOf(name))?.subscriber;
      this.#unrecorded.delete(connectionOf(name));
      if (subscriber) open.push([name, subscriber]);
      else closed.push(name);
    }
    this.#writer.add(open);
    this.#takeOffRecord(closed);
  }

  #noteClosed(names: readonly string[]): void {
    for (const connection of names.map(connectionOf)) {
      this.#subscribers.delete(connection);
      this.#unrecorded.delete(connection);
    }
    this.#takeOffRecord(names.filter((name) => this.#writer.has(name)));
  }

  #takeOffRecord(names: readonly string[]): void {
    const links = names.map((name) => ({ name }));
    if (links.length > 0) void this.propose({ type: "unsubscribe", links, at: this.#parts.clock.wall() }, undefined);
  }

  #hasWork(session: LogSession): boolean {
    if (!session.mayCommit) return false;
    if (!this.replica.isKnown || this.#goneOwners(session).length > 0) return true;
    const hasLinks = this.#unrecorded.size + this.#toCatchUp.size > 0 && this.#takesLinks(session);
    return hasLinks || this.#proposals.hasWork(this.waiting > 0 && session.mayWrite && !session.holdsJobs);
  }

  #takesLinks(session: LogSession): boolean {
    return !this.#isReleased && session.mayWrite;
  }

  /** Until this is on record, the minions of a member that has died count as written to. */
  #goneOwners(session: LogSession): string[] {
    return [...this.replica.owners].filter((owner) => owner !== session.boot && !session.isPresent(owner));
  }

  #endFlight(wasStored: boolean): void {
    const { connections = [], ids = [], notes = [] } = this.#flight ?? {};
    this.#flight = undefined;
    if (wasStored) for (const note of notes) this.replica.change(note);
    else {
      for (const connection of connections) if (this.#subscribers.has(connection)) this.#unrecorded.add(connection);
      for (const id of ids) this.#toCatchUp.add(id);
      this.#notes = [...notes, ...this.#notes];
    }
  }

  #dropLinks(): void {
    this.#writer.removeAll();
    for (const connection of this.#subscribers.keys()) this.#unrecorded.add(connection);
  }

  /** To the record this is a reconnect, after which it sends again what it safely can. */
  #recordAllAgain(): void {
    if (!this.#isReleased) void this.commit({ type: "disconnect", owner: this.owner, at: this.#parts.clock.wall() });
  }

  #fail({ jid }: NewJob, reason: string, detail: string): Undelivered {
    this.#warn(reason, { publication: jid, reason, detail }, "a publication was not delivered");
    this.#parts.metrics
      .counter("brine_publications_total", "Publications, sent or why not.", ["outcome"])
      .labels(reason)
      .inc();
    return { reason, detail };
  }
}

function connectionOf(name: string): number {
  return Number(name.slice(name.indexOf("/") + 1));
}
