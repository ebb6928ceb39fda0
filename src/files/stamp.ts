import type { Stats } from "node:fs";

/** File times move in ticks: a few milliseconds on most file systems, up to two seconds on old ones. */
const FINE_TICK_MS = 25;
const COARSE_TICK_MS = 2000;

/** What a cached result was worked out from. The change time counts, since `rsync -t` and `cp -p` keep the other. */
export class Stamp {
  readonly #inode: number;
  readonly #device: number;
  readonly #size: number;
  readonly #modifiedMs: number;
  readonly #changedMs: number;
  /** A second edit within the tick of the first leaves the times as they are, so a fresh stamp proves nothing. */
  readonly #settled: boolean;

  /** Take it before reading the content. */
  constructor(stats: Stats) {
    this.#inode = stats.ino;
    this.#device = stats.dev;
    this.#size = stats.size;
    this.#modifiedMs = stats.mtimeMs;
    this.#changedMs = stats.ctimeMs;
    this.#settled = Math.abs(Date.now() - stats.ctimeMs) > (stats.ctimeMs % 1000 ? FINE_TICK_MS : COARSE_TICK_MS);
  }

  matches(stats: Stats | undefined): boolean {
    return (
      this.#settled &&
      stats?.ctimeMs === this.#changedMs &&
      stats.mtimeMs === this.#modifiedMs &&
      stats.size === this.#size &&
      stats.ino === this.#inode &&
      stats.dev === this.#device
    );
  }
}
