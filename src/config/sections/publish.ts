import { seconds } from "../setting.js";

export const publishSettings = {
  beacon_seconds: seconds(10),
};
