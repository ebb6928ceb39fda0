import type { Clock } from "../../util/clock.js";
import { type Entry, sizeOf } from "./entries.js";

const BYTES_PER_BEAT = 384 * 1024;

/** `refused` is an entry that was applied and lost to an earlier one. A `dropped` one was never written. */
export type Fate = "applied" | "refused" | "dropped" | "uncertain";

export interface Proposal {
  readonly entry: Entry;
  /** Only its first call counts. */
  settle(fate: Fate): void;
  isSettled: boolean;
  readonly expiresAt: number;
}

/** The entries that this member has yet to read back from the journal. One beat at a time carries some. */
export class Proposals {
  /** Broadcasts wait apart, since a new AES key may hold them back. */
  #waiting = { changes: [] as Proposal[], broadcasts: [] as Proposal[] };
  #inFlight = new Set<Proposal>();
  readonly #clock: Clock;

  constructor(clock: Clock) {
    this.#clock = clock;
  }

  get isInFlight(): boolean {
    return this.#inFlight.size > 0;
  }

  hasWork(mayBroadcast: boolean): boolean {
    const { changes, broadcasts } = this.#waiting;
    return changes.length > 0 || (mayBroadcast && broadcasts.length > 0);
  }

  /** With no time limit, it is proposed until it is applied. */
  add(entry: Entry, timeoutMs = Number.POSITIVE_INFINITY): Promise<Fate> {
    return new Promise((resolve) => {
      const settle = (fate: Fate): void => {
        cancel?.();
        proposal.isSettled = true;
        resolve(fate);
      };
      const proposal = { entry, settle, isSettled: false, expiresAt: this.#clock.now() + timeoutMs };
      const cancel = Number.isFinite(timeoutMs)
        ? this.#clock.after(timeoutMs, () => this.#giveUp(proposal))
        : undefined;
      this.#queueOf(proposal).push(proposal);
    });
  }

  /** A broadcast is taken only behind all changes, of which its job is one. */
  take(mayBroadcast: boolean): Entry[] {
    const { changes, broadcasts } = this.#waiting;
    let bytes = 0;
    for (const queue of mayBroadcast ? [changes, broadcasts] : [changes]) {
      let count = 0;
      for (const proposal of queue) {
        if (bytes >= BYTES_PER_BEAT) break;
        count += 1;
        // After a pause its timer may not have fired yet.
        if (proposal.expiresAt <= this.#clock.now()) proposal.settle("dropped");
        if (proposal.isSettled) continue;
        this.#inFlight.add(proposal);
        bytes += sizeOf(proposal.entry);
      }
      queue.splice(0, count);
    }
    return [...this.#inFlight].map(({ entry }) => entry);
  }

  /** The beat was read back. These are in the order of its entries. */
  landed(): Proposal[] {
    const landed = [...this.#inFlight];
    this.#inFlight.clear();
    return landed;
  }

  /** The beat was certainly not stored. */
  putBack(): void {
    for (const proposal of this.landed().reverse()) this.#queueOf(proposal).unshift(proposal);
  }

  /** Nobody can tell any more whether the beat was stored. Entries that do no harm twice are proposed again. */
  forgetFlight(mayRepeat: (entry: Entry) => boolean): void {
    for (const proposal of this.#inFlight) if (!mayRepeat(proposal.entry)) proposal.settle("uncertain");
    this.putBack();
  }

  giveUpAll(isChosen: (entry: Entry) => boolean): void {
    const all = [...this.#inFlight, ...this.#waiting.changes, ...this.#waiting.broadcasts];
    for (const proposal of all) if (isChosen(proposal.entry)) this.#giveUp(proposal);
  }

  #giveUp(proposal: Proposal): void {
    const queue = this.#queueOf(proposal);
    const at = queue.indexOf(proposal);
    if (at >= 0) queue.splice(at, 1);
    proposal.settle(this.#inFlight.has(proposal) ? "uncertain" : "dropped");
  }

  #queueOf({ entry }: Proposal): Proposal[] {
    return this.#waiting[entry.type === "broadcast" ? "broadcasts" : "changes"];
  }
}
