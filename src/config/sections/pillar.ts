import { count, seconds } from "../setting.js";

export const pillarSettings = {
  /** How many large pillars may wait for the thread that compiles them. */
  queue: count(10_000, 1),
  /** How long a large pillar may wait and compile. Minions give up after 60 s, and then never hear why. */
  timeout_seconds: seconds(50),
};
