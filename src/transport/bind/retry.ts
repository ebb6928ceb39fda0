import { setTimeout as sleep } from "node:timers/promises";
import type { Config } from "../../config/config.js";
import type { Logger } from "../../observability/log.js";
import type { BrineError } from "../../util/errors.js";
import type { Holder } from "./holder.js";

const RETRY_INTERVAL_MS = 50;

/** The longest that a Brine master takes to stop; past it, the master ends itself. */
export const stopLimitMs = ({ brine }: Config): number => 40_000 + brine.workers.stop_seconds * 1000;

/** How long each other kind of holder is given to let go. */
const GRACE_MS = {
  // Salt gives no sign that it is stopping, and its children outlive its main process by a moment.
  master: 3000,
  orphan: 3000,
  hidden: 3000,
  // The holder left between the failed bind and its diagnosis.
  gone: 1000,
  program: 0,
};

export interface Obstacle {
  kind: Holder["kind"] | "hidden" | "gone";
  error: BrineError;
}

/** Repeats `attempt` for as long as what is in its way may be about to leave, then throws the obstacle's error. */
export async function retryWhileHeld(
  attempt: () => Promise<Obstacle | undefined>,
  config: Config,
  log: Logger,
): Promise<void> {
  const startedAt = performance.now();
  let graceMs = 0;
  for (let obstacle = await attempt(); obstacle; obstacle = await attempt()) {
    const waitedMs = performance.now() - startedAt;
    // A holder that was seen to be stopping cannot be identified in its last moments, so the wait never shrinks.
    const earnedMs = obstacle.kind === "stopping-master" ? stopLimitMs(config) + 1000 : GRACE_MS[obstacle.kind];
    if (earnedMs > graceMs) {
      graceMs = earnedMs;
      if (obstacle.kind !== "gone") {
        log.warn(`${obstacle.error.message}; waiting up to ${graceMs / 1000} s for it to let go`);
      }
    }
    if (waitedMs >= graceMs) throw obstacle.error;
    await sleep(RETRY_INTERVAL_MS);
  }
}
