import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import type { AccessKeys } from "../../auth/access-keys.js";
import type { LocalSecrets } from "../../auth/local-secrets.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import { catchUpOnKeys } from "../../keys/upkeep.js";
import { repeat } from "../../observability/runtime.js";
import type { Publication, Subscriber } from "../../transport/publish/port.js";
import type { Crypticle } from "../../wire/crypticle.js";
import { type OutgoingJob, type PublicationParts, publicationOf, type Undelivered } from "../publication.js";
import type { Change, Link, NewJob, Sealing } from "./changes.js";
import { Journal } from "./journal.js";
import { type Applied, type DeliveryLog, fingerprint, type LogEvents, linkName, outgoing } from "./log.js";
import type { Job } from "./model.js";
import { DeliveryRecord, type Outcome } from "./record.js";

const UPKEEP_MS = 1000;

interface Parts extends PublicationParts {
  keys: MinionKeys;
  secrets: LocalSecrets;
  accessKeys: Pick<AccessKeys, "rootKey">;
}

/** The delivery record of a lone master. Each write is in the journal before its first byte leaves. */
export class LocalLog extends EventEmitter<LogEvents> implements DeliveryLog {
  readonly record = new DeliveryRecord();
  readonly owner = randomUUID().slice(0, 8);
  readonly lags = false;
  withholds: DeliveryLog["withholds"] = () => false;
  readonly #journal: Journal;
  /** Returns that go into the journal with the next change. */
  #notes: { type: "return"; jid: string; ids: string[] }[] = [];
  /** Jobs that were accepted while the journal failed. No later start can know them. */
  #unkept = new WeakSet<Job>();
  readonly #inQueue = new Set<Job>();
  /** Minions for which a late write found no room in the publisher's queue. */
  readonly #putOff = new Set<string>();
  readonly #parts: Parts;

  constructor(parts: Parts) {
    super();
    this.#parts = parts;
    this.#journal = new Journal(parts.config.salt, fingerprint(parts.accessKeys.rootKey));
  }

  get fault(): string | undefined {
    return this.#journal.fault;
  }

  open(): void {
    const { keys, secrets, log } = this.#parts;
    const [contents, at] = [this.#journal.read(), Date.now()];
    for (const part of contents?.snapshot ?? []) this.record.restore(part);
    let last: Applied | undefined;
    for (const change of contents?.changes ?? []) last = [change, this.record.apply(change), false];
    // The master may have been killed before it could store this outcome.
    if (last) this.emit("applied", ...last);

    this.#apply({ type: "restart", at, key: fingerprint(secrets.shared) });
    if (!contents) this.#apply({ type: "expect", ids: [...keys.acceptedIds], at });
    else if (contents.mayLack !== "nothing") {
      const isDamaged = contents.mayLack === "anything";
      const facts = { path: this.#journal.path, isDamaged, jobs: this.record.jobs.size };
      if (isDamaged || facts.jobs > 0)
        log.warn(facts, "the delivery record is incomplete; no job in doubt is sent again");
      this.#apply({ type: "distrust", evenFlushed: isDamaged });
    }
    if (this.#journal.rewrite(this.record.snapshot())) this.#resume();
    else this.#logFault();
    repeat(this.#parts, { what: "keep the delivery record", pauseMs: UPKEEP_MS, run: () => this.#upkeep() });
  }

  close(): void {
    this.#keep([], false);
    this.#journal.close();
  }

  async commit(change: Change, options?: { flush: boolean }): Promise<boolean> {
    return this.#commit(change, options?.flush ?? false) !== undefined;
  }

  sync(): undefined {}
  claimRetry(): undefined {}
  shareOutcome(): void {}

  note(change: Extract<Change, { type: "return" | "running" }>): void {
    if (change.type === "return") {
      const last = this.#notes.at(-1);
      if (last?.jid === change.jid) last.ids.push(...change.ids);
      else this.#notes.push({ ...change, ids: [...change.ids] });
    }
    this.#apply(change);
  }

  async send(job: NewJob): Promise<Undelivered | undefined> {
    if (!this.#commit({ type: "job", job }, job.waits)) {
      return { reason: "failed", detail: `a job that waits must be stored, and the disk fails with ${this.fault}` };
    }
    const open = this.record.jobs.get(job.ref);
    if (open && this.fault) this.#unkept.add(open);
    catchUpOnKeys(this.#parts, this.#parts.secrets);
    return open && !open.waits ? this.#broadcast(open) : undefined;
  }

  admit(subscribers: readonly Subscriber[], describe: (subscriber: Subscriber) => Link): void {
    const { publisher, secrets } = this.#parts;
    const missed = () => {
      const open = subscribers.filter(({ closed }) => !closed);
      if (open.length > 0) this.#commit({ type: "subscribe", links: open.map(describe) }, false);
      const owed = this.record.owed(new Set(open.flatMap(({ id }) => id ?? [])), Date.now());
      const publications = owed.map(([job, ids]) => this.#lateWrite(job, ids));
      if (publications.length > 0) secrets.hurryRotation();
      return publications;
    };
    publisher.admit({ subscribers, missed });
  }

  catchUp(ids: readonly string[]): void {
    for (const [job, owed] of this.record.owed(ids, Date.now())) {
      void this.#submit(this.#lateWrite(job, owed)).then((delivery) => {
        const hadNoRoom = !delivery.sent && (delivery.reason === "queue-full" || delivery.reason === "expired");
        if (hadNoRoom) for (const id of owed) this.#putOff.add(id);
      });
    }
  }

  probe(ping: OutgoingJob, ids: readonly string[]): void {
    const beforeWrite = () => this.#commit({ type: "probe", ids }, false) !== undefined;
    void this.#submit({ ...this.#publication(ping, beforeWrite), to: this.#subscribersOf(ids) });
  }

  async #broadcast(job: Job): Promise<Undelivered | undefined> {
    const claim = (sealing: Sealing) => this.#commit({ type: "broadcast", ref: job.ref, ...sealing }, false);
    this.#inQueue.add(job);
    const delivery = await this.#submit(this.#publication(outgoing(job), (its) => claim(its)?.toWrite !== undefined));
    this.#inQueue.delete(job);
    // From here on the record decides: a job that was withdrawn or is left at a stop is sent later, or reported.
    const isKept = delivery.sent || delivery.reason === "withdrawn" || (delivery.reason === "stopping" && !this.fault);
    return job.hasLeft || isKept ? undefined : delivery;
  }

  #lateWrite(job: Job, ids: readonly string[]): Publication {
    const to: Subscriber[] = [];
    const beforeWrite = (sealing: Sealing) => {
      const allowed = ids.filter((id) => job.recipients.has(id) && !this.withholds(job, id));
      if (allowed.length === 0) return false;
      const outcome = this.#commit({ type: "write", ref: job.ref, ids: allowed, ...sealing }, job.waits);
      to.length = 0;
      for (const each of this.#subscribersOf(outcome ? [...outcome.late, ...outcome.again] : [])) to.push(each);
      return to.length > 0;
    };
    return { ...this.#publication(outgoing(job, ids), beforeWrite), to };
  }

  #publication(job: OutgoingJob, beforeWrite: (sealing: Sealing) => boolean): Publication {
    const { secrets } = this.#parts;
    let sealedWith: Crypticle = secrets.shared;
    const nextSerial = () => {
      const serial = secrets.nextSerial();
      sealedWith = secrets.shared;
      return serial;
    };
    return {
      ...publicationOf(this.#parts, job, secrets, nextSerial),
      beforeWrite: (sequence) =>
        beforeWrite({ at: Date.now(), key: fingerprint(sealedWith), exact: sealedWith === secrets.shared, sequence }),
    };
  }

  #submit(publication: Publication) {
    return this.#parts.secrets.sendJob(() => this.#parts.publisher.submit(publication));
  }

  /** Not those that have yet to be admitted, of which the record knows nothing. */
  #subscribersOf(ids: readonly string[]): Subscriber[] {
    return ids.flatMap((id) => {
      const links = this.record.minions.get(id)?.links;
      return this.#parts.publisher.subscribersNamed(id).filter((each) => links?.has(linkName(this, each)));
    });
  }

  #commit(change: Change, flush: boolean): Outcome | undefined {
    const isKept = this.#keep([change], flush);
    return isKept || !(flush || this.#wouldMislead(change)) ? this.#apply(change) : undefined;
  }

  /** Whether the next start, not knowing of this change, could send a job twice or after "did not run". */
  #wouldMislead(change: Change): boolean {
    if (this.#journal.isTruthful) return false;
    const refs = "ref" in change ? [change.ref] : change.type === "give-up" ? change.refs : [];
    return refs.some((ref) => {
      const job = this.record.jobs.get(ref);
      return job !== undefined && !this.#unkept.has(job) && Date.now() < job.deadline;
    });
  }

  #keep(changes: Change[], flush: boolean): boolean {
    const all = [...this.#notes.splice(0), ...changes];
    if (this.fault || all.length === 0) return !this.fault;
    if (this.#journal.append(all, flush)) return true;
    if (this.fault) this.#logFault();
    return false;
  }

  #apply(change: Change): Outcome {
    const outcome = this.record.apply(change);
    this.emit("applied", change, outcome, true);
    return outcome;
  }

  #upkeep(): void {
    this.catchUp([...this.#putOff]);
    this.#putOff.clear();
    this.#keep([], false);
    const hadFault = this.fault !== undefined;
    if (!this.#journal.needsRewrite || !this.#journal.rewrite(this.record.snapshot()) || !hadFault) return;
    this.#parts.log.warn({ path: this.#journal.path }, "the delivery record can be written again");
    this.#unkept = new WeakSet();
    this.#resume();
  }

  /** Sends what a stop or a failing disk has kept back. */
  #resume(): void {
    const jobs = [...this.record.jobs.values()];
    for (const job of jobs) if (!job.hasLeft && !this.#inQueue.has(job)) void this.#broadcast(job);
    this.catchUp([...this.record.minions.keys()]);
  }

  #logFault(): void {
    const message = "the delivery record cannot be written; jobs still run, but none outlives a restart or can wait";
    this.#parts.log.error({ path: this.#journal.path, reason: this.fault }, message);
  }
}
