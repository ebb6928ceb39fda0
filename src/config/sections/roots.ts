import { seconds } from "../setting.js";

export const rootSettings = {
  /** How long a mount that holds `file_roots` or `pillar_roots` may stay silent before the requests that need it fail. */
  timeout_seconds: seconds(10),
};
