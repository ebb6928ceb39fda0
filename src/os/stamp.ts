import type { Stats } from "node:fs";

/** File times move in ticks: a few milliseconds on most file systems, up to two seconds on old ones. */
const FINE_TICK_MS = 25;
const COARSE_TICK_MS = 2000;

/** What a cached result was worked out from. The change time counts, since `rsync -t` and `cp -p` keep the other. */
export class Stamp {
  readonly #was: Pick<Stats, "ino" | "dev" | "size" | "mtimeMs" | "ctimeMs">;
  /** A second edit within the tick of the first leaves the times as they are, so a fresh stamp proves nothing. */
  readonly #settled: boolean;

  /** Take it before reading the content. */
  constructor({ ino, dev, size, mtimeMs, ctimeMs }: Stats) {
    this.#was = { ino, dev, size, mtimeMs, ctimeMs };
    this.#settled = Math.abs(Date.now() - ctimeMs) > (ctimeMs % 1000 ? FINE_TICK_MS : COARSE_TICK_MS);
  }

  matches(now: Stats | undefined): boolean {
    const was = this.#was;
    if (!this.#settled || now?.ino !== was.ino || now.dev !== was.dev) return false;
    return now.ctimeMs === was.ctimeMs && now.mtimeMs === was.mtimeMs && now.size === was.size;
  }
}
