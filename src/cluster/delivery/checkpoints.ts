// Copies of the delivery record in NATS. A member that joins takes the latest, and reads the journal on from there.
import type { Saved } from "../../jobs/delivery/model.js";
import { TimeSlice } from "../../util/time-slices.js";
import { fromBytes, toBytes } from "../nats/messages.js";
import type { StreamPlace } from "../nats/store.js";
import type { NatsSession } from "../nats/stream.js";

const PIECE_BYTES = 48 * 1024;
const WRITE_TIMEOUT_MS = 2000;
const SLICE_MS = 5;

export interface Checkpoint {
  journalId: string;
  /** The journal is read on after this entry. */
  at: number;
  /** Two slots take turns, so that the last checkpoint stays whole while the next is written. */
  slot: number;
  /** By boot, the last beat that is in it. */
  received: [boot: string, number: number][];
  resetAt: number;
  /** The boots that may have links. */
  owners: string[];
  retried: [jid: string, ids: string[]][];
  parts: Saved[];
}

interface Piece {
  /** The same in all pieces of one checkpoint. */
  name: string;
  index: number;
  count: number;
  bytes: Buffer;
}

/** Resolves with its size. Rejects if NATS fails, or `mayGoOn` stops it. */
export async function writeCheckpoint(
  { store, vault, clock, boot }: NatsSession & { boot: string },
  place: StreamPlace,
  { parts, ...head }: Checkpoint,
  mayGoOn: () => boolean,
): Promise<number> {
  const slice = new TimeSlice(SLICE_MS, clock);
  const packed: Buffer[] = [];
  for (const part of parts) {
    packed.push(toBytes(part));
    if (slice.isOver) await slice.next();
  }
  const whole = toBytes({ ...head, parts: packed });
  const count = Math.ceil(whole.length / PIECE_BYTES);
  for (let index = 0; index < count; index++) {
    if (!mayGoOn()) throw new Error("this member no longer leads");
    const bytes = whole.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES);
    const piece = toBytes({ name: `${boot}/${head.at}`, index, count, bytes } satisfies Piece);
    const topic = `${head.slot}-${index}`;
    await store.append(place, topic, vault.seal(piece, `${place.id}/${topic}`), { timeoutMs: WRITE_TIMEOUT_MS });
  }
  return whole.length;
}

/** The last one that is whole. Rejects if NATS fails. */
export async function readCheckpoint(
  { store, vault }: NatsSession,
  place: StreamPlace,
): Promise<Checkpoint | undefined> {
  const byName = new Map<string, Buffer[]>();
  let latest: Buffer[] | undefined;
  for (let stored = await store.fetch(place, 1); stored; stored = await store.fetch(place, stored.seq + 1)) {
    const plain = vault.open(stored.blob, `${place.id}/${stored.topic}`);
    if (!plain) continue;
    const { name, index, count, bytes } = fromBytes<Piece>(plain);
    const pieces = byName.get(name) ?? [];
    byName.set(name, pieces);
    if (pieces.length === index && pieces.push(bytes) === count) latest = pieces;
  }
  if (!latest) return undefined;
  const { parts, ...head } = fromBytes<Omit<Checkpoint, "parts"> & { parts: Buffer[] }>(Buffer.concat(latest));
  return { ...head, parts: parts.map((part) => fromBytes<Saved>(part)) };
}
