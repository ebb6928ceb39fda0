import { type Logger, type ThrottledLog, throttled } from "../../observability/log.js";
import type { Clock } from "../../util/clock.js";
import { Condition } from "../../util/condition.js";
import { TimeSlice } from "../../util/time-slices.js";
import type { msgpack } from "./messages.js";
import { type AppendOptions, describeFailure, markOf, type Store, type Stored, type StreamPlace } from "./store.js";
import type { Vault } from "./vault.js";

/** Beyond this, pushed entries are dropped and fetched when they are needed. */
const MAX_PUSHED_BYTES = 32 * 1024 * 1024;
const MAX_FETCHES_AT_ONCE = 32;
/** An entry's number is often known a moment before its push arrives, so a fetch waits this long. */
const PUSH_GRACE_MS = 50;
const RETRY_MS = 250;
const SLICE_MS = 5;

/** What the parts of one cluster session share. `ended` is aborted when the session is over. */
export interface NatsSession {
  store: Store;
  clock: Clock;
  vault: Pick<Vault, "seal" | "open" | "alias">;
  /** Encodes the messages of a channel. */
  codec: typeof msgpack;
  log: Logger;
  ended: AbortSignal;
  /** Ends the session. The member then joins again. */
  abandon(reason: string): void;
}

interface StreamReader<T> {
  /** `undefined` for an entry that no member wrote. */
  open(stored: Stored): T | undefined;
  apply(entry: T, stored: Stored): void | Promise<void>;
  forged?(stored: Stored): void;
  /** Entries after the cursor are no longer in the stream. */
  gap?(): void;
}

/**
 * Reads one JetStream stream in order. NATS pushes each entry as it is stored, and what that misses is fetched by
 * number. A JetStream consumer would do the same, but takes seconds to be rebuilt each time that a server fails.
 */
export class Stream<T> {
  /** Every entry up to here has been applied. */
  cursor = 0;
  /** The highest entry that is known to exist. */
  known = 0;
  /** The entry that is being applied, or the last that was. */
  last: Stored | undefined;
  /** Why the last write or fetch failed, if it did. */
  lastFailure: string | undefined;
  readonly changes: Condition;
  readonly #pushed = new Map<number, Stored>();
  #pushedBytes = 0;
  #mayHaveMore = false;
  /** The store's `reconnects` when `last` was known to be there. */
  #verifiedAt: number;
  readonly #slice: TimeSlice;
  readonly #warn: ThrottledLog;
  readonly #connection: NatsSession;
  readonly #reader: StreamReader<T>;

  constructor(
    connection: NatsSession,
    readonly place: StreamPlace,
    reader: StreamReader<T>,
  ) {
    this.#connection = connection;
    this.#reader = reader;
    this.#warn = throttled(connection.log);
    this.#verifiedAt = connection.store.reconnects;
    this.changes = new Condition(connection.ended, connection.clock);
    this.#slice = new TimeSlice(SLICE_MS, connection.clock);
  }

  /** False from a break of the connection until NATS has shown that it still has what was read. Nothing is applied meanwhile. */
  get isVerified(): boolean {
    return this.#verifiedAt === this.#connection.store.reconnects;
  }

  /** Applies every entry after `cursor`, from now on. */
  follow(cursor: number): void {
    const { store, log, abandon } = this.#connection;
    this.cursor = cursor;
    this.expect(this.place.lastSeq);
    store.subscribe(this.place, (stored) => this.#takePush(stored));
    this.#read().catch((error: unknown) => {
      log.error({ err: error, stream: this.place.name }, "could not apply an entry of the cluster");
      abandon(`an entry of ${this.place.name} could not be applied`);
    });
  }

  expect(seq: number): void {
    if (seq <= this.known) return;
    this.known = seq;
    this.changes.notify();
  }

  /** Resolves with whether the entries up to `seq` were applied in time. */
  reach(seq: number, timeoutMs?: number): Promise<boolean> {
    this.expect(seq);
    return this.changes.until(() => this.cursor >= seq, timeoutMs);
  }

  async verified(): Promise<void> {
    // The store tells nobody of a break, so the reader may not have seen it.
    this.changes.notify();
    await this.changes.until(() => this.isVerified);
  }

  /** After a failure the entry may be stored all the same. */
  async append(topic: string, blob: Buffer, options: AppendOptions): Promise<number> {
    const { store, abandon } = this.#connection;
    const applied = this.cursor;
    try {
      const seq = await store.append(this.place, topic, blob, options);
      this.lastFailure = undefined;
      if (seq <= applied) abandon(`NATS has lost entries of ${this.place.name}`);
      this.expect(seq);
      return seq;
    } catch (error) {
      this.#noteFailure(error, options.after !== undefined);
      this.#mayHaveMore ||= options.after !== undefined;
      this.changes.notify();
      throw error;
    }
  }

  /** False if NATS has lost the last entry read here and put another in its place. Rejects if it cannot tell. */
  async hasLastEntry(): Promise<boolean> {
    const { last, place } = this;
    const found = last && (await this.#connection.store.fetch(place, last.seq));
    return !last || found?.seq !== last.seq || markOf(found) === markOf(last);
  }

  #takePush(stored: Stored): void {
    const { seq, blob } = stored;
    if (!(seq > this.cursor) || this.#pushed.has(seq)) return;
    if (this.#pushedBytes < MAX_PUSHED_BYTES) {
      this.#pushed.set(seq, stored);
      this.#pushedBytes += blob.length;
    }
    // Any NATS client can send a push, so its number is only a reason to fetch.
    if (!this.#pushed.has(this.cursor + 1)) this.#mayHaveMore = true;
    this.changes.notify();
  }

  async #read(): Promise<void> {
    const hasPush = (): boolean => this.#pushed.has(this.cursor + 1);
    const isBehind = (): boolean => this.#mayHaveMore || this.known > this.cursor;
    const { ended } = this.#connection;
    while ((await this.changes.until(() => hasPush() || isBehind() || !this.isVerified)) && !ended.aborted) {
      const arrived = await this.changes.until(hasPush, PUSH_GRACE_MS);
      if (ended.aborted) return;
      if (!this.isVerified) await this.#verify();
      else if (!arrived || !(await this.#applyPush())) await this.#fetchAll();
    }
  }

  async #applyPush(): Promise<boolean> {
    const next = this.#pushed.get(this.cursor + 1) as Stored;
    const entry = this.#reader.open(next);
    if (entry !== undefined) await this.#apply(next, entry);
    this.#dropPush(next);
    this.#mayHaveMore = this.#pushed.size > 0;
    return entry !== undefined;
  }

  async #fetchAll(): Promise<void> {
    const pushedBefore = [...this.#pushed.values()];
    this.#mayHaveMore = false;
    do {
      const found = await this.#fetchSome();
      if (!found) return this.changes.pause(RETRY_MS);
      if (found.length === 0) {
        for (const push of pushedBefore) this.#dropPush(push);
        return this.known > this.cursor ? this.changes.pause(RETRY_MS) : undefined;
      }
      for (const next of found) {
        if (!this.isVerified) return;
        if (next.seq <= this.cursor || this.#connection.ended.aborted) continue;
        if (next.seq > this.cursor + 1) this.#reader.gap?.();
        await this.#apply(next, this.#reader.open(next));
      }
      for (const push of this.#pushed.values()) if (push.seq <= this.cursor) this.#dropPush(push);
    } while (!this.#pushed.has(this.cursor + 1) && !this.#connection.ended.aborted);
  }

  /** The next entries, with repeats where some are gone. `undefined` if NATS did not answer. */
  async #fetchSome(): Promise<Stored[] | undefined> {
    const { store } = this.#connection;
    const length = Math.max(1, Math.min(MAX_FETCHES_AT_ONCE, this.known - this.cursor));
    try {
      const found = await Promise.all(Array.from({ length }, (_, at) => store.fetch(this.place, this.cursor + 1 + at)));
      const end = found.indexOf(undefined);
      return (end < 0 ? found : found.slice(0, end)) as Stored[];
    } catch (error) {
      this.#noteFailure(error);
      return undefined;
    }
  }

  async #apply(next: Stored, entry: T | undefined): Promise<void> {
    this.last = next;
    if (entry === undefined) this.#reader.forged?.(next);
    else await this.#reader.apply(entry, next);
    this.cursor = next.seq;
    this.known = Math.max(this.known, next.seq);
    this.changes.notify();
    if (this.#slice.isOver) await this.#slice.next();
  }

  /** Numbers do not show a loss once other members have written as many entries as were lost. */
  async #verify(): Promise<void> {
    const { store, abandon } = this.#connection;
    // The client would drop the question as it connects, and the answer would be awaited in vain.
    if (!store.connected) return this.changes.pause(PUSH_GRACE_MS);
    const [{ reconnects }, { place, cursor }] = [store, this];
    try {
      // In this order, since a stream that is too short to have the last entry may grow.
      if (!(await store.isIntact(place, cursor)) || !(await this.hasLastEntry()))
        return abandon(`NATS has lost entries of ${place.name}`);
      // What was pushed before the break may be among the lost entries.
      for (const push of this.#pushed.values()) this.#dropPush(push);
      this.#mayHaveMore = true;
      this.#verifiedAt = reconnects;
      this.changes.notify();
    } catch (error) {
      this.#noteFailure(error);
      await this.changes.pause(RETRY_MS);
    }
  }

  /** Callers try again. A lost connection has a line of its own, and losing a race for an entry is no fault. */
  #noteFailure(error: unknown, isExpected = false): void {
    this.lastFailure = describeFailure(error);
    if (isExpected || !this.#connection.store.connected) return;
    this.#warn("failure", { stream: this.place.name, reason: this.lastFailure }, "NATS failed a request");
  }

  #dropPush({ seq, blob }: Stored): void {
    if (this.#pushed.delete(seq)) this.#pushedBytes -= blob.length;
  }
}
