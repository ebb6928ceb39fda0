import { inTimeSlices } from "../time-slices.js";
import { Listing } from "./listing.js";
import type { Roots } from "./roots.js";

/** Under `__env__` a minion can name any number of environments. */
const MAX_LISTINGS = 64;

interface Entry {
  listing?: Listing;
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
  readonly #roots: Roots;
  readonly #entries = new Map<string, Entry>();

  constructor(roots: Roots) {
    this.#roots = roots;
  }

  current(saltenv: string): Promise<Listing> {
    const folders = this.#roots.foldersOf(saltenv);
    const entry = this.#entryFor(folders.join("\0"));
    if (entry.next) return entry.next;
    const next = entry.idle.then(async () => {
      entry.next = undefined;
      if (entry.listing && (await inTimeSlices(entry.listing.isCurrent()))) return entry.listing;
      entry.listing = await inTimeSlices(Listing.scan(this.#roots, folders));
      return entry.listing;
    });
    entry.next = next;
    entry.idle = next.catch(() => undefined); // Those who wait for `next` get the error.
    return next;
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
