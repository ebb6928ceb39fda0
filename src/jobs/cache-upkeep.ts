import { mkdirSync } from "node:fs";
import { join } from "node:path";
import type { Runtime } from "../observability/runtime.js";
import { repeat } from "../observability/runtime.js";
import { inTimeSlices } from "../util/time-slices.js";
import type { JobCache } from "./cache.js";
import { CacheDisk } from "./cache-disk.js";
import { sweepFiles, sweepJobs } from "./cache-expiry.js";
import type { CacheQuota } from "./cache-quota.js";
import { guardJobCache } from "./privacy.js";

const DISK_INTERVAL_MS = 2000;
/** The first seconds after a start belong to the minions that are coming back. */
const FIRST_SWEEP_MS = 15_000;

/** Stock `salt-run`, salt-api and the workers expect these in the cache. */
const SALT_FOLDERS = ["jobs", "proc", "tokens", "queues", "syndics", "minions"];

interface Parts extends Runtime {
  jobCache: JobCache;
  quota: CacheQuota;
}

/** Expiry of the job cache, and the checks and metrics of its disk. */
export function maintainJobCache(parts: Parts): void {
  for (const name of SALT_FOLDERS) mkdirSync(join(parts.config.salt.cachedir, name), { recursive: true });
  guardJobCache(parts.config, parts.log);
  watchDisk(parts);
  if (parts.config.salt.keep_jobs_seconds > 0) expireJobs(parts);
}

function watchDisk(parts: Parts): void {
  const { jobCache, quota, checks, metrics } = parts;
  const disk = new CacheDisk(jobCache, quota, parts.log);
  parts.onStop(() => quota.save());
  // Only warnings: jobs still run, and a balancer that dropped this master would stop the ones that can make room.
  checks.add({
    name: "job_cache",
    affects: "nothing",
    read() {
      const trouble =
        disk.absence ?? (jobCache.trouble && `jobs run, but their returns are not kept: ${jobCache.trouble}`);
      return { ok: trouble === undefined, detail: trouble ?? "writable" };
    },
  });
  checks.add({ name: "job_cache_quota", affects: "nothing", read: () => quota.check() });
  metrics.sampleCounter(
    "brine_job_cache_refusals_total",
    "Returns and peers' jobs refused for a minion past its share.",
    () => quota.refusals,
  );
  checks.add({ name: "job_cache_space", affects: "nothing", read: () => disk.space });
  metrics.sampleCounter(
    "brine_job_cache_write_failures_total",
    "Jobs and returns that could not be written to the job cache.",
    () => jobCache.failedWrites,
  );
  metrics.sampleGauge("brine_job_cache_free_bytes", "Space left on the job cache's disk.", () => disk.freeBytes);
  metrics.sampleGauge("brine_job_cache_free_inodes", "Inodes left on the job cache's disk.", () => disk.freeInodes);
  repeat(parts, {
    what: "check the job cache's disk",
    firstAfterMs: 0,
    pauseMs: DISK_INTERVAL_MS,
    run(stopping) {
      quota.expire();
      return disk.look(stopping);
    },
  });
}

function expireJobs(parts: Parts): void {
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
      const sweep = await inTimeSlices(sweepJobs(jobCache.root, cutoffMs, onRemoved), stopping);
      kept.set(sweep.kept);
      await inTimeSlices(sweepFiles(join(cachedir, "publish_auth"), cutoffMs), stopping);
      if (sweep.error) throw sweep.error;
    },
  });
}
