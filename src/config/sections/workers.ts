import { count } from "../setting.js";

export const workerSettings = {
  queue: count(10_000, 1),
};
