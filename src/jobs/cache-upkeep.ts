import { mkdirSync } from "node:fs";
import { join } from "node:path";
import { repeat } from "../observability/runtime.js";
import { inTimeSlices } from "../util/time-slices.js";
import { type CacheParts, watchDisk } from "./cache-disk.js";
import { sweepFiles, sweepJobs } from "./cache-expiry.js";
import { guardJobCache } from "./privacy.js";

/** The first seconds after a start belong to the minions that are coming back. */
const FIRST_SWEEP_MS = 15_000;

/** Stock `salt-run`, salt-api and the workers expect these in the cache. */
const SALT_FOLDERS = ["jobs", "proc", "tokens", "queues", "syndics", "minions"];

/** Expiry of the job cache, and the checks and metrics of its disk. */
export function maintainJobCache(parts: CacheParts): void {
  for (const name of SALT_FOLDERS) mkdirSync(join(parts.config.salt.cachedir, name), { recursive: true });
  parts.followConfig((config) => () => guardJobCache(config, parts.log));
  watchDisk(parts);
  if (parts.config.salt.keep_jobs_seconds > 0) expireJobs(parts);
}

function expireJobs(parts: CacheParts): void {
  const { jobCache, metrics } = parts;
  const { cachedir, keep_jobs_seconds, loop_interval } = parts.config.salt;
  const kept = metrics.gauge("brine_job_cache_jobs", "Jobs in the job cache at the last expiry.");
  const expired = metrics.counter("brine_job_cache_expired_total", "Jobs removed from the job cache for their age.");
  const pauseMs = Math.max(1, loop_interval) * 1000;
  const onRemoved = () => {
    jobCache.forgetOpenJobs();
    expired.inc();
  };
  repeat(parts, {
    what: "remove expired jobs",
    firstAfterMs: Math.min(pauseMs, FIRST_SWEEP_MS),
    pauseMs,
    async run(stopping) {
      jobCache.requirePresent();
      const cutoffMs = Date.now() - keep_jobs_seconds * 1000;
      const sweep = await inTimeSlices(sweepJobs(jobCache.root, cutoffMs, onRemoved, jobCache.keptFolders()), stopping);
      kept.set(sweep.kept);
      await inTimeSlices(sweepFiles(join(cachedir, "publish_auth"), cutoffMs), stopping);
      if (sweep.error) throw sweep.error;
    },
  });
}
