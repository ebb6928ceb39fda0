import { readdirSync, statSync } from "node:fs";
import { join } from "node:path";
import { Stamp } from "../os/stamp.js";
import { unlessMissing } from "../util/errors.js";

const statOf = (path: string) => statSync(path, { throwIfNoEntry: false });

/**
 * The refs of gitfs's repositories at one moment. Any process may fetch, such as `salt-run fileserver.update`, so only
 * the disk can tell. Git replaces a ref by renaming a file, which shows in the stamp of its folder.
 */
export class GitRefs {
  readonly #watched: [path: string, was: Stamp | undefined][] = [];

  /** `environmentList` is the file in which Salt lists the environments, a moment after a fetch. */
  constructor(environmentList: string, repositories: readonly string[]) {
    this.#watch(environmentList);
    for (const repository of repositories) {
      this.#watch(join(repository, "packed-refs"));
      const tables = join(repository, "reftable");
      this.#watchFolders(statOf(tables) ? tables : join(repository, "refs"));
    }
  }

  areCurrent(): boolean {
    return this.#watched.every(([path, was]) => (was ? was.matches(statOf(path)) : !statOf(path)));
  }

  #watch(path: string): boolean {
    const stats = statOf(path);
    this.#watched.push([path, stats && new Stamp(stats)]);
    return stats !== undefined;
  }

  #watchFolders(folder: string): void {
    if (!this.#watch(folder)) return;
    // A fetch may prune the folder just now. Its stamp then matches no more.
    for (const entry of unlessMissing(() => readdirSync(folder, { withFileTypes: true })) ?? []) {
      if (entry.isDirectory()) this.#watchFolders(join(folder, entry.name));
    }
  }
}
