import { seconds } from "../setting.js";

export const keySettings = {
  /**
   * Removals this soon after a rotation share the next one, unless a job comes first. Also the longest that a rotation
   * waits for minions to fetch the last key.
   */
  rotation_gap_seconds: seconds(30),
};
