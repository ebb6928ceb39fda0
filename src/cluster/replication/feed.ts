import { type ThrottledLog, throttled } from "../../observability/log.js";
import { StateFile } from "../../os/state-file.js";
import { Condition } from "../../util/condition.js";
import { Channel } from "../nats/channel.js";
import type { StreamPlace } from "../nats/layout.js";
import type { NatsSession, Stream } from "../nats/stream.js";

const BATCH = { items: 500, bytes: 384 * 1024 };
const MAX_WAITING_BYTES = 256 * 1024 * 1024;
/** Roughly what an item takes beside its content. */
const ITEM_BYTES = 128;
const WRITE_TIMEOUT_MS = 2000;
const RETRY_MS = 200;
const SAVE_MS = 1000;
const WRITERS_REMEMBERED = 256;

interface Batch<Item> {
  /** The members that were there when it was written. For any other it is history. */
  to: string[];
  state: number;
  items: Item[];
}

interface Mark {
  streamId: string;
  cursor: number;
  received: [boot: string, number: number][];
}

export interface FeedHost<Item> {
  boot: string;
  cachedir: string;
  state: Pick<Stream<unknown>, "cursor" | "known" | "reach">;
  listeners(): string[];
  receive(item: Item, from: { boot: string; live: boolean }): void;
  /** Some of the feed has aged out before this member read it. */
  missedSome(): void;
  dropped(): void;
}

/** The stream of all that members tell each other but jobs and keys. One that was away reads on where it stopped. */
export class Feed<Item> {
  readonly #channel: Channel<Batch<Item>>;
  readonly #changes: Condition;
  readonly #file: StateFile<Mark>;
  readonly #warn: ThrottledLog;
  #waiting: { item: Item; bytes: number }[] = [];
  #waitingBytes = 0;
  #queued = 0;
  #stored = 0;
  #savedCursor = -1;
  /** Those who wait for the items that are still queued share one wait. */
  #flush: { upTo: number; done: Promise<boolean> } | undefined;
  readonly #connection: NatsSession;
  readonly #host: FeedHost<Item>;

  constructor(connection: NatsSession, place: StreamPlace, host: FeedHost<Item>) {
    this.#connection = connection;
    this.#host = host;
    this.#changes = new Condition(connection.ended);
    this.#file = new StateFile(host.cachedir, "cluster-feed");
    this.#warn = throttled(connection.log, "error");
    this.#channel = new Channel(connection, place, {
      receive: (batch, { boot }) => this.#receive(batch, boot),
      gap: () => host.missedSome(),
      skip: host.boot,
    });
  }

  get stream(): Pick<Stream<unknown>, "cursor" | "known" | "place" | "expect" | "reach"> {
    return this.#channel.stream;
  }

  /** False if this member cannot read on where it stopped. */
  start(): boolean {
    const { stream, received } = this.#channel;
    const { id, firstSeq, lastSeq } = stream.place;
    const found = this.#file.read();
    const mark = typeof found !== "string" && found.streamId === id && found.cursor <= lastSeq ? found : undefined;
    for (const [boot, number] of mark?.received ?? []) received.set(boot, number);
    const oldest = Math.max(0, firstSeq - 1);
    stream.follow(Math.max(oldest, mark?.cursor ?? 0));
    void this.#write();
    return mark !== undefined && mark.cursor >= oldest;
  }

  /** Saves the place from now on. Not before the member has all that came earlier, or a restart would skip that. */
  async keepMark(isWhole: () => boolean): Promise<void> {
    while (!this.#connection.ended.aborted) {
      await this.#changes.pause(SAVE_MS);
      if (isWhole()) this.#saveMark();
    }
  }

  send(item: Item, contentBytes = 0): void {
    const bytes = contentBytes + ITEM_BYTES;
    if (this.#waiting.length > 0 && this.#waitingBytes + bytes > MAX_WAITING_BYTES) {
      this.#warn(
        "full",
        { waitingBytes: this.#waitingBytes },
        "NATS is too slow; other members miss returns and events",
      );
      this.#host.dropped();
      return;
    }
    this.#queued += 1;
    this.#waitingBytes += bytes;
    if (this.#waiting.push({ item, bytes }) === 1) setImmediate(() => this.#changes.notify());
  }

  /** Resolves with whether NATS had stored all that was sent so far in time. */
  flushed(timeoutMs: number): Promise<boolean> {
    if (this.#stored === this.#queued) return Promise.resolve(true);
    if (this.#flush && this.#flush.upTo > this.#queued - this.#waiting.length) {
      this.#flush.upTo = this.#queued;
      return this.#flush.done;
    }
    const flush = { upTo: this.#queued, done: Promise.resolve(false) };
    flush.done = this.#changes
      .until(() => this.#stored >= flush.upTo, timeoutMs)
      .finally(() => {
        if (this.#flush === flush) this.#flush = undefined;
      });
    this.#flush = flush;
    return flush.done;
  }

  async #write(): Promise<void> {
    const host = this.#host;
    const { ended } = this.#connection;
    for (let number = 1; (await this.#changes.until(() => this.#waiting.length > 0)) && !ended.aborted; number++) {
      const batch = { to: host.listeners(), state: host.state.cursor, items: this.#takeBatch() };
      const attempt = () => this.#channel.send(host.boot, number, batch, WRITE_TIMEOUT_MS).then(() => true);
      while (!(await attempt().catch(() => false))) {
        await this.#changes.pause(RETRY_MS);
        if (ended.aborted) return;
      }
      this.#stored += batch.items.length;
      this.#changes.notify();
    }
  }

  #takeBatch(): Item[] {
    let [count, bytes] = [0, 0];
    for (const next of this.#waiting) {
      if (count === BATCH.items || bytes >= BATCH.bytes) break;
      count += 1;
      bytes += next.bytes;
    }
    this.#waitingBytes -= bytes;
    return this.#waiting.splice(0, count).map(({ item }) => item);
  }

  async #receive({ to, state, items }: Batch<Item>, boot: string): Promise<void> {
    const host = this.#host;
    // History may name a state that NATS has since lost, so only what is known to exist is awaited for it.
    await host.state.reach(to.includes(host.boot) ? state : Math.min(state, host.state.known));
    if (this.#connection.ended.aborted) return;
    const from = { boot, live: to.includes(host.boot) };
    for (const item of items) {
      try {
        host.receive(item, from);
      } catch (error) {
        this.#warn("receive", { err: error }, "could not take in what another member sent");
      }
    }
  }

  #saveMark(): void {
    const { safeCursor: cursor, received, stream } = this.#channel;
    if (cursor === this.#savedCursor) return;
    try {
      this.#file.write({ streamId: stream.place.id, cursor, received: [...received].slice(-WRITERS_REMEMBERED) });
      this.#savedCursor = cursor;
    } catch (error) {
      this.#warn("mark", { err: error }, "could not note how far the cluster's feed has been read");
    }
  }
}
