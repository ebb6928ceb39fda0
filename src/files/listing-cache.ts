import { LRUCache } from "lru-cache";
import pLimit, { type LimitFunction } from "p-limit";
import { inTimeSlices } from "../util/time-slices.js";
import { ForeignMount } from "./disk/failures.js";
import { Listing, type ListRules } from "./listing.js";

/** Under `__env__` a minion can name any number of environments. */
const MAX_LISTINGS = 64;

interface Entry {
  listing?: Listing;
  /** Where the last scan met a foreign mount. Trying that first saves walking up to it again. */
  stoppedAt?: string | undefined;
  oneAtATime: LimitFunction;
  /** A scan that has not begun. Whoever asks meanwhile shares it. */
  next?: Promise<Listing> | undefined;
}

/**
 * Every answer rests on a scan of the disk that began after the question, so an edit shows at once, also on a network
 * file system, where nothing gives notice of changes. Requests that come together share a scan.
 */
export class ListingCache {
  readonly #rules: ListRules;
  readonly #entries = new LRUCache<string, Entry>({ max: MAX_LISTINGS, memoMethod: () => ({ oneAtATime: pLimit(1) }) });

  constructor(rules: ListRules) {
    this.#rules = rules;
  }

  current(folders: readonly string[]): Promise<Listing> {
    const entry = this.#entries.memo(folders.join("\0"));
    entry.next ??= entry.oneAtATime(() => this.#scan(entry, folders));
    return entry.next;
  }

  async #scan(entry: Entry, folders: readonly string[]): Promise<Listing> {
    const { stoppedAt } = entry;
    entry.next = undefined;
    entry.stoppedAt = undefined;
    try {
      if (stoppedAt) this.#rules.disk.realPath(stoppedAt);
      if (entry.listing && (await inTimeSlices(entry.listing.isCurrent()))) return entry.listing;
      entry.listing = await inTimeSlices(Listing.scan(this.#rules, folders));
      return entry.listing;
    } catch (error) {
      if (error instanceof ForeignMount) entry.stoppedAt = error.path;
      throw error;
    }
  }
}
