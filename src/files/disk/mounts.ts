import { readFileSync } from "node:fs";
import { unlessMissing } from "../../util/errors.js";

const IN_MEMORY = new Set(["tmpfs", "ramfs", "devtmpfs", "proc", "sysfs"]);
const ON_DISK = new Set(["ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "overlay"]);
/** The table is good for this long, or for 1 ms for each kB, since a long one is slow to read. */
const MIN_AGE_MS = 2;
const BYTES_PER_MS = 1000;
/** How much longer it may do in a burst. Reading it every 2 ms would add a tenth to the cost of a small file. */
const BURST_MS = 50;
const BURST_GAP_MS = 5;

export interface Mount {
  readonly point: string;
  /** Mounts of one file system share it, and hang together. */
  readonly device: string;
  readonly type: string;
  /** Such as `nfs4 filer:/salt`. It is the same after a reboot. */
  readonly source: string;
  /** In memory, or on the disk of `/` or of the cache, without which the master could not work anyway. */
  readonly isOwn: boolean;
}

/** This process's mounts. Reading them touches none of their file systems. */
export class MountTable {
  readonly #cachedir: string;
  #byPoint = new Map<string, Mount>();
  #text = "";
  #goodUntil = -Infinity;
  #usedAt = 0;

  constructor(cachedir: string) {
    this.#cachedir = cachedir;
  }

  /** Returns whether the table was due, and has been read. */
  refresh(allowsForBursts: boolean): boolean {
    const now = performance.now();
    const isInBurst = allowsForBursts && now - this.#usedAt < BURST_GAP_MS;
    this.#usedAt = now;
    if (now < this.#goodUntil + (isInBurst ? BURST_MS : 0)) return false;
    const text = unlessMissing(() => readFileSync("/proc/self/mountinfo", "utf8")) ?? "";
    if (text !== this.#text) this.#byPoint = parse(text, this.#cachedir);
    this.#text = text;
    this.#goodUntil = performance.now() + Math.max(MIN_AGE_MS, text.length / BYTES_PER_MS);
    return true;
  }

  at(point: string): Mount | undefined {
    return this.#byPoint.get(point);
  }

  /** The mount that a path without links lies on. */
  holding(path: string): Mount | undefined {
    return innermost(this.#byPoint.values(), path);
  }

  all(): Mount[] {
    return [...this.#byPoint.values()];
  }
}

export function liesIn(folder: string, path: string): boolean {
  return path === folder || path.startsWith(folder === "/" ? folder : `${folder}/`);
}

function innermost<T extends { point: string }>(mounts: Iterable<T>, path: string): T | undefined {
  return [...mounts].filter(({ point }) => liesIn(point, path)).sort((a, b) => b.point.length - a.point.length)[0];
}

function parse(text: string, cachedir: string): Map<string, Mount> {
  const rows = text
    .split("\n")
    .filter((line) => line !== "")
    .map((line) => {
      const fields = line.split(" ").map(unescapeOctal);
      const [id, parent, device = "", , point = ""] = fields;
      const [type = "", source] = fields.slice(fields.indexOf("-") + 1);
      return { id, parent, device, point, type, source: `${type} ${source}` };
    });
  // A mount over another at the same point has that one as its parent.
  const covered = new Set(rows.filter(({ id, parent }) => id !== parent).map((row) => `${row.parent} ${row.point}`));
  const visible = rows.filter(({ id, point }) => !covered.has(`${id} ${point}`));
  const ownDevices = ["/", cachedir].map((path) => innermost(visible, path)?.device);
  return new Map(
    visible.map(({ device, point, type, source }) => {
      const isOwn = IN_MEMORY.has(type) || (ON_DISK.has(type) && ownDevices.includes(device));
      return [point, { point, device, type, source, isOwn }];
    }),
  );
}

function unescapeOctal(field: string): string {
  return field.replace(/\\([0-7]{3})/g, (_, digits: string) => String.fromCharCode(Number.parseInt(digits, 8)));
}
