// Member numbers and leadership. All members read the same journal and break ties alike, so no vote is needed.
import type { Journal } from "./journal.js";
import type { PeerMember } from "./peers.js";

/** A jid ends in its member's number, which has two digits. */
const NUMBERS = Array.from({ length: 99 }, (_, index) => index + 1);

/** The number that a member should use: its own unless another has the better claim, and 0 if all are taken. */
export function pickNumber(boot: string, number: number, peers: readonly PeerMember[]): number {
  if (number > 0 && !peers.some((peer) => peer.report.number === number && peer.boot < boot)) return number;
  return NUMBERS.find((free) => peers.every(({ report }) => report.number !== free)) ?? 0;
}

type Leases = Pick<Journal<unknown>, "hasLease" | "leasedSince" | "reconnection" | "reported" | "members" | "stream">;

/**
 * A member leads once it has read its claim back with no rival before it, and for as long as that lease is unbroken.
 * The others take it for dead only after its lease has ended, and wait out a rival whose claim NATS may have lost, so two
 * members never lead at once.
 */
export class LeaderClaim {
  /** The journal entry since which this member claims to lead, or 0. */
  since = 0;
  /** The start of the lease under which the claim was confirmed. */
  #lease: number | undefined;
  readonly #journal: Leases;

  constructor(journal: Leases) {
    this.#journal = journal;
  }

  get leads(): boolean {
    return this.#lease === this.#journal.leasedSince && this.#journal.hasLease;
  }

  /** The synced member with the lowest number claims. One that is `out` steps down if another can lead. */
  review({ number, synced, out }: { number: number; synced: boolean; out: boolean }): void {
    const { members, reported, hasLease, leasedSince, reconnection, stream } = this.#journal;
    const others = members.all.map(({ report }) => report);
    const hasRival = others.some(({ dutySince }) => dutySince > 0);
    const able = others.filter(({ inStep }) => inStep);
    if (this.since === 0) {
      const hasBetter = able.some((other) => (other.out === out ? other.number < number : out));
      if (synced && !hasRival && !hasBetter) this.since = stream.cursor + 1;
    } else if ((hasRival && !this.leads) || (out && able.some((other) => !other.out))) this.withdraw();
    else if (hasLease && reported?.dutySince === this.since && reconnection.noLostLease) this.#lease = leasedSince;
  }

  withdraw(): void {
    this.since = 0;
    this.#lease = undefined;
  }
}
