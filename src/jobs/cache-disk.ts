import { access, constants, mkdir, statfs, writeFile } from "node:fs/promises";
import type { CheckResult } from "../observability/checks.js";
import { type Runtime, repeat } from "../observability/runtime.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { inTimeSlices } from "../util/time-slices.js";
import type { JobCache } from "./cache.js";
import type { CacheQuota } from "./cache-quota.js";
import { RESERVE } from "./cache-reserve.js";
import { freeBytesOf } from "./disk-share.js";

const INTERVAL_MS = 2000;
const LOW_FRACTION = 0.1;
/** The reserve is taken only from a disk with this many times its size to spare. */
const RESERVE_HEADROOM = 4;

export interface CacheParts extends Runtime {
  jobCache: JobCache;
  quota: CacheQuota;
}

/** Watches the disk under the job cache: warns before it is full, and notices when it is in order again. */
export function watchDisk(parts: CacheParts): void {
  const { jobCache: cache, quota, checks, metrics, log } = parts;
  let freeBytes = Number.NaN;
  /** Not a number on a file system that makes inodes as it needs them. */
  let freeInodes = Number.NaN;
  let space: CheckResult = { ok: true, detail: "not measured yet" };
  /** Why the jobs that were stored cannot be looked up, if they cannot. */
  let readFailure: string | undefined;
  let isMarked = false;

  async function measure(): Promise<void> {
    const figures = await statfs(cache.root);
    const { bsize, blocks, bavail, files, ffree } = figures;
    quota.freeBytes = freeBytesOf(figures);
    freeBytes = blocks > 0 ? bavail * bsize : Number.NaN;
    freeInodes = files > 0 ? ffree : Number.NaN;
    const shares = Object.entries({ space: bavail / blocks, inodes: ffree / files }).filter(([, free]) =>
      Number.isFinite(free),
    );
    const ok = shares.every(([, free]) => free >= LOW_FRACTION);
    const amounts = shares.map(([of, free]) => `${Math.floor(free * 100)}% of ${of}`).join(" and ");
    const detail = amounts ? `${amounts} free` : "the file system reports no limits";
    const warning = "The disk of the job cache is nearly full. Make room, or lower keep_jobs_seconds";
    if (!ok && space.ok) log.warn({ folder: cache.root, detail }, warning);
    space = { ok, detail };
  }

  async function checkWritable(): Promise<void> {
    try {
      if (!cache.hasChangedDisk) await mkdir(cache.root, { recursive: true });
      await measure();
      if (!isMarked && cache.isOnOwnDisk) {
        await writeFile(cache.ownDiskMark, "");
        isMarked = true;
      }
      await access(cache.root, constants.R_OK | constants.W_OK);
      if (cache.writeFailure !== undefined || freeBytes === 0 || freeInodes === 0) cache.checkWritable();
    } catch {
      cache.checkWritable();
    }
  }

  async function checkReadable(): Promise<void> {
    try {
      cache.requirePresent();
      await access(cache.root, constants.R_OK);
      if (readFailure) cache.forgetOpenJobs();
      readFailure = undefined;
    } catch (error) {
      if (!readFailure) log.error({ remedy: error instanceof BrineError && error.remedy }, errorMessage(error));
      readFailure = errorMessage(error);
    }
  }

  async function run(stopping: AbortSignal): Promise<void> {
    quota.expire();
    await checkWritable();
    await checkReadable();
    const isTight = freeBytes < RESERVE.bytes * RESERVE_HEADROOM || freeInodes < RESERVE.inodes * RESERVE_HEADROOM;
    if (cache.writeFailure !== undefined || readFailure || isTight || cache.reserve.full) return;
    await inTimeSlices(cache.reserve.fill(), stopping);
  }

  function read(): CheckResult {
    const failure =
      readFailure ?? (cache.writeFailure && `jobs run, but their returns are not kept: ${cache.writeFailure}`);
    return { ok: failure === undefined, detail: failure ?? "writable" };
  }

  repeat(parts, { what: "check the job cache's disk", firstAfterMs: 0, pauseMs: INTERVAL_MS, run });
  parts.onStop(() => quota.save());
  // Only warnings: jobs still run, and a balancer that dropped this master would stop the ones that can make room.
  checks.add({ name: "job_cache", affects: "nothing", read });
  checks.add({ name: "job_cache_quota", affects: "nothing", read: () => quota.check() });
  checks.add({ name: "job_cache_space", affects: "nothing", read: () => space });
  const refusalsHelp = "Returns and peers' jobs refused for a minion past its share.";
  metrics.sampleCounter("brine_job_cache_refusals_total", refusalsHelp, () => quota.refusals);
  const failuresHelp = "Jobs and returns that could not be written to the job cache.";
  metrics.sampleCounter("brine_job_cache_write_failures_total", failuresHelp, () => cache.failedWrites);
  metrics.sampleGauge("brine_job_cache_free_bytes", "Space left on the job cache's disk.", () => freeBytes);
  metrics.sampleGauge("brine_job_cache_free_inodes", "Inodes left on the job cache's disk.", () => freeInodes);
}
