import { setImmediate as nextTurn } from "node:timers/promises";

/** Time as a part that can be handed in, so that a simulation need not wait for it. */
export interface Clock {
  /** Milliseconds that only rise. */
  now(): number;
  /** Milliseconds since 1970, which jump when the host's clock is set. */
  wall(): number;
  /** Calls `run` once after `ms`, and returns a function that cancels this. */
  after(ms: number, run: () => void): () => void;
  /** Lets the event loop take a turn. */
  nextTurn(signal?: AbortSignal): Promise<void>;
}

/** Node fires a longer timer at once. */
const MAX_TIMER_MS = 2 ** 31 - 1;

export const systemClock: Clock = {
  now: () => performance.now(),
  wall: () => Date.now(),
  after(ms, run) {
    const timer = setTimeout(run, Math.min(ms, MAX_TIMER_MS));
    return () => clearTimeout(timer);
  },
  nextTurn: (signal) => nextTurn(undefined, { signal }),
};

/** Calls `run` every `ms` until `ended` is aborted. */
export function every(clock: Clock, ms: number, ended: AbortSignal, run: () => void): void {
  if (ended.aborted) return;
  const tick = (): void => {
    cancel = clock.after(ms, tick);
    run();
  };
  let cancel = clock.after(ms, tick);
  ended.addEventListener("abort", () => cancel(), { once: true });
}
