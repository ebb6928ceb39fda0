import type { Stats } from "node:fs";
import { isDeepStrictEqual } from "node:util";
import { LRUCache } from "lru-cache";
import type { RootDisk } from "../files/disk/root-disk.js";
import { Stamp } from "../os/stamp.js";

const MAX_SOURCE_BYTES = 32 * 1024 * 1024;
const MAX_RESULT_BYTES = 16 * 1024 * 1024;
const DEPENDENCY_BYTES = 64;
/** What an entry costs besides its own bytes. */
const ENTRY_BYTES = 256;

/** A file or folder as it was last read. The same object stands for it until its content changes. */
export interface Source {
  readonly version: number;
  /** A folder's size is 0. */
  readonly size: number;
  /** Absent for a folder, and for a file above the size that this reader takes. */
  readonly bytes?: Buffer;
  /** Of a folder: each name in it, and whether that is a folder. */
  readonly children?: Map<string, boolean>;
}

/** By path, the version that was read, or 0 for none. */
type Dependencies = Map<string, number>;

/** Reads the pillar tree, and keeps what was read or worked out from it until `stat` shows a change. */
export class PillarDisk {
  readonly #sources = new LRUCache<string, { source: Source; stamp: Stamp }>({ maxSize: MAX_SOURCE_BYTES });
  readonly #results = new LRUCache<string, { value: unknown; dependencies: Dependencies }>({
    maxSize: MAX_RESULT_BYTES,
  });
  #dependencies: Dependencies | undefined;
  #lastVersion = 0;
  readonly #disk: RootDisk;
  readonly #maxFileBytes: number;

  constructor(disk: RootDisk, maxFileBytes: number) {
    this.#disk = disk;
    this.#maxFileBytes = maxFileBytes;
  }

  /** Undefined where there is nothing. Throws for what is there but cannot be read. */
  read(path: string): Source | undefined {
    const source = this.#current(path);
    this.#dependencies?.set(path, source?.version ?? 0);
    return source;
  }

  /** Runs `compute` again only once something that it has `read` has changed. Calls do not nest. */
  remember<T>(key: string, compute: () => T, sizeOf: (value: T) => number): T {
    const known = this.#results.get(key);
    if (known && this.#unchanged(known.dependencies)) return known.value as T;
    const dependencies = new Map<string, number>();
    this.#dependencies = dependencies;
    try {
      const value = compute();
      const bytes = sizeOf(value) + dependencies.size * DEPENDENCY_BYTES;
      this.#results.set(key, { value, dependencies }, sized(key, bytes, MAX_RESULT_BYTES));
      return value;
    } finally {
      this.#dependencies = undefined;
    }
  }

  #unchanged(dependencies: Dependencies): boolean {
    for (const [path, version] of dependencies) if ((this.#current(path)?.version ?? 0) !== version) return false;
    return true;
  }

  #current(path: string): Source | undefined {
    const stats = this.#disk.stat(path);
    if (!stats || !(stats.isFile() || stats.isDirectory())) {
      this.#sources.delete(path);
      return undefined;
    }
    const known = this.#sources.get(path);
    if (known?.stamp.matches(stats)) return known.source;

    const stamp = new Stamp(stats);
    const fresh = { version: known?.source.version, ...this.#load(path, stats) };
    const source =
      known && isDeepStrictEqual(known.source, fresh) ? known.source : { ...fresh, version: ++this.#lastVersion };
    this.#sources.set(path, { source, stamp }, sized(path, source.bytes?.length ?? stats.size, MAX_SOURCE_BYTES));
    return source;
  }

  #load(path: string, stats: Stats): Omit<Source, "version"> {
    if (stats.isFile()) {
      return stats.size > this.#maxFileBytes
        ? { size: stats.size }
        : { size: stats.size, bytes: this.#disk.readWhole(path) };
    }
    const children = new Map<string, boolean>();
    for (const entry of this.#disk.list(path) ?? []) {
      const target = entry.isSymbolicLink() ? this.#disk.stat(`${path}/${entry.name}`) : entry;
      children.set(entry.name, target?.isDirectory() ?? false);
    }
    return { size: 0, children };
  }
}

/** An entry larger than the whole cache is still kept, alone, since it is the dearest to make again. */
function sized(key: string, bytes: number, maxBytes: number): { size: number } {
  return { size: Math.min(bytes + key.length + ENTRY_BYTES, maxBytes) };
}
