import type { NatsSession } from "../nats/stream.js";
import type { PeerMember } from "./peers.js";

type Session = Pick<NatsSession, "store" | "clock"> & { boot: string; isNewCluster: boolean };

/**
 * NATS may lose entries that this member never read, and so cannot miss. It does so only when its servers restart, which
 * breaks every connection. So after each break a member waits for what others may have built on such entries.
 */
export class Reconnection {
  /** The store's `reconnects`, or `undefined` while there is no connection. */
  #connection: number | undefined;
  #leasesEndAt: number;
  /** A member that joins is introduced instead. */
  #isAnswered = true;
  /** The last beat that may have been written before this connection. */
  #earlierBeat = 0;
  #lastBeat = 0;
  readonly #leaseMs: number;
  readonly #session: Session;

  constructor(session: Session, leaseMs: number) {
    this.#session = session;
    this.#leaseMs = leaseMs;
    this.#connection = session.store.reconnects;
    this.#leasesEndAt = session.clock.now() + (session.isNewCluster ? 0 : leaseMs);
  }

  /** No member leads by a claim that NATS has lost. */
  get noLostLease(): boolean {
    this.#follow();
    return this.#connection !== undefined && this.#session.clock.now() >= this.#leasesEndAt;
  }

  /** Every peer has gone on with this journal, or has had time to say that the journal has lost entries. */
  get isAnswered(): boolean {
    return this.noLostLease || this.#isAnswered;
  }

  noteWritten(beat: number): void {
    this.#follow();
    this.#lastBeat = beat;
  }

  /** Called for each beat that is read. A writer that has waited long enough spares this member the wait. */
  noteRead(beat: { heard: PeerMember["heard"]; noLostLease?: boolean }, peers: readonly PeerMember[]): void {
    this.#follow();
    const hasHeard = ({ heard }: Pick<PeerMember, "heard">) => (heard[this.#session.boot] ?? 0) > this.#earlierBeat;
    if (beat.noLostLease && hasHeard(beat)) this.#leasesEndAt = 0;
    this.#isAnswered ||= this.#connection !== undefined && peers.every(hasHeard);
  }

  #follow(): void {
    const { store, clock } = this.#session;
    const connection = store.connected ? store.reconnects : undefined;
    if (connection === this.#connection) return;
    this.#connection = connection;
    this.#leasesEndAt = clock.now() + this.#leaseMs;
    this.#isAnswered = false;
    this.#earlierBeat = this.#lastBeat;
  }
}
