import { access, constants, mkdir, statfs } from "node:fs/promises";
import type { CheckResult } from "../health/checks.js";
import type { Logger } from "../log.js";
import { inTimeSlices } from "../time-slices.js";
import type { JobCache } from "./cache.js";
import { RESERVE } from "./cache-reserve.js";

const LOW_FRACTION = 0.1;
/** The reserve is taken only from a disk with this many times its size to spare. */
const RESERVE_HEADROOM = 4;

/** Watches the disk under the job cache: warns before it is full, and notices when it is in order again. */
export class CacheDisk {
  freeBytes = Number.NaN;
  /** Not a number on a file system that makes inodes as it needs them. */
  freeInodes = Number.NaN;
  space: CheckResult = { ok: true, detail: "not measured yet" };
  readonly #cache: JobCache;
  readonly #log: Logger;

  constructor(cache: JobCache, log: Logger) {
    this.#cache = cache;
    this.#log = log;
  }

  async look(signal: AbortSignal): Promise<void> {
    const cache = this.#cache;
    try {
      await mkdir(cache.root, { recursive: true });
      await this.#measure();
      await access(cache.root, constants.W_OK);
      if (cache.trouble !== undefined || this.freeBytes === 0 || this.freeInodes === 0) cache.checkWritable();
    } catch {
      cache.checkWritable();
    }
    const tight =
      this.freeBytes < RESERVE.bytes * RESERVE_HEADROOM || this.freeInodes < RESERVE.inodes * RESERVE_HEADROOM;
    if (cache.trouble === undefined && !tight && !cache.reserve.full) await inTimeSlices(cache.reserve.fill(), signal);
  }

  async #measure(): Promise<void> {
    const { bsize, blocks, bavail, files, ffree } = await statfs(this.#cache.root);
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
