// What the journal carries for the delivery record.
import type { Change } from "../../jobs/delivery/changes.js";
import type { DeliveryRecord } from "../../jobs/delivery/record.js";
import type { MinionKeys } from "../../keys/minion-keys.js";

export type Entry =
  | Exclude<Change, { type: "broadcast" | "write" | "return" | "running" | "restart" | "distrust" }>
  /** The job goes to every recorded link. Each member writes it to its own. */
  | { readonly type: "broadcast"; readonly ref: string }
  /** These minions are written all that they are owed, apart from the jobs whose deadline the author has seen pass. */
  | {
      readonly type: "catch-up";
      readonly ids: readonly string[];
      readonly overdue: readonly string[];
      /** By `ref`, the minions on which its author does not find the job permitted. */
      readonly withheld?: Readonly<Record<string, readonly string[]>>;
    }
  /** Claims these minions for a retry of this jid. */
  | { readonly type: "retry"; readonly tries: readonly (readonly [id: string, jid: string])[] }
  /** A checkpoint of the record, as it was at the journal entry `at`, is complete. */
  | { readonly type: "saved"; readonly at: number; readonly slot: number }
  /** A member cannot know the record, so every member starts an empty one. */
  | { readonly type: "reset" }
  /** Changes nothing. Whoever reads it back has read all that was written before. */
  | { readonly type: "barrier" };

/** The entries of one beat. */
export interface Batch {
  readonly entries: readonly Entry[];
  /** How far its author had read the journal. */
  readonly after: number;
  /** Its author's wall clock. */
  readonly writtenAt: number;
  /** The fingerprint of the AES key. A member may seal with a newer one, never with an older one. */
  readonly key: string;
}

/** An entry may have waited while its author was cut off. It must not end the jobs of a key that was accepted since. */
export function upToDate(entry: Entry, record: DeliveryRecord, keys: Pick<MinionKeys, "accepted">): Entry {
  const isAccepted = (id: string, digestStart: string | undefined) =>
    digestStart !== undefined && keys.accepted(id)?.digest.startsWith(digestStart) === true;
  if (entry.type === "sign-in") {
    const isReplaced = keys.accepted(entry.id) !== undefined && !isAccepted(entry.id, entry.keyDigest);
    return isReplaced ? { type: "barrier" } : entry;
  }
  if (entry.type !== "revoke") return entry;
  return { ...entry, ids: entry.ids.filter((id) => !isAccepted(id, record.minions.get(id)?.keyDigest)) };
}

/** Roughly. */
export function sizeOf(entry: Entry): number {
  const ITEM_BYTES = 100;
  if (entry.type === "job") return entry.job.load.length + entry.job.minions.length * 32 + ITEM_BYTES;
  return ITEM_BYTES * ("links" in entry ? entry.links.length : "tries" in entry ? entry.tries.length : 1);
}

/**
 * An entry with its deadlines on this member's clock. `skewMs` is how far that is ahead of the author's. No member
 * compares times to decide what an entry does, so they need not agree on it.
 */
export function onOwnClock(entry: Entry, skewMs: number): Entry {
  if (skewMs === 0) return entry;
  if (entry.type === "shorten") return { ...entry, deadline: entry.deadline + skewMs };
  if (entry.type === "lapse") return { ...entry, before: entry.before + skewMs };
  if (entry.type !== "job")
    return "at" in entry && entry.type !== "saved" ? { ...entry, at: entry.at + skewMs } : entry;
  const { acceptedAt, deadline, holdUntil } = entry.job;
  const times = {
    acceptedAt: acceptedAt + skewMs,
    deadline: deadline + skewMs,
    holdUntil: holdUntil && holdUntil + skewMs,
  };
  return { ...entry, job: { ...entry.job, ...times } };
}
