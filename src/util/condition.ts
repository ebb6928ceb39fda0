import { type Clock, systemClock } from "./clock.js";

/** Lets any number of callers wait until a condition holds. Whoever changes its inputs calls `notify`. */
export class Condition {
  readonly #waiting = new Set<() => void>();
  readonly #ended: AbortSignal | undefined;
  readonly #clock: Clock;

  constructor(ended?: AbortSignal, clock = systemClock) {
    this.#clock = clock;
    this.#ended = ended;
    ended?.addEventListener("abort", () => this.notify(), { once: true });
  }

  notify(): void {
    for (const check of this.#waiting) check();
  }

  /** Resolves with whether `condition` came true before the time was up or the signal ended all waits. */
  until(condition: () => boolean, timeoutMs?: number): Promise<boolean> {
    if (condition()) return Promise.resolve(true);
    if (this.#ended?.aborted) return Promise.resolve(false);
    return new Promise((resolve) => {
      const finish = (met: boolean): void => {
        cancelTimer?.();
        this.#waiting.delete(check);
        resolve(met);
      };
      const check = (): void => {
        if (condition()) finish(true);
        else if (this.#ended?.aborted) finish(false);
      };
      const cancelTimer = timeoutMs === undefined ? undefined : this.#clock.after(timeoutMs, () => finish(condition()));
      this.#waiting.add(check);
    });
  }

  async pause(ms: number): Promise<void> {
    await this.until(() => false, ms);
  }
}
