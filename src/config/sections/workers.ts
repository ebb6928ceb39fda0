import { count } from "../setting.js";

export const workerSettings = {
  /** Calls that may wait for a Salt worker. */
  queue: count(10_000, 1),
  /** How long a call to Salt may take. Minions give up after 60 s, and then never hear why. */
  timeout_seconds: count(50, 1, 86_400),
  /** How long a wheel function, or a runner called by a minion, may run on after its caller was told that it is late. */
  runner_timeout_seconds: count(3600, 1, 86_400),
  /** A worker above this is replaced after its call, and one above twice this at once. */
  max_memory_mib: count(1024, 1),
  /** Workers other than the first end after this long without work. */
  idle_seconds: count(600, 1, 86_400),
};
