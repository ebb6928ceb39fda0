import { mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { writeAtomic } from "../os/atomic-write.js";
import { unlessMissing } from "../util/errors.js";
import type { Packable } from "../wire/codec.js";
import { requireRoot } from "./disk/presence.js";
import { Listing } from "./listing.js";
import type { Roots } from "./roots.js";

/** Salt writes the same times with other digits. */
const SAME_TIME_SECONDS = 1e-5;

/**
 * The data of `salt/fileserver/roots/update`: which files differ from Salt's `roots/mtime_map`, which is then brought
 * up to date. If a root cannot be read it throws, and the map stays. Meant for `inTimeSlices`.
 */
export function* findChanges(roots: Roots, cachedir: string): Generator<void, Record<string, Packable>> {
  const mapFolder = join(cachedir, "roots");
  const before = new Map<string, number>();
  for (const line of unlessMissing(() => readFileSync(join(mapFolder, "mtime_map"), "utf8"))?.split("\n") ?? []) {
    const colon = line.lastIndexOf(":");
    if (colon > 0) before.set(line.slice(0, colon), Number(line.slice(colon + 1)));
    yield;
  }

  const now = new Map<string, number>();
  for (const folder of new Set(roots.environments().flatMap((name) => roots.foldersOf(name)))) {
    for (const file of (yield* Listing.scan(roots, [folder])).files()) {
      const path = join(folder, file);
      const stats = roots.ignores(path) ? undefined : roots.disk.stat(path);
      if (stats) now.set(path, stats.mtimeMs / 1000);
      yield;
    }
    requireRoot(roots.disk, folder);
  }

  const moved = (path: string, seconds: number) =>
    Math.abs((before.get(path) ?? seconds) - seconds) > SAME_TIME_SECONDS;
  const files = {
    changed: [...now].filter(([path, seconds]) => moved(path, seconds)).map(([path]) => path),
    removed: [...before.keys()].filter((path) => !now.has(path)),
    added: [...now.keys()].filter((path) => !before.has(path)),
  };
  const changed = Object.values(files).some((paths) => paths.length > 0);
  if (changed) {
    mkdirSync(mapFolder, { recursive: true });
    writeAtomic(join(mapFolder, "mtime_map"), [...now].map(([path, seconds]) => `${path}:${seconds}\n`).join(""));
  }
  return { changed, files, backend: "roots" };
}
