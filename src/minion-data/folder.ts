import { existsSync, readdirSync, statSync } from "node:fs";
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
    return new CacheUnreadable(
      `${folder}: ${errorCode(error) ?? "a file is damaged"}`,
      `${folder}: ${errorMessage(error)}`,
    );
  }
}

/**
 * Tells a file that was deleted from one that went away with its folder. Stock tools clear the cache file by file, so a
 * folder that is gone, or that gave way to one with less in it, was moved or unmounted.
 */
export class CacheFolder {
  readonly #path: string;
  readonly #counts: (name: string) => boolean;
  #identity: string | undefined;
  #names = new Set<string>();

  /** `counts` picks the entries whose loss matters. */
  constructor(path: string, counts: (name: string) => boolean = () => true) {
    this.#path = path;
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
    // With the dot, it also fails for a folder that may not be entered.
    const stats = unlessMissing(() => statSync(`${this.#path}/.`, { throwIfNoEntry: false }));
    const identity = stats?.isDirectory() ? `${stats.dev} ${stats.ino}` : undefined;
    if (identity !== undefined && identity === this.#identity) return true;
    for (const name of this.#names) {
      if (existsSync(join(this.#path, name))) continue;
      const what = identity === undefined ? "is gone" : "was replaced by a folder that lacks some of its files";
      throw new CacheUnreadable(`${this.#path} ${what}; put it back, or restart the master to go on without it`);
    }
    this.#names = new Set(identity === undefined ? [] : readdirSync(this.#path).filter(this.#counts));
    this.#identity = identity;
    return identity !== undefined;
  }
}
