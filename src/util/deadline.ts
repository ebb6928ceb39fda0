import { setTimeout as delay } from "node:timers/promises";

const POLL_MS = 20;

export async function waitAtMost(timeoutMs: number, isDone: () => boolean): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  while (!isDone() && performance.now() < deadline) await delay(POLL_MS);
}
