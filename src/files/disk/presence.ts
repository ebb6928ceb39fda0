import { dirname } from "node:path";
import { expandGlob } from "../../config/path-glob.js";
import { hasWildcard } from "../../python-compat/glob.js";
import { RootError } from "./failures.js";
import type { RootDisk } from "./root-disk.js";

export const ANY_ENVIRONMENT = "__env__";

/**
 * Throws if a root that has existed is gone. Call it after finding something missing from the root, and before saying
 * so. A root whose last file was deleted is still the same folder, and is simply empty.
 */
export function requireRoot(disk: RootDisk, root: string): void {
  const { history } = disk;
  const was = history.facts.roots.get(root);
  const stats = disk.stat(root);
  if (!stats?.isDirectory()) {
    if (was !== undefined) throw new RootError(root, "has been removed");
    let above = dirname(root);
    while (above !== "/" && !history.facts.roots.has(above)) above = dirname(above);
    if (above !== "/") requireRoot(disk, above);
    return;
  }
  // A bind mount outlives the removal of its folder, which then has no links.
  const identity = `${stats.ino} ${stats.birthtimeMs} ${Math.sign(stats.nlink)}`;
  if (was === identity) return;
  const isEmpty = disk.names(root, 1).length === 0;
  if (isEmpty && was) throw new RootError(root, "held files, and an empty folder has taken its place");
  history.learn("roots", root, isEmpty ? "" : identity);
}

/** The part of a root from the config that lies above any glob and `__env__`. */
export function fixedPart(root: string): string {
  return hasWildcard(root) || root.includes(ANY_ENVIRONMENT) ? fixedPart(dirname(root)) : root;
}

/** Salt expands globs as it starts. Here that waits until the folder can be read, and until then is an error. */
export function expandRoots(disk: RootDisk, roots: readonly string[]): readonly string[] {
  if (!roots.some(hasWildcard)) return roots;
  return roots.flatMap((root) => {
    if (!hasWildcard(root)) return root;
    let found = disk.history.facts.globs.get(root);
    if (found === undefined) {
      const reader = { list: (folder: string) => disk.names(folder), exists: (path: string) => !!disk.stat(path) };
      const folders = expandGlob(root, reader);
      for (const folder of [fixedPart(root), ...folders]) requireRoot(disk, folder);
      found = folders.join("\0");
      disk.history.learn("globs", root, found);
    }
    return found === "" ? [] : found.split("\0");
  });
}

/** Throws what a minion's request for this path would. */
export function tryReading(disk: RootDisk, path: string): void {
  const stats = disk.stat(path);
  if (stats?.isDirectory()) disk.names(path, 1);
  else if (stats?.isFile()) disk.read(path, Buffer.alloc(1), 0);
}
