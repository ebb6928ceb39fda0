import { existsSync, mkdirSync, readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { BrineError, errorCode, errorMessage, unlessMissing } from "../util/errors.js";

/** Cached data that may exist and cannot be read. It never counts as "no data". */
export class CacheUnreadable extends BrineError {
  /** Names a folder and not a file, whose name would be a minion's id. */
  readonly summary: string;

  constructor(summary: string, detail = summary) {
    super("MINION_DATA_UNREADABLE", `cannot read the minion data cache: ${detail}`);
    this.summary = summary;
  }

  static from(error: unknown, folder: string): CacheUnreadable {
    if (error instanceof CacheUnreadable) return error;
    const summary = `${folder}: ${errorCode(error) ?? "a file is damaged"}`;
    return new CacheUnreadable(summary, `${folder}: ${errorMessage(error)}`);
  }
}

/**
 * Tells a file that was deleted from one that went away with its folder. Stock tools clear the cache file by file, so a
 * folder that is gone, or that gave way to one with less in it, was moved or unmounted. The exception is
 * `rm -rf <cachedir>/*`, which shows in that Brine's own folder has gone too from a `cachedir` that is still the same.
 */
export class CacheFolder {
  readonly #path: string;
  readonly #counts: (name: string) => boolean;
  readonly #cachedir: string;
  #identity: string | undefined;
  #names = new Set<string>();
  /** The identities of `cachedir` and of Brine's own folder when this folder was first seen. */
  #seenWith: { cachedir: string | undefined; own: string } | undefined;

  /** `counts` picks the entries whose loss matters. */
  constructor(cachedir: string, name: string, counts: (name: string) => boolean = () => true) {
    this.#cachedir = cachedir;
    this.#path = name ? `${cachedir}/${name}` : cachedir;
    this.#counts = counts;
  }

  /** Throws unless what is missing from the folder is truly absent. Returns whether the folder exists. */
  verify(): boolean {
    try {
      return this.#verify();
    } catch (error) {
      throw CacheUnreadable.from(error, this.#path);
    }
  }

  add(name: string): void {
    // The first file makes the folder.
    if (this.#identity === undefined) this.verify();
    this.#names.add(name);
  }

  delete(name: string): void {
    this.#names.delete(name);
  }

  /** Takes the folder as it is now, whatever it held. */
  reset(): void {
    this.#identity = undefined;
    this.#names.clear();
  }

  #verify(): boolean {
    const identity = identityOf(this.#path);
    if (identity === undefined || identity !== this.#identity) {
      if ([...this.#names].some((name) => !existsSync(join(this.#path, name)))) this.#requireCleared(identity);
      this.#names = new Set(identity === undefined ? [] : readdirSync(this.#path).filter(this.#counts));
      this.#identity = identity;
      this.#seenWith = undefined;
    }
    if (identity === undefined) return false;
    const own = this.#seenWith ? undefined : this.#ownIdentity();
    if (own) this.#seenWith = { cachedir: identityOf(this.#cachedir), own };
    return true;
  }

  #requireCleared(identity: string | undefined): void {
    const seen = this.#seenWith;
    if (!seen || seen.cachedir !== identityOf(this.#cachedir) || seen.own === this.#ownIdentity()) {
      const what = identity === undefined ? "is gone" : "was replaced by a folder that lacks some of its files";
      throw new CacheUnreadable(`${this.#path} ${what}; put it back, or restart the master to go on without it`);
    }
    // Without it, the next clearing could not be told from a move.
    mkdirSync(`${this.#cachedir}/brine`, { recursive: true, mode: 0o700 });
  }

  /** With the time of creation, since a folder that is made again at once often gets the same inode. */
  #ownIdentity(): string | undefined {
    const stats = unlessMissing(() => statSync(`${this.#cachedir}/brine`, { throwIfNoEntry: false }));
    return stats && `${stats.ino} ${stats.birthtimeMs}`;
  }
}

function identityOf(folder: string): string | undefined {
  // With the dot, it also fails for a folder that may not be entered.
  const stats = unlessMissing(() => statSync(`${folder}/.`, { throwIfNoEntry: false }));
  return stats?.isDirectory() ? `${stats.dev} ${stats.ino}` : undefined;
}
