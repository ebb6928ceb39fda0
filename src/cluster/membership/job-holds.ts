import { randomUUID } from "node:crypto";
import { Settling } from "../../transport/publish/settling.js";
import type { Hold } from "./peers.js";

/** Far longer than any member goes on naming a hold that has ended here. */
const REMEMBER_ENDED_MS = 120_000;

/**
 * The cluster's waits for minions that are changing members. Every member repeats those that it knows in its beats,
 * so one outlives the member that began it.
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

  /** Ends those that are met or overdue. True if that ended the last one. */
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
