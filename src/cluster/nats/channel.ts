import type { Stored, StreamPlace } from "./store.js";
import { type NatsSession, Stream } from "./stream.js";

/** Larger entries would hold up other writers. */
const MAX_ENTRY_BYTES = 512 * 1024;
/** A piece's own fields, and its seal. */
const PIECE_OVERHEAD_BYTES = 512;
/** After this long, the writer of an unfinished message is taken to be gone. */
const UNFINISHED_MS = 300_000;

interface Piece {
  number: number;
  index: number;
  count: number;
  bytes: Buffer;
}

interface Unfinished {
  number: number;
  count: number;
  pieces: Buffer[];
  firstSeq: number;
  grownAt: number;
}

/** `boot` names one run of one member, which numbers its messages from 1. */
export interface Origin {
  boot: string;
  number: number;
  seq: number;
}

interface ChannelReader<T> {
  receive(message: T, origin: Origin): void | Promise<void>;
  gap?(): void;
}

/**
 * Messages of any size over a stream. Each is received at most once, and never after a later one of the same writer,
 * so neither a retry nor a replay by a client without the master key has any effect.
 */
export class Channel<T> {
  readonly stream: Stream<Piece>;
  /** By boot, the last message received; the most recent writer comes last. */
  readonly received = new Map<string, number>();
  readonly #unfinished = new Map<string, Unfinished>();
  readonly #connection: NatsSession;
  readonly #reader: ChannelReader<T>;

  constructor(connection: NatsSession, place: StreamPlace, reader: ChannelReader<T>) {
    this.#connection = connection;
    this.#reader = reader;
    this.stream = new Stream<Piece>(connection, place, {
      open: ({ topic, blob }) => {
        const plain = connection.vault.open(blob, `${place.id}/${topic}`);
        return plain && connection.codec.fromBytes<Piece>(plain);
      },
      apply: (piece, stored) => this.#take(piece, stored),
      gap: () => reader.gap?.(),
    });
  }

  /** Where reading can start again with no message cut in two. */
  get safeCursor(): number {
    const starts = [...this.#unfinished.values()].map(({ firstSeq }) => firstSeq - 1);
    return Math.min(this.stream.cursor, ...starts);
  }

  /** After a failure, the same message may be sent again under the same number. */
  async send(boot: string, number: number, message: T, timeoutMs: number): Promise<void> {
    const { codec, vault, store } = this.#connection;
    const whole = codec.toBytes(message);
    const count = Math.ceil(
      whole.length / (Math.min(MAX_ENTRY_BYTES, store.maxEntryBytes ?? Infinity) - PIECE_OVERHEAD_BYTES),
    );
    // The next try may go to a server with another limit. With the same count, it then makes the same cuts.
    const size = Math.ceil(whole.length / count);
    for (let index = 0; index < count; index++) {
      const bytes = whole.subarray(index * size, (index + 1) * size);
      const piece = codec.toBytes({ number, index, count, bytes } satisfies Piece);
      await this.stream.append(boot, vault.seal(piece, `${this.stream.place.id}/${boot}`), {
        timeoutMs,
      });
    }
  }

  #take({ number, index, count, bytes }: Piece, { topic: boot, seq }: Stored): void | Promise<void> {
    const now = this.#connection.clock.now();
    for (const [its, { grownAt }] of this.#unfinished) if (now - grownAt > UNFINISHED_MS) this.#unfinished.delete(its);
    if (number <= (this.received.get(boot) ?? 0)) return;
    const begun = this.#unfinished.get(boot);
    if (index === 0 && (!begun || number > begun.number || (number === begun.number && count !== begun.count))) {
      this.#unfinished.set(boot, { number, count, pieces: [], firstSeq: seq, grownAt: now });
    }
    const message = this.#unfinished.get(boot);
    if (message?.number !== number || message.count !== count || message.pieces.length !== index) return;
    message.grownAt = now;
    if (message.pieces.push(bytes) < count) return;
    this.#unfinished.delete(boot);
    this.received.delete(boot);
    this.received.set(boot, number);
    const whole = count === 1 ? bytes : Buffer.concat(message.pieces);
    return this.#reader.receive(this.#connection.codec.fromBytes<T>(whole), { boot, number, seq });
  }
}
