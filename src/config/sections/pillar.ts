import { count, seconds } from "../setting.js";

export const pillarSettings = {
  /** Large pillars that may wait for the thread that compiles them. */
  queue: count(10_000, 1),
  /** Under the 60 s after which a minion gives up on a request, so that it hears why. */
  timeout_seconds: seconds(50),
};
