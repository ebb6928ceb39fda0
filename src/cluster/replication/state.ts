import { EventEmitter } from "node:events";
import pLimit from "p-limit";
import { fromBytes, toBytes } from "../nats/messages.js";
import type { Stored, StreamPlace } from "../nats/store.js";
import { type NatsSession, Stream } from "../nats/stream.js";
import type { KeyRecord } from "./key-record.js";

const WRITE_TIMEOUT_MS = 2000;
const RETRY_MS = 200;

export interface KeyEntry {
  kind: "key";
  id: string;
  record: KeyRecord;
  /** The entry that last changed `record.key`. */
  keyAt: number;
  /** It comes from the founding member's folders, and is no new decision. */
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

/**
 * The minion keys and the AES key: the latest entry for each, in one order. An entry is sealed together with its
 * sequence number, so an old one that is replayed does not decrypt.
 */
export class State extends EventEmitter<{ key: [Numbered<KeyEntry>]; secret: [] }> {
  readonly stream: Stream<Numbered<StateEntry>>;
  readonly keys = new Map<string, Numbered<KeyEntry>>();
  secret: Numbered<SecretEntry> | undefined;
  /** The last entry that revoked an accepted key. */
  revokedAt = 0;
  readonly #byTopic = new Map<string, Numbered<StateEntry>>();
  readonly #mutex = pLimit(1);
  readonly #connection: NatsSession;

  constructor(connection: NatsSession, place: StreamPlace) {
    super();
    this.#connection = connection;
    this.stream = new Stream<Numbered<StateEntry>>(connection, place, {
      open: ({ blob, seq, topic }) => {
        const plain = connection.vault.open(blob, `${place.id}/${seq}/${topic}`);
        return plain && fromBytes<Numbered<StateEntry>>(plain);
      },
      apply: (entry, stored) => this.#apply(entry, stored),
      forged: ({ topic }) => void this.#restore(topic),
    });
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
      const after = stream.cursor;
      const entry = decide(after + 1);
      if (!entry) return false;
      const topic = vault.alias(entry.kind === "key" ? `key ${entry.id}` : entry.kind);
      const blob = vault.seal(toBytes({ seq: after + 1, ...entry }), `${stream.place.id}/${after + 1}/${topic}`);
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

  #apply(entry: Numbered<StateEntry>, { topic }: Stored): void {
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
