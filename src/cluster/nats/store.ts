// All that a member needs of NATS. link.ts provides it, and so does the simulation in native-tests/cluster/simulation.
import { errorMessage } from "../../util/errors.js";

export type StreamKind = "state" | "journal" | "feed" | "record";

export interface StreamPlace {
  kind: StreamKind;
  name: string;
  /** Random, so that a stream that was deleted and made again is never taken for the old one. */
  id: string;
  firstSeq: number;
  lastSeq: number;
}

export interface Stored {
  seq: number;
  /** The last part of the subject. */
  topic: string;
  blob: Buffer;
}

export interface AppendOptions {
  timeoutMs: number;
  /** The entry is stored only as the very next after this one. */
  after?: number;
}

export interface Store {
  readonly connected: boolean;
  /** How often the connection was made anew. NATS may have lost entries meanwhile. */
  readonly reconnects: number;
  /** The largest blob that the server takes, and can also give back. */
  readonly maxEntryBytes?: number;
  /** The server in use. */
  readonly server: string | undefined;
  /** Resolves, with the reason, once the connection is closed for good. */
  readonly closed: Promise<string>;
  /** Finds a stream, or makes it. Throws `BrineError` if it belongs to another master key or format. */
  open(kind: StreamKind): Promise<StreamPlace>;
  /** Resolves with the entry's number. After a failure it may be stored all the same. */
  append(place: StreamPlace, topic: string, blob: Buffer, options: AppendOptions): Promise<number>;
  /** The first entry from `seq` on. */
  fetch(place: StreamPlace, seq: number): Promise<Stored | undefined>;
  /** Passes on entries as they are stored. Some may be missing, and any NATS client can forge one. */
  subscribe(place: StreamPlace, onStored: (stored: Stored) => void): void;
  /** Whether the stream still exists and has all that was read from it. Rejects if NATS cannot tell. */
  isIntact(place: StreamPlace, readUpTo: number): Promise<boolean>;
  close(): Promise<void>;
}

/** Tells an entry from another that took its number after NATS lost it. A sealed entry ends in its HMAC. */
export function markOf({ blob }: Stored): string {
  return blob.subarray(-12).toString("base64");
}

/** How far a member has read a stream. `entry` is the `markOf` the last, if that was kept. */
export type ReadPosition = { streamId: string; seq: number; entry?: string | undefined };

/** Whether this same stream has lost an entry that was read, other than by age. Rejects if NATS cannot tell. */
export async function isRolledBack(store: Store, place: StreamPlace, read: ReadPosition | undefined): Promise<boolean> {
  if (read?.streamId !== place.id) return false;
  if (read.seq > place.lastSeq) return true;
  const found = read.entry === undefined ? undefined : await store.fetch(place, read.seq);
  return found?.seq === read.seq && markOf(found) !== read.entry;
}

/** The NATS client reports any unanswered request as "JetStream is not enabled", which is seldom the cause. */
export function describeFailure(error: unknown): string {
  const message = errorMessage(error);
  return /not enabled|no responders/i.test(message) ? "NATS has no leader, or JetStream is off" : message;
}
