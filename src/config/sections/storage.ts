import { count } from "../setting.js";

const MIB = 1024 * 1024;

export const storageSettings = {
  /** What one minion may add to the job cache, for each day of `keep_jobs_seconds`. */
  minion_job_bytes: count(512 * MIB, 1024),
  /** What one minion may hold in files from `cp.push`. */
  minion_push_bytes: count(512 * MIB, 1024),
  /** Events that may wait for the reactor, and likewise for each other service. One sender gets at most half. */
  service_backlog_bytes: count(2048 * MIB, 1024),
};
