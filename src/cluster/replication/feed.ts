import pLimit from "p-limit";
import { attempting, type ThrottledLog, throttled } from "../../observability/log.js";
import type { Runtime } from "../../observability/runtime.js";
import { StateFile } from "../../os/state-file.js";
import { Condition } from "../../util/condition.js";
import type { PeerMembers } from "../membership/peers.js";
import { Channel, type Origin } from "../nats/channel.js";
import { describeFailure, isRolledBack, markOf, type ReadPosition, type StreamPlace } from "../nats/store.js";
import type { NatsSession, Stream } from "../nats/stream.js";
import type { Handover, Reactions } from "./handover.js";
import type { Outbox, Parcel } from "./outbox.js";

const BATCH = { items: 500, bytes: 384 * 1024 };
/** Roughly what an item takes beside its content. */
const ITEM_BYTES = 128;
/** One large batch costs every member less than many small ones, so a member pauses after each. */
const PAUSE_MS = 80;
/** If a reply or the reactor waits, the pause is only this long for each update but one of the batch before. */
const SHORT_PAUSE_MS = 10;
/** A member that is this many of its own batches behind in reading slows down, lest it push unread ones out of NATS. */
const MAX_UNREAD = 16;
const UNREAD_PAUSE_MS = 1000;
const WRITE_TIMEOUT_MS = 2000;
const RETRY_MS = 200;
/** A member whose writes have waited for this long is out of sync. */
const STUCK_MS = 10_000;
const SAVE_MS = 1000;
/** How far the saved cursor may stay behind for the sake of events that still await their reaction. */
const MAX_UNSAVED_MARKS = 60;
const WRITERS_REMEMBERED = 256;

interface Batch<Item> {
  /** The members that were alive when it was written. Any other stores it, and fires no events for it. */
  to: string[];
  state: number;
  items: Item[];
  /** Brine 0.1 wrote neither of these, and had its updates among the items. */
  parcels?: Parcel[];
  reactions?: Reactions | undefined;
}

export interface Source {
  boot: string;
  live: boolean;
}

export interface ParcelSource extends Source {
  seq: number;
  /** Whether the writer runs a reactor or the like when it leads. */
  hasServices: boolean;
}

interface Mark {
  streamId: string;
  cursor: number;
  /** The last batch of each boot, and the last parcel of each outbox. */
  received: [writer: string, number: number][];
}

interface FeedHost<Item> extends NatsSession, Pick<Runtime, "config"> {
  boot: string;
  state: Pick<Stream<unknown>, "cursor" | "known" | "reach">;
  outbox: Omit<Outbox<never>, "add">;
  handover: Handover;
  members(): PeerMembers;
  receive(item: Item, from: Source): void;
  /** Also for this member's own. */
  receiveParcel(parcel: Parcel, from: ParcelSource): Promise<void>;
  /** Some of the feed has aged out before this member read it. */
  missedSome(): void;
}

/**
 * The stream of all that members share, apart from jobs and keys. A batch carries parcels from the outbox, and items
 * that matter only to this session. A member that was away resumes at its cursor.
 */
export class Feed<Item> {
  readonly stream: Stream<unknown>;
  /** This member had read entries that the stream no longer has. */
  hasLostEnd = false;
  #resumeAt: Mark | undefined;
  readonly #channel: Channel<Batch<Item>>;
  readonly #changes: Condition;
  readonly #file: StateFile<Mark>;
  readonly #logError: ThrottledLog;
  #waiting: { item: Item; bytes: number }[] = [];
  #queued = 0;
  #stored = 0;
  #isWriting = false;
  readonly #receiving = pLimit(1);
  #wasCutShort = false;
  #knowsMembers = false;
  #failure: { since: number; reason: string } | undefined;
  readonly #host: FeedHost<Item>;

  constructor(place: StreamPlace, host: FeedHost<Item>) {
    this.#host = host;
    this.#changes = new Condition(host.ended);
    this.#file = new StateFile(host.config.salt.cachedir, "cluster-feed");
    this.#logError = throttled(host.log, "error");
    this.#channel = new Channel(host, place, {
      receive: (batch, origin) => this.#receiving(() => this.#receive(batch, origin)),
      gap: () => host.missedSome(),
    });
    this.stream = this.#channel.stream;
  }

  /** Why the other members have long been without what this one has to share, if they have. */
  get fault(): string | undefined {
    const [failure, { outbox }] = [this.#failure, this.#host];
    const waitedMs = Math.max(outbox.waitedMs, failure ? performance.now() - failure.since : 0);
    if (waitedMs < STUCK_MS) return undefined;
    return failure ? `NATS does not take this member's returns and events (${failure.reason})` : "sharing the outbox";
  }

  get position(): ReadPosition | undefined {
    const { place, last } = this.stream;
    return last && { streamId: place.id, seq: last.seq, entry: markOf(last) };
  }

  /** Before `start`. The saved mark lags behind what an earlier session of this run has `read`. */
  async open(read: ReadPosition | undefined): Promise<void> {
    const [found, { place }, { store }] = [this.#file.read(), this.stream, this.#host];
    const mark = typeof found !== "string" && found.streamId === place.id ? found : undefined;
    const isMarkLost = await isRolledBack(store, place, mark && { streamId: place.id, seq: mark.cursor });
    this.#resumeAt = isMarkLost ? undefined : mark;
    this.hasLostEnd = isMarkLost || (await isRolledBack(store, place, read));
  }

  /** False if this member cannot resume where it stopped. */
  start(): boolean {
    const { stream, received } = this.#channel;
    const mark = this.#resumeAt;
    for (const [writer, number] of mark?.received ?? []) received.set(writer, number);
    const oldest = Math.max(0, stream.place.firstSeq - 1);
    if (mark && mark.cursor < oldest) this.#host.missedSome();
    stream.follow(Math.max(oldest, mark?.cursor ?? 0));
    this.#host.outbox.onParcel = this.#host.handover.onDue = () => this.#changes.notify();
    void this.#write();
    return mark !== undefined && mark.cursor >= oldest;
  }

  /** Writing begins only now: a batch names the members that are to fire its events. */
  noteMembersKnown(): void {
    if (this.#knowsMembers) return;
    this.#knowsMembers = true;
    this.#changes.notify();
  }

  /** Saves the cursor from now on, but only while `hasData`: otherwise a restart would not ask for what is missing. */
  async keepMark(hasData: () => boolean): Promise<void> {
    const { log, ended, handover } = this.#host;
    const attempt = attempting(log, "could not note how far the cluster's feed has been read");
    const unsaved: Mark[] = [];
    for (let noted = -1; !ended.aborted; ) {
      await this.#changes.pause(SAVE_MS);
      // Between two batches, since a batch counts as received from the moment that it is begun.
      const now = await this.#receiving(() => this.#mark());
      if (!hasData() || this.#wasCutShort) continue;
      if (now.cursor !== noted) unsaved.push(now);
      noted = now.cursor;
      // After a restart this member may lead, and must then come across those events again.
      const last = unsaved.findLastIndex((mark) => mark.cursor < handover.oldestSeq);
      const mark = unsaved.splice(0, Math.max(last + 1, unsaved.length - MAX_UNSAVED_MARKS)).at(-1);
      if (mark) attempt(() => this.#file.write(mark));
    }
  }

  /** Callers wait for `flushed` before they send much more. */
  send(item: Item, contentBytes = 0): void {
    this.#queued += 1;
    if (this.#waiting.push({ item, bytes: contentBytes + ITEM_BYTES }) === 1)
      setImmediate(() => this.#changes.notify());
  }

  /** Resolves with whether NATS had stored all that was sent or in the outbox so far in time. */
  flushed(timeoutMs: number): Promise<boolean> {
    const { outbox, handover } = this.#host;
    const [items, parcels] = [this.#queued, outbox.begun];
    const hasTold = () => !handover.hasServices || (!handover.isDue && !this.#isWriting);
    return this.#changes.until(() => this.#stored >= items && outbox.ended >= parcels && hasTold(), timeoutMs);
  }

  #mark(): Mark {
    const { safeCursor: cursor, received, stream } = this.#channel;
    return { streamId: stream.place.id, cursor, received: [...received].slice(-WRITERS_REMEMBERED) };
  }

  async #write(): Promise<void> {
    const { ended, outbox, handover, boot, state, members } = this.#host;
    const isDue = () => this.#knowsMembers && (this.#waiting.length > 0 || !outbox.isEmpty || handover.isDue);
    for (let number = 1; (await this.#changes.until(isDue)) && !ended.aborted; number++) {
      this.#isWriting = true;
      const taken = await this.#untilDone(() => outbox.peek(BATCH.bytes));
      if (!taken) return;
      const { parcels, shared } = taken;
      const [to, items] = [members().all.map((peer) => peer.boot), this.#takeItems()];
      const batch = { to, state: state.cursor, items, parcels, reactions: handover.report(parcels.length > 0) };
      if (!(await this.#untilDone(() => this.#channel.send(boot, number, batch, WRITE_TIMEOUT_MS).then(() => true))))
        return;
      shared();
      this.#stored += items.length;
      this.#isWriting = false;
      this.#changes.notify();
      const isRead = () => number - (this.#channel.received.get(boot) ?? 0) < MAX_UNREAD;
      if (!isRead()) await this.stream.changes.until(isRead, UNREAD_PAUSE_MS);
      await this.#pauseAfter(parcels.reduce((sum, { count }) => sum + count, 0));
    }
  }

  async #pauseAfter(updates: number): Promise<void> {
    const { outbox, handover } = this.#host;
    const isFull = () => outbox.isBackedUp || this.#waiting.length > 0;
    const leastMs = Math.min(PAUSE_MS, Math.max(0, updates - 1) * SHORT_PAUSE_MS);
    if (leastMs > 0) await this.#changes.until(isFull, leastMs);
    if (leastMs < PAUSE_MS)
      await this.#changes.until(() => isFull() || outbox.isAwaited || handover.isDue, PAUSE_MS - leastMs);
  }

  /** `undefined` if the session ended first. A failure shows in the log, and in `fault` if it lasts. */
  async #untilDone<T>(work: () => T | Promise<T>): Promise<T | undefined> {
    const { ended, store } = this.#host;
    while (!ended.aborted) {
      try {
        const result = await work();
        this.#failure = undefined;
        return result;
      } catch (error) {
        const reason = describeFailure(error);
        this.#failure = { since: this.#failure?.since ?? performance.now(), reason };
        // A lost connection has a line of its own.
        if (store.connected)
          this.#logError(reason.replace(/\d+/g, ""), { reason }, "could not share returns and events; trying again");
        await this.#changes.pause(RETRY_MS);
      }
    }
    return undefined;
  }

  #takeItems(): Item[] {
    let [count, bytes] = [0, 0];
    for (const next of this.#waiting) {
      if (count === BATCH.items || bytes >= BATCH.bytes) break;
      count += 1;
      bytes += next.bytes;
    }
    return this.#waiting.splice(0, count).map(({ item }) => item);
  }

  async #receive({ to, state, items, parcels = [], reactions }: Batch<Item>, { boot, seq }: Origin): Promise<void> {
    const host = this.#host;
    const from = { boot, live: to.includes(host.boot) };
    // An old batch may name a state that NATS has since lost, so it waits only for entries that are known to exist.
    await host.state.reach(from.live ? state : Math.min(state, host.state.known));
    this.#wasCutShort = host.ended.aborted;
    if (this.#wasCutShort) return;
    if (boot !== host.boot) for (const item of items) host.receive(item, from);
    const { received } = this.#channel;
    for (const parcel of parcels) {
      // A member that was killed sends again what it had not yet struck from its outbox.
      if (parcel.number <= (received.get(parcel.writer) ?? 0)) continue;
      received.delete(parcel.writer);
      received.set(parcel.writer, parcel.number);
      await host.receiveParcel(parcel, { ...from, seq, hasServices: reactions !== undefined });
    }
    host.handover.receive(reactions, boot);
  }
}
