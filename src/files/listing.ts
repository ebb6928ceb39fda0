import type { Stats } from "node:fs";
import { dirname, join, relative, resolve } from "node:path";
import { Stamp } from "../os/stamp.js";
import { compareText } from "../python-compat/text.js";
import { pack, Raw } from "../wire/codec.js";
import { RootError } from "./disk/failures.js";
import { requireRoot } from "./disk/presence.js";
import type { RootDisk } from "./disk/root-disk.js";

export type ListKind = "files" | "folders" | "emptyFolders";

export interface ListRules {
  readonly disk: RootDisk;
  readonly followsLinks: boolean;
  readonly ignoresLinks: boolean;
  /** Takes the path below the root. */
  ignores(path: string): boolean;
  /** Whether nothing in this folder could be listed. */
  hides(folder: string): boolean;
}

/** Everything below an environment's folders at one moment, with what is needed to tell whether that still holds. */
export class Listing {
  readonly #rules: ListRules;
  readonly #disk: RootDisk;
  readonly #folders: readonly string[];
  readonly #paths: Record<ListKind, string[]> = { files: [], folders: [], emptyFolders: [] };
  readonly #links = new Map<string, string>();
  readonly #encoded = new Map<ListKind, Raw>();
  /** Adding, removing or renaming an entry changes its folder's stamp. A link's target can change on its own. */
  readonly #watched: [path: string, was: Stamp | "file" | "absent"][] = [];
  /** What could not be read, by its path below the root. */
  readonly #gaps = new Map<string, RootError>();

  private constructor(rules: ListRules, folders: readonly string[]) {
    this.#rules = rules;
    this.#disk = rules.disk;
    this.#folders = folders;
  }

  /** Meant for `inTimeSlices`. */
  static *scan(rules: ListRules, folders: readonly string[]): Generator<void, Listing> {
    const listing = new Listing(rules, folders);
    for (const root of folders) {
      const stats = listing.#watch(root);
      if (stats?.isDirectory()) yield* listing.#walk(root, "", [stats]);
    }
    for (const kind of ["files", "folders", "emptyFolders"] as const) {
      yield;
      listing.#paths[kind] = sortedOnce(listing.#paths[kind]);
    }
    listing.#requireRoots();
    return listing;
  }

  /** Costs one `stat` for each folder and link, and none for files. Meant for `inTimeSlices`. */
  *isCurrent(): Generator<void, boolean> {
    if (this.#gaps.size > 0) return false;
    try {
      for (const [path, was] of this.#watched) {
        const stats = this.#disk.stat(path);
        if (was instanceof Stamp ? !was.matches(stats) : stats?.isDirectory() || was !== (stats ? "file" : "absent"))
          return false;
        yield;
      }
    } catch (error) {
      if (error instanceof RootError) return false;
      throw error;
    }
    this.#requireRoots();
    return true;
  }

  /** Throws if a path with this prefix may be missing from the lists. */
  requireWhole(prefix = ""): void {
    for (const [path, error] of this.#gaps) if (path.startsWith(prefix) || prefix.startsWith(`${path}/`)) throw error;
  }

  /** A highstate asks for the whole list of files about twenty times, so that one is encoded only once. */
  encoded(kind: ListKind, prefix: string): Raw {
    this.requireWhole(prefix);
    if (prefix !== "") return new Raw(pack(this.#paths[kind].filter((path) => path.startsWith(prefix))));
    const encoded = this.#encoded.get(kind) ?? new Raw(pack(this.#paths[kind]));
    this.#encoded.set(kind, encoded);
    return encoded;
  }

  files(): readonly string[] {
    this.requireWhole();
    return this.#paths.files;
  }

  links(prefix: string): Map<string, string> {
    this.requireWhole(prefix);
    return new Map([...this.#links].filter(([path]) => path.startsWith(prefix)));
  }

  #requireRoots(): void {
    for (const root of this.#folders) requireRoot(this.#disk, root);
  }

  /** Lists `below`, which is empty or ends in a slash. `trail` holds the folders from the root down to this one. */
  *#walk(root: string, below: string, trail: Stats[]): Generator<void, number | undefined> {
    const entries = this.#disk.list(join(root, below.slice(0, -1)));
    for (const entry of entries ?? []) {
      const path = below + entry.name;
      const isLink = entry.isSymbolicLink();
      try {
        if (isLink || entry.isDirectory()) yield* this.#addFolderOrLink(root, path, isLink, trail);
        else if (!this.#rules.ignores(path)) this.#paths.files.push(path);
      } catch (error) {
        if (!(error instanceof RootError)) throw error;
        if (!this.#rules.hides(path)) this.#gaps.set(path, error);
      }
      yield;
    }
    return entries?.length;
  }

  *#addFolderOrLink(root: string, path: string, isLink: boolean, trail: Stats[]): Generator<void> {
    const rules = this.#rules;
    const stats = this.#watch(join(root, path));
    const isListed = !(isLink && rules.ignoresLinks) && !rules.ignores(path);
    if (isListed) this.#paths[stats?.isDirectory() ? "folders" : "files"].push(path);
    if (isListed && isLink) this.#addLink(root, path);
    if (!stats?.isDirectory()) return;
    const loops = trail.some(({ ino, dev }) => ino === stats.ino && dev === stats.dev);
    const size =
      isLink && (loops || !rules.followsLinks)
        ? this.#disk.list(join(root, path))?.length
        : yield* this.#walk(root, `${path}/`, [...trail, stats]);
    if (isListed && size === 0) this.#paths.emptyFolders.push(path);
  }

  /** A link that is followed out of the root is served as what it points to, not as a link. */
  #addLink(root: string, path: string): void {
    const link = join(root, path);
    const target = this.#disk.readLink(link);
    if (target === undefined) return;
    // Salt measures a target that starts with ".." from the link itself, so one level too deep. Minions expect that.
    const destination = resolve(target.startsWith("..") ? link : dirname(link), target);
    const leavesRoot = relative(this.#disk.realPath(root), this.#disk.realPath(destination)).startsWith("..");
    if (!leavesRoot || !this.#rules.followsLinks) this.#links.set(path, target);
  }

  #watch(path: string): Stats | undefined {
    const stats = this.#disk.stat(path);
    this.#watched.push([path, stats?.isDirectory() ? new Stamp(stats) : stats ? "file" : "absent"]);
    return stats;
  }
}

/** Without repeats, in Python's order: by code point, where JavaScript goes by UTF-16 unit. */
function sortedOnce(paths: string[]): string[] {
  paths.sort();
  if (paths.some((path) => /[\ue000-\uffff]/.test(path))) paths.sort(compareText);
  return paths.filter((path, index) => path !== paths[index - 1]);
}
