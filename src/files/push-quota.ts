import { lstatSync, readdirSync, statfsSync } from "node:fs";
import type { Config } from "../config/config.js";
import { fitsDisk, freeBytesOf, INODE_BYTES } from "../jobs/disk-share.js";
import { unlessMissing } from "../util/errors.js";
import { inTimeSlices } from "../util/time-slices.js";

export const MIB = 1024 * 1024;
/** How soon a minion that was refused can profit from files that were removed. */
const RECOUNT_MS = 2000;

interface Usage {
  bytes: number;
  counted: Promise<void>;
  countedAt: number;
}

/** Bounds what each minion's folder of pushed files holds. The disk is the record, so a restart forgets nothing. */
export class PushQuota {
  readonly #maxBytes: number;
  readonly #cachedir: string;
  readonly #usages = new Map<string, Usage>();

  constructor({ salt, brine }: Config) {
    this.#cachedir = salt.cachedir;
    // A site that allows large files means them to fit.
    this.#maxBytes = Math.max(brine.storage.minion_push_bytes, 2 * salt.file_recv_max_size * MIB);
  }

  /** Charges the folder for growing by `bytes`, or gives false. */
  async take(folder: string, bytes: number): Promise<boolean> {
    const known = this.#usages.get(folder);
    const usage = known ?? { bytes: 0, counted: Promise.resolve(), countedAt: Number.NEGATIVE_INFINITY };
    this.#usages.set(folder, usage);
    const isStale = performance.now() - usage.countedAt > RECOUNT_MS;
    if (!known || (isStale && !this.#fits(usage, bytes))) usage.counted = this.#count(folder, usage);
    await usage.counted;
    if (!this.#fits(usage, bytes)) return false;
    usage.bytes += bytes;
    return true;
  }

  /** For growth that another member of the cluster has allowed. */
  charge(folder: string, bytes: number): void {
    const usage = this.#usages.get(folder);
    if (usage) usage.bytes += bytes;
  }

  #fits(usage: Usage, bytes: number): boolean {
    const total = usage.bytes + bytes;
    return bytes === 0 || (total <= this.#maxBytes && fitsDisk(total, freeBytesOf(statfsSync(this.#cachedir)) - bytes));
  }

  async #count(folder: string, usage: Usage): Promise<void> {
    usage.countedAt = Number.POSITIVE_INFINITY;
    try {
      usage.bytes = await inTimeSlices(sizeOfTree(folder));
      usage.countedAt = performance.now();
    } catch (error) {
      this.#usages.delete(folder);
      throw error;
    }
  }
}

function* sizeOfTree(root: string): Generator<void, number> {
  let bytes = 0;
  const folders = [root];
  for (let folder = folders.pop(); folder !== undefined; folder = folders.pop()) {
    for (const name of unlessMissing(() => readdirSync(folder)) ?? []) {
      const stats = lstatSync(`${folder}/${name}`, { throwIfNoEntry: false });
      if (stats?.isDirectory()) folders.push(`${folder}/${name}`);
      bytes += INODE_BYTES + (stats?.isFile() ? stats.size : 0);
      yield;
    }
  }
  return bytes;
}
