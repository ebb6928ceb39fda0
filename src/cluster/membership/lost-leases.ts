import type { NatsSession } from "../nats/stream.js";

/**
 * NATS may lose the entries that gave another member its lease and its leadership. It does so only when its servers
 * restart, which breaks every connection, so such a lease began before this member's present connection.
 */
export class LostLeases {
  /** The store's `reconnects`, or `undefined` while there is no connection. */
  #connection: number | undefined;
  #overAt: number;
  /** The last beat that may have been written before this connection. */
  #earlierBeat = 0;
  #lastBeat = 0;
  readonly #leaseMs: number;
  readonly #session: Pick<NatsSession, "store" | "clock">;

  constructor(session: Pick<NatsSession, "store" | "clock">, leaseMs: number, isNewCluster: boolean) {
    this.#session = session;
    this.#leaseMs = leaseMs;
    this.#connection = session.store.reconnects;
    this.#overAt = session.clock.now() + (isNewCluster ? 0 : leaseMs);
  }

  get areOver(): boolean {
    this.#followConnection();
    return this.#connection !== undefined && this.#session.clock.now() >= this.#overAt;
  }

  noteBeat(number: number): void {
    this.#followConnection();
    this.#lastBeat = number;
  }

  /** A peer has found them over, after it read this beat of this member's. That spares a member that starts the wait. */
  notePeer(heardBeat: number): void {
    this.#followConnection();
    if (heardBeat > this.#earlierBeat) this.#overAt = 0;
  }

  #followConnection(): void {
    const { store, clock } = this.#session;
    const connection = store.connected ? store.reconnects : undefined;
    if (connection === this.#connection) return;
    this.#connection = connection;
    this.#overAt = clock.now() + this.#leaseMs;
    this.#earlierBeat = this.#lastBeat;
  }
}
