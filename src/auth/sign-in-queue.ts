import { KEY_THREADS } from "../wire/off-thread.js";

/** Enough to keep the threads busy, and few enough that a pillar's signature waits only milliseconds behind them. */
export const CONCURRENCY = 16 * KEY_THREADS;
/** Minions give up after 5 s. Once the queue is this old, the newest request is the one still worth answering. */
const NEWEST_FIRST_AFTER_MS = 2000;

interface Waiting {
  readonly queuedAt: number;
  readonly abandoned: () => boolean;
  readonly settle: (admitted: boolean) => void;
}

/** Gives sign-ins, which cost two private-key operations each, a bounded share of the master. */
export class SignInQueue {
  #waiting: Waiting[] = [];
  #running = 0;
  #sweptAt = 0;
  readonly #limit: number;

  constructor(limit: number) {
    this.#limit = limit;
  }

  get length(): number {
    return this.#waiting.length;
  }

  /** Runs the work when a slot is free, unless the minion has gone by then or there is no room to wait. */
  async run<T>(abandoned: () => boolean, work: () => Promise<T>): Promise<T | "abandoned" | "full"> {
    // A site that sets a low limit wants few sign-ins at once, however many cores it has.
    if (this.#running < Math.min(CONCURRENCY, this.#limit)) this.#running += 1;
    else {
      this.#sweep();
      if (this.#waiting.length >= this.#limit) return "full";
      const queuedAt = performance.now();
      if (!(await new Promise<boolean>((settle) => this.#waiting.push({ queuedAt, abandoned, settle })))) {
        return "abandoned";
      }
    }
    try {
      return await work();
    } finally {
      this.#startNext();
    }
  }

  #startNext(): void {
    for (let oldest = this.#waiting[0]; oldest; oldest = this.#waiting[0]) {
      const backedUp = !oldest.abandoned() && performance.now() - oldest.queuedAt > NEWEST_FIRST_AFTER_MS;
      const next = (backedUp ? this.#waiting.pop() : this.#waiting.shift()) as Waiting;
      const admitted = !next.abandoned();
      next.settle(admitted);
      if (admitted) return;
    }
    this.#running -= 1;
  }

  #sweep(): void {
    if (performance.now() - this.#sweptAt < 1000) return;
    this.#sweptAt = performance.now();
    this.#waiting = this.#waiting.filter(({ abandoned, settle }) => {
      if (abandoned()) settle(false);
      return !abandoned();
    });
  }
}
