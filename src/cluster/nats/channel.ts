import type { Stored, StreamPlace } from "./store.js";
import { type NatsSession, Stream } from "./stream.js";

/** Fits NATS's default limit of 1 MiB, also when a fetch returns it as base64. */
const PIECE_BYTES = 512 * 1024;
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
  verifies?: boolean;
  /** The boot whose messages need not be read. */
  skip?: string;
}

/**
 * Messages of any size over a stream. Each is received at most once, and never after a later one of the same writer,
 * so neither a retry nor a replay by a client without the master key has any effect.
 */
export class Channel<T> {
  readonly stream: Stream<Piece | "skipped">;
  /** By boot, the last message received; the most recent writer comes last. */
  readonly received = new Map<string, number>();
  readonly #unfinished = new Map<string, Unfinished>();
  readonly #connection: NatsSession;
  readonly #reader: ChannelReader<T>;

  constructor(connection: NatsSession, place: StreamPlace, reader: ChannelReader<T>) {
    this.#connection = connection;
    this.#reader = reader;
    this.stream = new Stream<Piece | "skipped">(connection, place, {
      open: ({ topic, blob }) => {
        if (topic === reader.skip) return "skipped";
        const plain = connection.vault.open(blob, `${place.id}/${topic}`);
        return plain && connection.codec.fromBytes<Piece>(plain);
      },
      apply: (piece, stored) => (piece === "skipped" ? undefined : this.#take(piece, stored)),
      gap: () => reader.gap?.(),
      verifies: reader.verifies,
    });
  }

  /** Where reading can start again with no message cut in two. */
  get safeCursor(): number {
    const starts = [...this.#unfinished.values()].map(({ firstSeq }) => firstSeq - 1);
    return Math.min(this.stream.cursor, ...starts);
  }

  /** After a failure, the same message may be sent again under the same number. */
  async send(boot: string, number: number, message: T, timeoutMs: number): Promise<void> {
    const { codec, vault } = this.#connection;
    const whole = codec.toBytes(message);
    const count = Math.ceil(whole.length / PIECE_BYTES);
    for (let index = 0; index < count; index++) {
      const bytes = whole.subarray(index * PIECE_BYTES, (index + 1) * PIECE_BYTES);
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
    if (index === 0 && number > (this.#unfinished.get(boot)?.number ?? 0)) {
      this.#unfinished.set(boot, { number, pieces: [], firstSeq: seq, grownAt: now });
    }
    const message = this.#unfinished.get(boot);
    if (message?.number !== number || message.pieces.length !== index) return;
    message.grownAt = now;
    if (message.pieces.push(bytes) < count) return;
    this.#unfinished.delete(boot);
    this.received.delete(boot);
    this.received.set(boot, number);
    const whole = count === 1 ? bytes : Buffer.concat(message.pieces);
    return this.#reader.receive(this.#connection.codec.fromBytes<T>(whole), { boot, number, seq });
  }
}
