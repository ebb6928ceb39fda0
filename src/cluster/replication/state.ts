import { EventEmitter } from "node:events";
import pLimit from "p-limit";
import { fromBytes, toBytes } from "../nats/messages.js";
import type { Stored, StreamPlace } from "../nats/store.js";
import { type NatsSession, Stream } from "../nats/stream.js";
import type { KeyRecord } from "./key-record.js";

const WRITE_TIMEOUT_MS = 2000;
const RETRY_MS = 200;
const WRITERS_KEPT = 8;

export interface KeyEntry {
  kind: "key";
  id: string;
  record: KeyRecord;
  /** The entry that last changed `record.key`. */
  keyAt: number;
  /** It comes from the folders of a joining member, or is sent again after a break, and may be no new decision. */
  brought?: boolean;
  /** The last accepted key that was revoked, and the entry that did it. */
  revoked?: { pem: string; seq: number };
}

export interface SecretEntry {
  kind: "secret";
  key: string;
  previous?: string;
  madeAt: number;
  /** Serials follow the journal's numbers, so a new journal needs a new key. */
  journalId: string;
}

type StateEntry = KeyEntry | SecretEntry;
/** `seq` is where an entry was first written. It keeps that when it is written again. */
export type Numbered<T> = T & { seq: number };

/** A place in the stream's history, which a number alone does not name if NATS has lost entries and gone on. */
export type Position = readonly [boot: string, seq: number];
/** `writers` has the last entry of each of the latest writers, this entry first. Brine 0.1 did not write it. */
type Written = Numbered<StateEntry> & { writers?: Position[] };

/**
 * The minion keys and the AES key: the latest entry for each, in one order. An entry is sealed together with its
 * sequence number, so an old one that is replayed does not decrypt.
 */
export class State extends EventEmitter<{ key: [Numbered<KeyEntry>]; secret: [] }> {
  readonly stream: Stream<Written>;
  readonly keys = new Map<string, Numbered<KeyEntry>>();
  secret: Numbered<SecretEntry> | undefined;
  /** The last entry that revoked an accepted key. */
  revokedAt = 0;
  readonly #byTopic = new Map<string, Numbered<StateEntry>>();
  #writers: Position[] = [];
  #metGap = false;
  readonly #boot: string;
  readonly #mutex = pLimit(1);
  readonly #connection: NatsSession;

  constructor(connection: NatsSession, place: StreamPlace, boot: string) {
    super();
    this.#boot = boot;
    this.#connection = connection;
    this.stream = new Stream<Written>(connection, place, {
      open: ({ blob, seq, topic }) => {
        const plain = connection.vault.open(blob, `${place.id}/${seq}/${topic}`);
        return plain && fromBytes<Written>(plain);
      },
      apply: (entry, stored) => this.#apply(entry, stored),
      forged: ({ topic }) => void this.#restore(topic),
      gap: () => {
        this.#metGap = true;
      },
    });
  }

  /** The last entry that was applied. */
  get position(): Position | undefined {
    return this.#writers[0];
  }

  /**
   * Reads the stream, and goes on following it. An entry that is replaced meanwhile leaves a gap, and its key would look
   * new on this member's disk, so this resolves only once a stretch up to the end had no gap.
   */
  async read(): Promise<void> {
    const { store, ended } = this.#connection;
    this.stream.follow(0);
    for (let end = this.stream.place.lastSeq; (await this.stream.reach(end)) && this.#metGap && !ended.aborted; ) {
      this.#metGap = false;
      end = (await store.open("state")).lastSeq;
    }
  }

  /** False if NATS has lost that entry. True also if too many have written since for the stream to tell. */
  follows([boot, seq]: Position): boolean {
    const writers = this.#writers;
    if (writers.length === WRITERS_KEPT && writers.every(([, last]) => last > seq)) return true;
    return writers.length === 0 || writers.some(([writer, last]) => writer === boot && last >= seq);
  }

  /**
   * Stores what `decide` makes of the state as it then is, and resolves with true once that is applied here. If
   * another member writes first, or NATS fails, `decide` is asked again, until it has nothing to write.
   */
  write(decide: (seq: number) => StateEntry | undefined): Promise<boolean> {
    return this.#mutex(() => this.#write(decide));
  }

  async #write(decide: (seq: number) => StateEntry | undefined): Promise<boolean> {
    const { stream } = this;
    const { vault, ended } = this.#connection;
    while (!ended.aborted) {
      // An entry of this member's would vouch for those that it has read, and so hide their loss from all others.
      if (!stream.isVerified) {
        await stream.verified();
        continue;
      }
      const after = stream.cursor;
      const entry = decide(after + 1);
      if (!entry) return false;
      const topic = vault.alias(entry.kind === "key" ? `key ${entry.id}` : entry.kind);
      const others = this.#writers.filter(([boot]) => boot !== this.#boot);
      const writers = [[this.#boot, after + 1], ...others].slice(0, WRITERS_KEPT);
      const blob = vault.seal(
        toBytes({ seq: after + 1, ...entry, writers }),
        `${stream.place.id}/${after + 1}/${topic}`,
      );
      try {
        // NATS 2.9 takes "after entry 0" for no condition, so the first place gets a filler.
        if (after === 0)
          await stream.reach(await stream.append("start", Buffer.alloc(1), { timeoutMs: WRITE_TIMEOUT_MS }));
        else return await stream.reach(await stream.append(topic, blob, { timeoutMs: WRITE_TIMEOUT_MS, after }));
      } catch {
        await stream.changes.until(() => stream.cursor > after, RETRY_MS);
      }
    }
    return false;
  }

  #apply({ writers = [], ...entry }: Written, { topic, seq }: Stored): void {
    const before = this.position;
    this.#writers = writers;
    const { place } = this.stream;
    if (before && seq > place.lastSeq && !this.follows(before)) {
      return void this.#connection.abandon(`NATS has lost entries of ${place.name}`);
    }
    const heldSeq = this.#byTopic.get(topic)?.seq ?? 0;
    // A member that was away has restored what it last knew, which is older.
    if (entry.seq < heldSeq) return void this.#restore(topic);
    this.#byTopic.set(topic, entry);
    if (entry.seq === heldSeq) return;
    if (entry.kind === "secret") {
      this.secret = entry;
      this.emit("secret");
    } else {
      this.keys.set(entry.id, entry);
      this.revokedAt = Math.max(this.revokedAt, entry.revoked?.seq ?? 0);
      this.emit("key", entry);
    }
  }

  /** The stream keeps one entry for each topic, so a forged one has pushed the real one out. */
  async #restore(topic: string): Promise<void> {
    const lost = this.#byTopic.get(topic);
    if (!lost) return;
    this.#connection.log.warn("a NATS client without the master key overwrote an entry; writing it again");
    await this.write(() => (this.#byTopic.get(topic) === lost ? lost : undefined));
  }
}
