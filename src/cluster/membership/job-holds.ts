import { randomUUID } from "node:crypto";
import { Settling } from "../../transport/publish/settling.js";
import type { Hold } from "./peers.js";

/** An ended hold is remembered this long, so that another member's late beat cannot start it again. */
const REMEMBER_ENDED_MS = 120_000;

/**
 * Holds make jobs wait for minions that are changing members. Every member repeats the holds that it knows in its
 * beats, so a hold outlives the member that began it.
 */
export class JobHolds {
  readonly #holds = new Map<string, { total: number; endsAt: number; settling: Settling; ended: boolean }>();

  get active(): Hold[] {
    const now = performance.now();
    const open = [...this.#holds].filter(([, { ended }]) => !ended);
    return open.map(([id, { total, endsAt }]) => ({ id, total, leftMs: Math.max(0, endsAt - now) }));
  }

  /** How many subscribers jobs wait for; 0 if they do not wait. */
  get awaited(): number {
    return Math.max(0, ...this.active.map(({ total }) => total));
  }

  begin(total: number, forMs: number): void {
    if (total > 0) this.adopt([{ id: randomUUID(), total, leftMs: forMs }]);
  }

  adopt(holds: readonly Hold[]): void {
    for (const { id, total, leftMs } of holds) {
      if (this.#holds.has(id)) continue;
      this.#holds.set(id, { total, endsAt: performance.now() + leftMs, settling: new Settling(), ended: false });
    }
  }

  /** Ends the holds that are met or overdue. True if that ended the last one. */
  review(subscribers: number): boolean {
    const now = performance.now();
    const wasHolding = this.awaited > 0;
    for (const [id, hold] of this.#holds) {
      hold.ended ||= hold.settling.leftMs(subscribers, hold.total) <= 0 || now >= hold.endsAt;
      if (now > hold.endsAt + REMEMBER_ENDED_MS) this.#holds.delete(id);
    }
    return wasHolding && this.awaited === 0;
  }
}
