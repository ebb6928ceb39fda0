import { inTimeSlices } from "../util/time-slices.js";
import { ForeignMount } from "./disk/failures.js";
import { Listing, type ListRules } from "./listing.js";

/** Under `__env__` a minion can name any number of environments. */
const MAX_LISTINGS = 64;

interface Entry {
  listing?: Listing;
  /** Where the last look met a foreign mount. Trying that first saves walking up to it again. */
  stoppedAt?: string | undefined;
  /** Settles when the last look at the disk that was asked for has ended. */
  idle: Promise<unknown>;
  /** A look that has not begun. Whoever asks meanwhile shares it. */
  next?: Promise<Listing> | undefined;
}

/**
 * Every answer rests on a look at the disk that began after the question, so an edit shows at once, also on a network
 * file system, where nothing gives notice of changes. Requests that come together share a look.
 */
export class ListingCache {
  readonly #rules: ListRules;
  readonly #entries = new Map<string, Entry>();

  constructor(rules: ListRules) {
    this.#rules = rules;
  }

  current(folders: readonly string[]): Promise<Listing> {
    const entry = this.#entryFor(folders.join("\0"));
    if (entry.next) return entry.next;
    const next = entry.idle.then(() => {
      entry.next = undefined;
      return this.#look(entry, folders);
    });
    entry.next = next;
    entry.idle = next.catch(() => undefined); // Those who wait for `next` get the error.
    return next;
  }

  async #look(entry: Entry, folders: readonly string[]): Promise<Listing> {
    const { stoppedAt } = entry;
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

  #entryFor(key: string): Entry {
    const entry = this.#entries.get(key) ?? { idle: Promise.resolve() };
    this.#entries.delete(key);
    this.#entries.set(key, entry);
    const [leastUsed] = this.#entries.keys();
    if (this.#entries.size > MAX_LISTINGS && leastUsed !== undefined) this.#entries.delete(leastUsed);
    return entry;
  }
}
