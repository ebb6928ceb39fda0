import { count } from "../setting.js";

export const workerSettings = {
  /** Calls that may wait for a worker. */
  queue: count(10_000, 1),
  /** Under the 60 s after which a minion gives up on a request, so that it hears why. */
  timeout_seconds: count(50, 1, 86_400),
  /** A runner or wheel function that is cut short may leave things half done, so it gets longer. */
  runner_timeout_seconds: count(3600, 1, 86_400),
  max_memory_mib: count(1024, 1),
  idle_seconds: count(600, 1, 86_400),
};
