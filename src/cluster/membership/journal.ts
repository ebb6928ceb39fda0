import { Condition } from "../../util/condition.js";
import { Channel, type Origin } from "../nats/channel.js";
import type { StreamPlace } from "../nats/store.js";
import type { NatsSession, Stream } from "../nats/stream.js";
import { type MemberState, PeerMembers } from "./peers.js";
import { Reconnection } from "./reconnection.js";

const BEAT_MS = 500;
const WRITE_TIMEOUT_MS = 1000;
const RETRY_MS = 200;
/** A member is synced for this long after it wrote a beat that it has since read back, with all before it. */
const LEASE_MS = 4000;
/** A little longer than a lease, for clocks that run at different rates. */
const LEASE_SURELY_OVER_MS = 4200;
/** How long a member remembers when it wrote a beat. */
const BEAT_KEPT_MS = 5000;
/** How long the first member of a new cluster waits for others that start with it. */
const ALONE_MS = 1200;

/** If the state that a beat names has not arrived within this, NATS has lost it. */
const STATE_WAIT_MS = 15_000;

interface Beat<Batch> {
  report: MemberState;
  heard: Record<string, number>;
  /** How far the writer had read the other two streams. */
  state: number;
  feed: number;
  wantsAnswer: boolean;
  /** See `Reconnection`. Missing from a member that runs Brine 0.1. */
  noLostLease?: boolean;
  /** Always empty. A member of Brine 0.1 fails on a beat without it. */
  jobs: never[];
  batch?: Batch | undefined;
}

export interface BeatOrigin {
  boot: string;
  /** Its place in the cluster's one order. */
  seq: number;
  /** It is no older than this. */
  ageMs: number;
}

interface JournalHost<Batch> extends NatsSession {
  boot: string;
  /** As far as this member can tell, no member has run before it. */
  isNewCluster: boolean;
  state: Pick<Stream<unknown>, "cursor" | "reach">;
  feed: Pick<Stream<unknown>, "known" | "expect">;
  report(): MemberState;
  /** What the next beat carries. Not called again until that is received or lost. */
  takeBatch(): Batch | undefined;
  receiveBatch(batch: Batch, origin: BeatOrigin): void;
  /** A member of Brine 0.1 was running at this place in the journal. */
  receiveOlderBeat(): void;
  /** The batch that was taken last is not in the journal, and never will be. It may have been, if NATS lost entries. */
  loseBatch(): void;
  /** After every beat that is read. */
  review(): void;
}

/**
 * The stream that orders jobs and shows which members are alive. Each member writes a beat twice a second and whenever its
 * state changes. Ages are measured by a member's own beats on its own clock, so members' clocks need not agree.
 */
export class Journal<Batch> {
  readonly members: PeerMembers;
  readonly reconnection: Reconnection;
  readonly changes: Condition;
  readonly stream: Stream<unknown>;
  /** This member knows all the others, and they know it. */
  introduced = false;
  /** Since when this member has held a lease without a break. */
  leasedSince = Number.POSITIVE_INFINITY;
  /** This member's state as the others have last read it. */
  reported: MemberState | undefined;
  readonly #channel: Channel<Beat<Batch>>;
  readonly #sentAt = new Map<number, number>();
  #written = 0;
  #readBack = 0;
  #leaseEnd = 0;
  #beatIsDue = false;
  #wantsAnswer = false;
  /** The beat whose batch has not been read back. */
  #carrying: number | undefined;
  readonly #host: JournalHost<Batch>;

  constructor(place: StreamPlace, host: JournalHost<Batch>) {
    this.#host = host;
    this.changes = new Condition(host.ended, host.clock);
    this.members = new PeerMembers(host.clock);
    this.reconnection = new Reconnection(host, LEASE_SURELY_OVER_MS);
    this.#channel = new Channel(host, place, {
      receive: (beat, origin) => this.#receive(beat, origin),
      gap: () => host.abandon("the journal has dropped entries that this member had not read"),
    });
    this.stream = this.#channel.stream;
    this.members.on("joined", () => this.announce());
  }

  get hasLease(): boolean {
    return this.#host.clock.now() < this.#leaseEnd;
  }

  /** From where another member can read on, and which beats it must then leave out. */
  get resumption(): { at: number; received: [boot: string, number: number][] } {
    return { at: this.#channel.safeCursor, received: [...this.#channel.received] };
  }

  start(at: number, received: Iterable<[boot: string, number: number]> = []): void {
    for (const [boot, number] of received) this.#channel.received.set(boot, number);
    this.stream.follow(at);
    void this.#write();
  }

  /** Writes a beat now. */
  announce(): void {
    this.#beatIsDue = true;
    this.changes.notify();
  }

  /** Writes a beat, and resolves with whether it was read back in time. */
  announced(timeoutMs: number): Promise<boolean> {
    const next = this.#written + 1;
    this.announce();
    return this.changes.until(() => this.#readBack >= next, timeoutMs);
  }

  /** Resolves with true once every other member has read all that this one has, or has lost its lease. */
  async agreed(timeoutMs: number): Promise<boolean> {
    this.#wantsAnswer = true;
    if (!(await this.announced(timeoutMs))) return false;
    const beat = this.#readBack;
    const allHeard = (): boolean => this.members.all.every(({ heard }) => (heard[this.#host.boot] ?? 0) >= beat);
    await this.changes.until(allHeard, LEASE_SURELY_OVER_MS);
    return !this.#host.ended.aborted;
  }

  #age(ownBeat: number | undefined): number {
    return this.#host.clock.now() - (this.#sentAt.get(ownBeat ?? 0) ?? Number.NEGATIVE_INFINITY);
  }

  async #write(): Promise<void> {
    const host = this.#host;
    while (!this.#host.ended.aborted) {
      const number = ++this.#written;
      const batch = this.#carrying === undefined ? host.takeBatch() : undefined;
      if (batch) this.#carrying = number;
      const heard = Object.fromEntries(this.members.all.map(({ boot, beat }) => [boot, beat]));
      const cursors = { state: host.state.cursor, feed: host.feed.known };
      const flags = { wantsAnswer: this.#wantsAnswer, noLostLease: this.reconnection.noLostLease };
      const beat = { report: host.report(), heard, ...cursors, ...flags, jobs: [], batch };
      this.reconnection.noteWritten(number);
      this.#beatIsDue = false;
      this.#wantsAnswer = false;
      this.#sentAt.set(number, this.#host.clock.now());
      for (const old of this.#sentAt.keys()) {
        if (this.#age(old) <= BEAT_KEPT_MS) break;
        this.#sentAt.delete(old);
      }
      try {
        await this.#channel.send(host.boot, number, beat, WRITE_TIMEOUT_MS);
        await this.changes.until(() => this.#beatIsDue, BEAT_MS);
      } catch {
        // It is not sent again. The next beat that is read back shows whether it was stored.
        await this.changes.pause(RETRY_MS);
      }
    }
  }

  async #receive(beat: Beat<Batch>, { boot, number, seq }: Origin): Promise<void> {
    const host = this.#host;
    if (!beat.report.keepsRecord) host.receiveOlderBeat();
    if (seq <= this.stream.place.lastSeq) {
      // It is from before this member joined, and says nothing of who is alive.
      if (beat.batch) host.receiveBatch(beat.batch, { boot, seq, ageMs: Number.POSITIVE_INFINITY });
      return;
    }
    host.feed.expect(beat.feed);
    if (!(await host.state.reach(beat.state, STATE_WAIT_MS))) {
      return this.#host.abandon("another member has keys that NATS does not give this one");
    }
    const isOwn = boot === host.boot;
    if (isOwn) this.#readOwn(number, beat.report);
    else
      this.members.note({
        boot,
        report: beat.report,
        beat: number,
        heardAt: this.#host.clock.now(),
        heard: beat.heard,
      });
    this.reconnection.noteRead(beat, this.members.all);
    if (beat.wantsAnswer && !isOwn) this.announce();
    if (beat.batch) host.receiveBatch(beat.batch, { boot, seq, ageMs: this.#age(beat.heard[host.boot]) });
    this.introduced ||= this.hasLease && this.#knowsEveryone();
    host.review();
    this.changes.notify();
  }

  #readOwn(number: number, report: MemberState): void {
    this.reported = report;
    this.#readBack = number;
    if (this.#carrying !== undefined && number >= this.#carrying) {
      if (number > this.#carrying) this.#host.loseBatch();
      this.#carrying = undefined;
    }
    const sentAt = this.#sentAt.get(number);
    if (sentAt === undefined) return;
    if (!this.hasLease) this.leasedSince = this.#host.clock.now();
    this.#leaseEnd = sentAt + LEASE_MS;
    // After an outage of NATS itself, the others get a whole lease to come back.
    for (const peer of this.members.all) {
      if (sentAt - Math.max(peer.heardAt, this.leasedSince) > LEASE_SURELY_OVER_MS) this.members.remove(peer);
    }
  }

  /** A member that is cut off may still hold a lease. Only waiting it out, or a peer that has done so, rules that out. */
  #knowsEveryone(): boolean {
    const { boot, clock, isNewCluster } = this.#host;
    const { all } = this.members;
    const isKnown = (other: string): boolean => other === boot || this.members.has(other);
    // A member picks its number once it is introduced.
    const hasWitness = all.some(({ report }) => isNewCluster || report.number > 0);
    if (hasWitness && all.every(({ heard }) => boot in heard && Object.keys(heard).every(isKnown))) return true;
    return clock.now() - this.leasedSince > (isNewCluster ? ALONE_MS : LEASE_SURELY_OVER_MS);
  }
}
