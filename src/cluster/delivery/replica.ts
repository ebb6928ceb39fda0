import { LRUCache } from "lru-cache";
import type { Change } from "../../jobs/delivery/changes.js";
import { DeliveryRecord, type Outcome } from "../../jobs/delivery/record.js";
import type { Checkpoint } from "./checkpoints.js";
import { type Batch, type Entry, sizeOf } from "./entries.js";

/** What a joining member has to read of the journal is kept to about this, or to the size of a checkpoint. */
const REPLAY_BYTES = { least: 1024 * 1024, most: 24 * 1024 * 1024 };
/** Reading an entry takes about as long as this many bytes do. */
const ENTRY_BYTES = 4096;
/** Of the minions that were retried. The job cache has them too, unless its member was away or another died. */
const RETRIES_KEPT = 200_000;

/**
 * This member's copy of the cluster's delivery record. All members apply the same entries in the same order, so the
 * journal is the compare-and-set: of two claims to write a job to a minion, every member lets only the first count.
 */
export class Replica {
  record = new DeliveryRecord();
  /** The boots that may have links. */
  readonly owners: Set<string>;
  /** False until a reset, for a member that could not learn the record. */
  isKnown: boolean;
  /** The last checkpoint. */
  saved: Pick<Checkpoint, "at" | "slot"> | undefined;
  #resetAt: number;
  #bytesSinceSaved = 0;
  /** By jid. */
  readonly #retried = new LRUCache<string, string[]>({ maxSize: RETRIES_KEPT, sizeCalculation: (ids) => ids.length });
  #isDistrusted = false;
  readonly #onApplied: (change: Change, outcome: Outcome) => void;

  constructor(from: Checkpoint | "nothing" | "unknown", onApplied: (change: Change, outcome: Outcome) => void) {
    const checkpoint = typeof from === "string" ? undefined : from;
    for (const part of checkpoint?.parts ?? []) this.record.restore(part);
    for (const [jid, ids] of checkpoint?.retried ?? []) this.#retried.set(jid, ids);
    this.owners = new Set(checkpoint?.owners);
    this.isKnown = from !== "unknown";
    this.saved = checkpoint && { at: checkpoint.at, slot: checkpoint.slot };
    this.#resetAt = checkpoint?.resetAt ?? 0;
    this.#onApplied = onApplied;
  }

  /** A member that came in at a reset cannot tell which older beats are repeats, so no member applies them. */
  accepts({ after, entries }: Batch): boolean {
    return entries[0]?.type === "reset" || (this.isKnown && after >= this.#resetAt);
  }

  needsCheckpoint(seq: number, lastBytes: number): boolean {
    if (!this.saved || this.saved.at < this.#resetAt) return true;
    const limit = Math.min(REPLAY_BYTES.most, Math.max(REPLAY_BYTES.least, lastBytes));
    return (seq - this.saved.at) * ENTRY_BYTES + this.#bytesSinceSaved > limit;
  }

  checkpoint(): Pick<Checkpoint, "slot" | "resetAt" | "owners" | "retried" | "parts"> {
    const slot = this.saved?.slot === 0 ? 1 : 0;
    const retried = [...this.#retried.entries()].reverse();
    return { slot, resetAt: this.#resetAt, owners: [...this.owners], retried, parts: [...this.record.snapshot()] };
  }

  /** False for a claim that an earlier one has beaten. Writes are stamped 0, as their author has checked the time. */
  apply(entry: Entry, { key }: Batch, origin: { boot: string; seq: number }): boolean {
    this.#bytesSinceSaved += sizeOf(entry);
    this.#isDistrusted = false;
    if (entry.type === "retry") return this.#claimRetry(entry.tries);
    if (entry.type === "subscribe") this.owners.add(origin.boot);
    if (entry.type === "disconnect") this.owners.delete(entry.owner);

    if (entry.type === "broadcast") this.change({ ...entry, at: 0, key });
    else if (entry.type === "catch-up") {
      for (const [{ ref }, owed] of this.record.owed(entry.ids, 0)) {
        const withheld = new Set(entry.withheld?.[ref]);
        const ids = owed.filter((id) => !withheld.has(id));
        if (!entry.overdue.includes(ref)) this.change({ type: "write", ref, ids, at: 0, key });
      }
    } else if (entry.type === "saved") {
      this.saved = entry;
      this.#bytesSinceSaved = 0;
    } else if (entry.type === "reset") {
      this.change({ type: "distrust", evenFlushed: true });
      this.record = new DeliveryRecord();
      this.owners.clear();
      this.isKnown = true;
      this.#resetAt = origin.seq;
    } else if (entry.type !== "barrier") this.change(entry);
    return true;
  }

  change(change: Change): void {
    this.#onApplied(change, this.record.apply(change));
  }

  /** A member of Brine 0.1 sends jobs and takes sign-ins without a word to the record. */
  noteOlderMember(): void {
    if (!this.#isDistrusted) this.change({ type: "distrust", evenFlushed: false });
    this.#isDistrusted = true;
  }

  #claimRetry(tries: readonly (readonly [id: string, jid: string])[]): boolean {
    const claimed = new Map<string, Set<string>>();
    for (const [id, jid] of tries) {
      const ids = claimed.get(jid) ?? new Set(this.#retried.peek(jid));
      if (ids.has(id)) return false;
      claimed.set(jid, ids.add(id));
    }
    for (const [jid, ids] of claimed) {
      // The cache measures an entry only when it is new.
      this.#retried.delete(jid);
      this.#retried.set(jid, [...ids]);
    }
    return true;
  }
}
