import { type Attempt, attempting, type ThrottledLog, throttled } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import { StateFile } from "../../os/state-file.js";
import { Condition } from "../../util/condition.js";
import type { PeerMembers } from "../membership/peers.js";
import { Channel } from "../nats/channel.js";
import type { StreamPlace } from "../nats/store.js";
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
  /** The members that were alive when it was written. Any other stores it, and fires no events for it. */
  to: string[];
  state: number;
  items: Item[];
}

interface Mark {
  streamId: string;
  cursor: number;
  received: [boot: string, number: number][];
}

interface FeedHost<Item> extends NatsSession, Pick<Runtime, "config" | "metrics"> {
  boot: string;
  state: Pick<Stream<unknown>, "cursor" | "known" | "reach">;
  members(): PeerMembers;
  receive(item: Item, from: { boot: string; live: boolean }): void;
  /** Some of the feed has aged out before this member read it. */
  missedSome(): void;
}

export const dropCounter = (metrics: Runtime["metrics"]) =>
  metrics.counter("brine_cluster_drops_total", "Returns and events that other members missed.");

/** The stream of all that members share, apart from jobs and keys. A member that was away resumes at its cursor. */
export class Feed<Item> {
  readonly stream: Stream<unknown>;
  readonly #channel: Channel<Batch<Item>>;
  readonly #changes: Condition;
  readonly #file: StateFile<Mark>;
  readonly #tryReceive: Attempt;
  readonly #warn: ThrottledLog;
  #waiting: { item: Item; bytes: number }[] = [];
  #waitingBytes = 0;
  #queued = 0;
  #stored = 0;
  /** Callers that wait for the same unsent batch share one promise. */
  #flush: { upTo: number; done: Promise<boolean> } | undefined;
  readonly #host: FeedHost<Item>;

  constructor(place: StreamPlace, host: FeedHost<Item>) {
    this.#host = host;
    this.#changes = new Condition(host.ended);
    this.#file = new StateFile(host.config.salt.cachedir, "cluster-feed");
    this.#warn = throttled(host.log, "error");
    this.#tryReceive = attempting(host.log, "could not take in what another member sent");
    this.#channel = new Channel(host, place, {
      receive: (batch, { boot }) => this.#receive(batch, boot),
      gap: () => host.missedSome(),
      skip: host.boot,
    });
    this.stream = this.#channel.stream;
  }

  /** False if this member cannot resume where it stopped. */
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

  /** Saves the cursor from now on, but only while `hasData`: otherwise a restart would not ask for what is missing. */
  async keepMark(hasData: () => boolean): Promise<void> {
    const attempt = attempting(this.#host.log, "could not note how far the cluster's feed has been read");
    for (let saved = -1; !this.#host.ended.aborted; ) {
      await this.#changes.pause(SAVE_MS);
      const { safeCursor: cursor, received, stream } = this.#channel;
      if (!hasData() || cursor === saved) continue;
      attempt(() => {
        this.#file.write({ streamId: stream.place.id, cursor, received: [...received].slice(-WRITERS_REMEMBERED) });
        saved = cursor;
      });
    }
  }

  send(item: Item, contentBytes = 0): void {
    const bytes = contentBytes + ITEM_BYTES;
    if (this.#waiting.length > 0 && this.#waitingBytes + bytes > MAX_WAITING_BYTES) {
      const facts = { waitingBytes: this.#waitingBytes };
      this.#warn("full", facts, "NATS is too slow; other members miss returns and events");
      dropCounter(this.#host.metrics).inc();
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
    const { ended } = this.#host;
    for (let number = 1; (await this.#changes.until(() => this.#waiting.length > 0)) && !ended.aborted; number++) {
      const batch = {
        to: host.members().all.map(({ boot }) => boot),
        state: host.state.cursor,
        items: this.#takeBatch(),
      };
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
    // An old batch may name a state that NATS has since lost, so it waits only for entries that are known to exist.
    await host.state.reach(to.includes(host.boot) ? state : Math.min(state, host.state.known));
    if (this.#host.ended.aborted) return;
    const from = { boot, live: to.includes(host.boot) };
    for (const item of items) this.#tryReceive(() => host.receive(item, from));
  }
}
