/**
 * A 3007.17 or 3008 minion replaces its socket when it notices that its link was lost. If it is busy, the old socket
 * subscribes again first, and a job sent there is discarded with it.
 */
const SETTLE_MS = 2000;

/** Tells when subscribers that came back have also stayed. */
export class Settling {
  #completeAt: number | undefined;

  /** How much longer the count has to stay complete; `Infinity` while it is not. */
  leftMs(subscribers: number, awaited: number): number {
    if (subscribers < awaited) {
      this.#completeAt = undefined;
      return Infinity;
    }
    this.#completeAt ??= performance.now();
    return awaited === 0 ? 0 : this.#completeAt + SETTLE_MS - performance.now();
  }
}
