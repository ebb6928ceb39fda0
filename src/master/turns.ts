import { setImmediate as nextTurn } from "node:timers/promises";

const SLICE_MS = 5;

/**
 * Keeps each turn of the loop short. Node reads every socket that is ready before it does anything else, so a fleet
 * that asks all at once would otherwise keep probes, timers and new connections waiting for seconds.
 */
export class Turns {
  #sliceEnd: number | undefined;
  #waiting: (() => void)[] = [];
  #draining = false;

  /** Does the work now if this turn has time left, and otherwise in a later one, in order of arrival. */
  run<T>(work: () => T | Promise<T>): T | Promise<T> {
    if (!this.#draining && this.#hasTime()) return work();
    return new Promise<T>((resolve, reject) => {
      this.#waiting.push(() => {
        try {
          resolve(work());
        } catch (error) {
          reject(error);
        }
      });
      if (!this.#draining) void this.#drain();
    });
  }

  #hasTime(): boolean {
    if (this.#sliceEnd !== undefined) return performance.now() < this.#sliceEnd;
    this.#sliceEnd = performance.now() + SLICE_MS;
    setImmediate(() => {
      this.#sliceEnd = undefined;
    });
    return true;
  }

  async #drain(): Promise<void> {
    this.#draining = true;
    let sliceEnd = 0;
    while (this.#waiting.length > 0) {
      const batch = this.#waiting.reverse();
      this.#waiting = [];
      for (let start = batch.pop(); start; start = batch.pop()) {
        if (performance.now() >= sliceEnd) {
          await nextTurn();
          sliceEnd = performance.now() + SLICE_MS;
        }
        start();
        // What the work does after its own awaits belongs to this slice too.
        await new Promise((resolve) => process.nextTick(resolve));
      }
    }
    this.#draining = false;
  }
}
