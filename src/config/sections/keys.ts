import { seconds } from "../setting.js";

export const keySettings = {
  /** After one rotation for a removed key, further removals wait this long and share the next. */
  rotation_gap_seconds: seconds(30),
};
