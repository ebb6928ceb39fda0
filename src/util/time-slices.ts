import { setImmediate as nextTurn } from "node:timers/promises";

const SLICE_MS = 3;

/**
 * Runs long synchronous work, which yields between its steps, a few milliseconds at a time so that requests are served
 * meanwhile. For many small file operations this is several times cheaper than the thread pool, and leaves that to RSA.
 */
export async function inTimeSlices<T>(steps: Generator<void, T>, signal?: AbortSignal): Promise<T> {
  let sliceEnd = performance.now() + SLICE_MS;
  for (;;) {
    const step = steps.next();
    if (step.done) return step.value;
    if (performance.now() < sliceEnd) continue;
    await nextTurn(undefined, { signal });
    sliceEnd = performance.now() + SLICE_MS;
  }
}
