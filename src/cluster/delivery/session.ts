import { type ThrottledLog, throttled } from "../../observability/log.js";
import type { Journal } from "../membership/journal.js";
import { describeFailure, type StreamPlace } from "../nats/store.js";
import type { NatsSession } from "../nats/stream.js";
import { type Checkpoint, writeCheckpoint } from "./checkpoints.js";
import type { Batch } from "./entries.js";
import type { ClusterLog, LogSession } from "./log.js";

const SAVED_MS = 5000;
const RETRY_MS = 1000;

interface Parts extends NatsSession {
  boot: string;
  jobs: ClusterLog;
  journal: Journal<Batch>;
  /** The stream of checkpoints. */
  place: StreamPlace;
  claim: { readonly leads: boolean };
  rotation: { readonly holdsJobs: boolean; readonly holders: { noteJob(): void } };
  isSynced(): boolean;
}

/** Ties a member's delivery record to the journal of one session, and writes checkpoints of it while the member leads. */
export class DeliverySession implements LogSession {
  readonly boot: string;
  readonly journalId: string;
  readonly joinedAt: number;
  #isSaving = false;
  #savedBytes = 0;
  readonly #warn: ThrottledLog;
  readonly #parts: Parts;

  constructor(parts: Parts) {
    this.#parts = parts;
    this.boot = parts.boot;
    this.journalId = parts.journal.stream.place.id;
    this.joinedAt = parts.journal.stream.place.lastSeq;
    this.#warn = throttled(parts.log);
  }

  get cursor(): number {
    return this.#parts.journal.stream.cursor;
  }

  /** A member of Brine 0.1 would send jobs, and take sign-ins, that the record never hears of. */
  get olderMember(): string | undefined {
    return this.#parts.journal.members.all.find(({ report }) => !report.keepsRecord)?.report.name;
  }

  get isAnswered(): boolean {
    return this.#parts.journal.reconnection.isAnswered;
  }

  get mayCommit(): boolean {
    const { introduced, hasLease } = this.#parts.journal;
    return introduced && hasLease && this.isAnswered && this.olderMember === undefined;
  }

  get mayWrite(): boolean {
    return this.#parts.isSynced();
  }

  get holdsJobs(): boolean {
    return this.#parts.rotation.holdsJobs;
  }

  isPresent(boot: string): boolean {
    return this.#parts.journal.members.has(boot);
  }

  announce(): void {
    this.#parts.journal.announce();
  }

  noteJob(): void {
    this.#parts.rotation.holders.noteJob();
  }

  /** Starts the journal where the record can be followed from. Without such a place, this member asks for a reset. */
  start(found: Checkpoint | undefined, isRolledBack: boolean): void {
    const { jobs, journal, log } = this.#parts;
    const { id, firstSeq, lastSeq } = journal.stream.place;
    const checkpoint = found?.journalId === id ? found : undefined;
    const at = checkpoint?.at ?? 0;
    const isWhole = !isRolledBack && at <= lastSeq && at + 1 >= firstSeq;
    if (!isWhole) log.warn("NATS has no usable delivery record; the jobs that are open become uncertain");
    jobs.attach(this, isWhole ? (checkpoint ?? "nothing") : "unknown", isRolledBack);
    journal.start(isWhole ? at : lastSeq, isWhole ? checkpoint?.received : undefined);
  }

  review(): void {
    const { jobs, claim } = this.#parts;
    jobs.review();
    if (this.#isSaving || !claim.leads || !jobs.replica.needsCheckpoint(this.cursor, this.#savedBytes)) return;
    void this.#save();
  }

  async #save(): Promise<void> {
    const { jobs, journal, claim, place, ended } = this.#parts;
    const checkpoint = { journalId: this.journalId, ...journal.resumption, ...jobs.replica.checkpoint() };
    this.#isSaving = true;
    try {
      this.#savedBytes = await writeCheckpoint(this.#parts, place, checkpoint, () => claim.leads && !ended.aborted);
      if (!ended.aborted) await jobs.propose({ type: "saved", at: checkpoint.at, slot: checkpoint.slot }, SAVED_MS);
    } catch (error) {
      if (claim.leads)
        this.#warn("save", { reason: describeFailure(error) }, "could not store the delivery record in NATS");
      await journal.changes.pause(RETRY_MS);
    }
    this.#isSaving = false;
  }
}
