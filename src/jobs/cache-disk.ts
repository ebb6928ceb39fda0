import { access, constants, mkdir, statfs, writeFile } from "node:fs/promises";
import type { CheckResult } from "../observability/checks.js";
import type { Logger } from "../observability/log.js";
import { BrineError, errorMessage } from "../util/errors.js";
import { inTimeSlices } from "../util/time-slices.js";
import type { JobCache } from "./cache.js";
import { isOnOwnDisk, ownDiskMark } from "./cache-mount.js";
import type { CacheQuota } from "./cache-quota.js";
import { RESERVE } from "./cache-reserve.js";
import { freeBytesOf } from "./disk-share.js";

const LOW_FRACTION = 0.1;
/** The reserve is taken only from a disk with this many times its size to spare. */
const RESERVE_HEADROOM = 4;

/** Watches the disk under the job cache: warns before it is full, and notices when it is in order again. */
export class CacheDisk {
  freeBytes = Number.NaN;
  /** Not a number on a file system that makes inodes as it needs them. */
  freeInodes = Number.NaN;
  space: CheckResult = { ok: true, detail: "not measured yet" };
  /** Why the jobs that were stored cannot be looked up, if they cannot. */
  absence: string | undefined;
  readonly #cache: JobCache;
  readonly #quota: CacheQuota;
  readonly #log: Logger;
  #isMarked = false;

  constructor(cache: JobCache, quota: CacheQuota, log: Logger) {
    this.#quota = quota;
    this.#cache = cache;
    this.#log = log;
  }

  async look(signal: AbortSignal): Promise<void> {
    const cache = this.#cache;
    try {
      if (!cache.hasChangedDisk) await mkdir(cache.root, { recursive: true });
      await this.#measure();
      await this.#markOwnDisk();
      await access(cache.root, constants.R_OK | constants.W_OK);
      if (cache.trouble !== undefined || this.freeBytes === 0 || this.freeInodes === 0) cache.checkWritable();
    } catch {
      cache.checkWritable();
    }
    await this.#notePresence();
    const tight =
      this.freeBytes < RESERVE.bytes * RESERVE_HEADROOM || this.freeInodes < RESERVE.inodes * RESERVE_HEADROOM;
    if (cache.trouble === undefined && !this.absence && !tight && !cache.reserve.full)
      await inTimeSlices(cache.reserve.fill(), signal);
  }

  async #markOwnDisk(): Promise<void> {
    const { cachedir } = this.#cache;
    if (this.#isMarked || !isOnOwnDisk(cachedir)) return;
    await writeFile(ownDiskMark(cachedir), "");
    this.#isMarked = true;
  }

  async #notePresence(): Promise<void> {
    try {
      this.#cache.requirePresent();
      await access(this.#cache.root, constants.R_OK);
      if (this.absence) this.#cache.forgetOpenJobs();
      this.absence = undefined;
    } catch (error) {
      if (!this.absence) this.#log.error({ remedy: error instanceof BrineError && error.remedy }, errorMessage(error));
      this.absence = errorMessage(error);
    }
  }

  async #measure(): Promise<void> {
    const figures = await statfs(this.#cache.root);
    const { bsize, blocks, bavail, files, ffree } = figures;
    this.#quota.freeBytes = freeBytesOf(figures);
    this.freeBytes = blocks > 0 ? bavail * bsize : Number.NaN;
    this.freeInodes = files > 0 ? ffree : Number.NaN;
    const shares = [
      { of: "space", free: bavail / blocks },
      { of: "inodes", free: ffree / files },
    ].filter(({ free }) => Number.isFinite(free));
    const ok = shares.every(({ free }) => free >= LOW_FRACTION);
    const amounts = shares.map(({ of, free }) => `${Math.floor(free * 100)}% of ${of}`).join(" and ");
    const detail = amounts ? `${amounts} free` : "the file system reports no limits";
    if (!ok && this.space.ok) {
      this.#log.warn(
        { folder: this.#cache.root, detail },
        "The disk of the job cache is nearly full. Make room, or lower keep_jobs_seconds",
      );
    }
    this.space = { ok, detail };
  }
}
