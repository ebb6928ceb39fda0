import { readdirSync, readlinkSync, realpathSync, type Stats } from "node:fs";
import { basename, dirname, join, relative, resolve } from "node:path";
import { pack, Raw } from "../wire/codec.js";
import type { Roots } from "./roots.js";
import { Stamp, statIfPresent, unlessAbsent } from "./stamp.js";

export type ListKind = "files" | "folders" | "emptyFolders";

/** Everything below an environment's folders at one moment, with what is needed to tell whether that still holds. */
export class Listing {
  readonly #roots: Roots;
  readonly #paths: Record<ListKind, string[]> = { files: [], folders: [], emptyFolders: [] };
  readonly #links = new Map<string, string>();
  readonly #encoded = new Map<ListKind, Raw>();
  /** Adding, removing or renaming an entry changes its folder's stamp. A link's target can change on its own. */
  readonly #watched: [path: string, was: Stamp | "file" | "absent"][] = [];

  private constructor(roots: Roots) {
    this.#roots = roots;
  }

  /** Meant for `inTimeSlices`. */
  static *scan(roots: Roots, folders: string[]): Generator<void, Listing> {
    const listing = new Listing(roots);
    for (const root of folders) {
      const stats = listing.#watch(root);
      if (stats?.isDirectory()) yield* listing.#walk(root, "", [stats]);
    }
    for (const kind of ["files", "folders", "emptyFolders"] as const) {
      yield;
      listing.#paths[kind] = sortedOnce(listing.#paths[kind]);
    }
    return listing;
  }

  /** Costs one `stat` for each folder and link, and none for files. Meant for `inTimeSlices`. */
  *isCurrent(): Generator<void, boolean> {
    for (const [path, was] of this.#watched) {
      const stats = statIfPresent(path);
      if (was instanceof Stamp ? !was.matches(stats) : was !== kindOf(stats)) return false;
      yield;
    }
    return true;
  }

  /** A highstate asks for the whole list of files about twenty times, so that one is encoded only once. */
  encoded(kind: ListKind, prefix: string): Raw {
    if (prefix !== "") return new Raw(pack(this.#paths[kind].filter((path) => path.startsWith(prefix))));
    const encoded = this.#encoded.get(kind) ?? new Raw(pack(this.#paths[kind]));
    this.#encoded.set(kind, encoded);
    return encoded;
  }

  get files(): readonly string[] {
    return this.#paths.files;
  }

  links(prefix: string): Map<string, string> {
    return new Map([...this.#links].filter(([path]) => path.startsWith(prefix)));
  }

  /** Lists `below`, which is empty or ends in a slash. `trail` holds the folders from the root down to this one. */
  *#walk(root: string, below: string, trail: Stats[]): Generator<void, number | undefined> {
    const entries = unlessAbsent(() => readdirSync(join(root, below), { withFileTypes: true }));
    for (const entry of entries ?? []) {
      const path = below + entry.name;
      const isLink = entry.isSymbolicLink();
      const stats = isLink || entry.isDirectory() ? this.#watch(join(root, path)) : undefined;
      const isListed = !(isLink && this.#roots.ignoresLinks) && !this.#roots.ignores(path);
      if (isListed) this.#paths[stats?.isDirectory() ? "folders" : "files"].push(path);
      if (isListed && isLink) this.#addLink(root, path);
      if (stats?.isDirectory()) {
        const loops = trail.some(({ ino, dev }) => ino === stats.ino && dev === stats.dev);
        const size =
          isLink && (loops || !this.#roots.followsLinks)
            ? unlessAbsent(() => readdirSync(join(root, path)))?.length
            : yield* this.#walk(root, `${path}/`, [...trail, stats]);
        if (isListed && size === 0) this.#paths.emptyFolders.push(path);
      }
      yield;
    }
    return entries?.length;
  }

  /** A link that is followed out of the root is served as what it points to, not as a link. */
  #addLink(root: string, path: string): void {
    const link = join(root, path);
    const target = unlessAbsent(() => readlinkSync(link));
    if (target === undefined) return;
    // Salt measures a target that starts with ".." from the link itself, so one level too deep. Minions expect that.
    const destination = resolve(target.startsWith("..") ? link : dirname(link), target);
    const leavesRoot = relative(realPath(root), realPath(destination)).startsWith("..");
    if (!leavesRoot || !this.#roots.followsLinks) this.#links.set(path, target);
  }

  #watch(path: string): Stats | undefined {
    const stats = statIfPresent(path);
    this.#watched.push([path, stats?.isDirectory() ? new Stamp(stats) : stats ? "file" : "absent"]);
    return stats;
  }
}

function kindOf(stats: Stats | undefined): "folder" | "file" | "absent" {
  if (!stats) return "absent";
  return stats.isDirectory() ? "folder" : "file";
}

/** Resolves links as far as the path exists. */
function realPath(path: string): string {
  return unlessAbsent(() => realpathSync.native(path)) ?? join(realPath(dirname(path)), basename(path));
}

/** Without repeats, in Python's order: by code point, where JavaScript goes by UTF-16 unit. */
function sortedOnce(paths: string[]): string[] {
  paths.sort();
  if (paths.some((path) => /[\ue000-\uffff]/.test(path))) {
    paths.sort((a, b) => Buffer.compare(Buffer.from(a), Buffer.from(b)));
  }
  return paths.filter((path, index) => path !== paths[index - 1]);
}
