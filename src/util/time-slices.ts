import { type Clock, systemClock } from "./clock.js";

const SLICE_MS = 3;

/** The one way for long work on the main thread to let requests in: `if (slice.isOver) await slice.next()`. */
export class TimeSlice {
  readonly #lengthMs: number;
  readonly #clock: Clock;
  #end: number;

  constructor(lengthMs = SLICE_MS, clock = systemClock) {
    this.#clock = clock;
    this.#lengthMs = lengthMs;
    this.#end = this.#clock.now() + lengthMs;
  }

  get isOver(): boolean {
    return this.#clock.now() >= this.#end;
  }

  /** Lets the event loop take a turn, and starts a new slice. */
  async next(signal?: AbortSignal): Promise<void> {
    await this.#clock.nextTurn(signal);
    this.#end = this.#clock.now() + this.#lengthMs;
  }
}

/**
 * Runs long synchronous work, which yields between its steps, a few milliseconds at a time so that requests are served
 * meanwhile. For many small file operations this is several times cheaper than the thread pool, and leaves that to RSA.
 */
export async function inTimeSlices<T>(steps: Generator<void, T>, signal?: AbortSignal): Promise<T> {
  for (const slice = new TimeSlice(); ; ) {
    const step = steps.next();
    if (step.done) return step.value;
    if (slice.isOver) await slice.next(signal);
  }
}
