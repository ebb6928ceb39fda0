import type { Stats } from "node:fs";
import { normalize } from "node:path";
import { liesIn } from "./disk/mounts.js";
import { ANY_ENVIRONMENT, expandRoots, requireRoot } from "./disk/presence.js";
import type { RootDisk } from "./disk/root-disk.js";
import type { ListRules } from "./listing.js";
import { type FileSettings, isIgnored } from "./settings.js";

/** Few paths have one, and `normalize` is slow enough to show in the cost of a small file. */
const EMPTY_OR_DOT_SEGMENT = /(?:^|\/)\.?(?:\/|$)/;

export interface FoundFile {
  path: string;
  /** Below its root. */
  relativePath: string;
  stats: Stats;
}

/** `file_roots` and the options that say which of their files are served. Every path from a minion passes here. */
export class Roots implements ListRules {
  readonly disk: RootDisk;
  readonly followsLinks: boolean;
  readonly ignoresLinks: boolean;
  readonly #settings: FileSettings;

  constructor(settings: FileSettings, disk: RootDisk) {
    this.disk = disk;
    this.followsLinks = settings.followsLinks;
    this.ignoresLinks = settings.ignoresLinks;
    this.#settings = settings;
  }

  environments(): string[] {
    return [...this.#settings.roots.keys()].sort();
  }

  /** The environment's folders, first to last; none if it is unknown. */
  foldersOf(saltenv: string): readonly string[] {
    const named = this.#settings.roots.get(saltenv);
    if (named) return expandRoots(this.disk, named);
    const templates = expandRoots(this.disk, this.#settings.roots.get(ANY_ENVIRONMENT) ?? []);
    // Slashes are allowed, as in the names of git branches.
    const isSafe = !saltenv.includes("\0") && saltenv.split("/").every((part) => !/^\.{0,2}$/.test(part));
    return templates
      .filter((folder) => isSafe || !folder.includes(ANY_ENVIRONMENT))
      .map((folder) => folder.replaceAll(ANY_ENVIRONMENT, () => saltenv));
  }

  /** The first root that has the file wins. `request` may end in `?saltenv=name&index=n`, unless it starts with `|`. */
  find(request: string, saltenv: string): FoundFile | undefined {
    const { path: asked, query } = splitRequest(request);
    if (!staysInRoot(asked)) return undefined;
    const relativePath = EMPTY_OR_DOT_SEGMENT.test(asked) ? normalize(asked).replace(/\/$/, "") : asked;
    let folders = this.foldersOf(query?.get("saltenv") ?? saltenv);
    const index = query?.get("index");
    if (index !== undefined) folders = /^-?\d+$/.test(index) ? folders.slice(Number(index)).slice(0, 1) : [];
    for (const folder of folders) {
      const path = folder === "/" ? `/${relativePath}` : `${folder}/${relativePath}`;
      const stats = this.disk.statBusy(path);
      // A root that has gone must not give way to the next, whose file may be an old one or a default.
      if (!stats || !this.disk.history.facts.roots.get(folder)) requireRoot(this.disk, folder);
      if (!stats?.isFile() || this.ignores(path)) continue;
      if (this.followsLinks || liesIn(this.disk.realPath(folder), this.disk.realPath(path))) {
        return { path, relativePath, stats };
      }
    }
    return undefined;
  }

  /** As in Salt, lists test the path below the root, and fetches the full path. */
  ignores(path: string): boolean {
    return isIgnored(this.#settings.ignored, path);
  }

  /** Salt tests each path by itself, so a rule may match a folder and not what is in it. */
  hides(folder: string): boolean {
    return this.ignores(`${folder}/\0`);
  }
}

/** Whether a path from a minion is relative and never climbs. */
export function staysInRoot(path: string): boolean {
  return !path.startsWith("/") && !path.includes("../") && !path.includes("\0") && !/(^|\/)\.\.$/.test(path);
}

export function splitRequest(request: string): { path: string; query?: Map<string, string> } {
  const [written = "", options] = request.startsWith("|") ? [request.replace(/^\|+/, "")] : request.split("?");
  const path = written.replace(/[/\\]{2,}/g, "/");
  if (options === undefined) return { path };
  const pairs = options.split("&").map((option) => /^([^=]*)=(.*)$/s.exec(option));
  return {
    path,
    query: new Map(pairs.filter((pair) => pair !== null).map(([, name = "", value = ""]) => [name, value])),
  };
}
