import { setTimeout as sleep } from "node:timers/promises";

const FIRST_PAUSE_MS = 10;

/**
 * Calls `attempt` until it neither throws nor gives false, null or undefined, and resolves with what it gave.
 * An attempt that only asserts must therefore end in `return true`, or use `eventuallyPasses`.
 */
export async function eventually(attempt, { what = String(attempt), timeoutMs = 60_000, intervalMs = 200 } = {}) {
  const deadline = Date.now() + timeoutMs;
  let lastError;
  for (let pauseMs = FIRST_PAUSE_MS; ; pauseMs = Math.min(pauseMs * 2, intervalMs)) {
    try {
      const result = await attempt();
      if (result !== false && result !== null && result !== undefined) return result;
    } catch (error) {
      if (error instanceof Hopeless) throw error;
      lastError = error;
    }
    if (Date.now() >= deadline) {
      const reason = lastError ? `\nlast error: ${lastError.message}` : "";
      throw new Error(`waited ${timeoutMs} ms for ${what}${reason}`, { cause: lastError });
    }
    await sleep(pauseMs);
  }
}

/** Calls `assertions` until it does not throw. */
export async function eventuallyPasses(assertions, options) {
  await eventually(async () => [await assertions()], { what: String(assertions), ...options });
}

/** Thrown by an attempt to end the wait at once, as when the awaited process has exited. */
export class Hopeless extends Error {}
