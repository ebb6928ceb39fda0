import { closeSync, openSync, readSync, statfsSync, unlinkSync, writeFileSync } from "node:fs";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { statePath } from "../os/state-file.js";
import { errorMessage } from "../util/errors.js";

const MIB = 1024 * 1024;
const MEMORY_BYTES = 32 * MIB;
const MEMORY_WITHOUT_DISK_BYTES = 256 * MIB;
const SEGMENT_BYTES = 16 * MIB;
/** The caches on the same disk come first. */
const DISK_LEFT_FREE_BYTES = 256 * MIB;
const DISK_RETRY_MS = 5000;
/** Released entries may take this much disk, beside a quarter of what is still held. */
const SLACK_BYTES = 2 * SEGMENT_BYTES;

/** What a queue counts for each entry beside its bytes, which bounds the memory of its index. */
export const ENTRY_OVERHEAD_BYTES = 2048;

interface Segment {
  readonly descriptor: number;
  size: number;
  /** The entries that still have a holder, and the sum of their lengths. */
  readonly entries: Set<Spooled>;
  liveBytes: number;
}

export interface Spooled {
  readonly length: number;
  place: Buffer | { readonly segment: Segment; readonly at: number };
  holders: number;
}

/** Holds bytes for readers that are behind: in memory at first, then in files without names, which no crash leaves. */
export class Spool {
  readonly #cachedir: string;
  readonly #warn: ThrottledLog;
  #memoryBytes = 0;
  readonly #segments = new Set<Segment>();
  #current: Segment | undefined;
  #diskRetryAt = 0;

  constructor(cachedir: string, log: Logger) {
    this.#cachedir = cachedir;
    this.#warn = throttled(log);
  }

  /** How much more it can take, as far as it knows. */
  get room(): number {
    return this.#diskFails ? MEMORY_WITHOUT_DISK_BYTES - this.#memoryBytes : Number.POSITIVE_INFINITY;
  }

  /** The entry has one holder. `undefined` if neither the disk nor memory has room. */
  put(bytes: Buffer): Spooled | undefined {
    const { length } = bytes;
    const entry = { length, place: bytes, holders: 1 };
    if (this.#memoryBytes + length > MEMORY_BYTES && this.#write(entry, bytes)) return entry;
    if (length > this.room) return undefined;
    this.#memoryBytes += length;
    return entry;
  }

  /** `undefined` if the disk does not give it back. */
  read({ place, length }: Spooled): Buffer | undefined {
    if (Buffer.isBuffer(place)) return place;
    const bytes = Buffer.allocUnsafe(length);
    try {
      if (readSync(place.segment.descriptor, bytes, 0, length, place.at) < length) throw new Error("it is cut short");
      return bytes;
    } catch (error) {
      this.#warn("read", { error: errorMessage(error) }, "cannot read the spool of waiting events");
      return undefined;
    }
  }

  release(entry: Spooled): void {
    if (--entry.holders > 0) return;
    if (Buffer.isBuffer(entry.place)) this.#memoryBytes -= entry.length;
    else {
      this.#remove(entry, entry.place.segment);
      this.#compact();
    }
  }

  /** One waiting entry keeps its whole segment on disk, so the entries of the emptiest segments move to a new one. */
  #compact(): void {
    while (this.#wastesDisk) {
      const emptiest = [...this.#segments].reduce((a, b) => (b.liveBytes / b.size < a.liveBytes / a.size ? b : a));
      if (this.#current === emptiest) this.#current = undefined;
      for (const entry of emptiest.entries) {
        const bytes = this.read(entry);
        if (!bytes || !this.#write(entry, bytes)) return;
        this.#remove(entry, emptiest);
      }
    }
  }

  get #wastesDisk(): boolean {
    let excess = -SLACK_BYTES;
    for (const { size, liveBytes } of this.#segments) excess += size - liveBytes * 1.25;
    return excess > 0 && !this.#diskFails;
  }

  #remove(entry: Spooled, segment: Segment): void {
    segment.entries.delete(entry);
    segment.liveBytes -= entry.length;
    this.#closeIfEmpty(segment);
  }

  get #diskFails(): boolean {
    return this.#diskRetryAt > 0 && performance.now() < this.#diskRetryAt;
  }

  /** Moves the entry to the end of the current segment. False if the disk does not take it. */
  #write(entry: Spooled, bytes: Buffer): boolean {
    if (this.#diskFails) return false;
    try {
      if (!this.#current || this.#current.size >= SEGMENT_BYTES) this.#current = this.#openSegment();
      const segment = this.#current;
      writeFileSync(segment.descriptor, bytes);
      entry.place = { segment, at: segment.size };
      this.#segments.add(segment);
      segment.entries.add(entry);
      segment.size += bytes.length;
      segment.liveBytes += bytes.length;
      return true;
    } catch (error) {
      if (this.#current) this.#closeIfEmpty(this.#current);
      this.#current = undefined;
      this.#diskRetryAt = performance.now() + DISK_RETRY_MS;
      const facts = { folder: this.#cachedir, error: errorMessage(error) };
      this.#warn("write", facts, "cannot spool waiting events to disk, so fewer of them can wait");
      return false;
    }
  }

  #openSegment(): Segment {
    const path = statePath(this.#cachedir, "event-spool");
    const { bsize, blocks, bavail } = statfsSync(this.#cachedir);
    if (blocks > 0 && bavail * bsize < DISK_LEFT_FREE_BYTES) throw new Error("the disk is nearly full");
    const descriptor = openSync(path, "w+", 0o600);
    unlinkSync(path);
    return { descriptor, size: 0, entries: new Set(), liveBytes: 0 };
  }

  #closeIfEmpty(segment: Segment): void {
    if (segment.entries.size > 0) return;
    this.#segments.delete(segment);
    if (this.#current === segment) this.#current = undefined;
    closeSync(segment.descriptor);
  }
}
