import { join } from "node:path";
import { findChanges } from "../files/changes.js";
import { Hashes } from "../files/contents.js";
import { RootError } from "../files/disk/failures.js";
import { liesIn } from "../files/disk/mounts.js";
import { ANY_ENVIRONMENT, expandRoots, fixedPart, requireRoot, tryReading } from "../files/disk/presence.js";
import type { RootDisk } from "../files/disk/root-disk.js";
import { FILE_CALLS, type FileCommand, FileServer } from "../files/file-server.js";
import { Listing, type ListRules } from "../files/listing.js";
import { ListingCache } from "../files/listing-cache.js";
import { Roots } from "../files/roots.js";
import { type FileSettings, isIgnored } from "../files/settings.js";
import { PillarCompiler } from "../pillar/compiler.js";
import { type Environments, PillarRoots } from "../pillar/roots.js";
import type { PillarSettings } from "../pillar/settings.js";
import type { PillarOutcome, PillarRequest } from "../pillar/types.js";
import { inTimeSlices, TimeSlice } from "../util/time-slices.js";
import { type Packable, PooledRaw, pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";

/** A pillar whose files come to more than this is compiled apart, so that parsing holds up no other request. */
const SMALL_PILLAR_BYTES = 64 * 1024;

/** What two checkouts of one commit differ in. */
const BY_PRODUCT = /(?:^|\/)(?:\.git|\.hg|\.svn|__pycache__)(?:\/|$)/;

export interface RootSettings {
  cachedir: string;
  files: FileSettings;
  pillar: PillarSettings;
}

export interface ConfiguredRoot {
  option: "file_roots" | "pillar_roots";
  path: string;
}

export type JobName = Exclude<keyof RootJobs, "server">;
export type JobArguments<N extends JobName> = Parameters<RootJobs[N]>;
export type RootJob = { name: JobName; args: unknown[] };
export type JobResult<N extends JobName> = Awaited<ReturnType<RootJobs[N]>>;

export function runJob(jobs: RootJobs, { name, args }: RootJob): unknown {
  return Reflect.apply(jobs[name], jobs, args);
}

/**
 * All the work that reads the roots. The master tries a job itself, and sends it to a reader process if it throws
 * `ForeignMount`. So a job takes and gives plain data, and may be begun more than once.
 */
export class RootJobs {
  readonly server: FileServer;
  readonly #settings: RootSettings;
  readonly #disk: RootDisk;
  readonly #fileRoots: Roots;
  readonly #smallPillars: PillarCompiler;
  readonly #largePillars: PillarCompiler;
  readonly #pillarRules: ListRules;
  readonly #pillarListings: ListingCache;
  readonly #hashes: Hashes;

  constructor(settings: RootSettings, disk: RootDisk) {
    this.#settings = settings;
    this.#disk = disk;
    this.#hashes = new Hashes(disk, "sha256");
    this.#fileRoots = new Roots(settings.files, disk);
    this.server = new FileServer(settings.files, this.#fileRoots);
    this.#smallPillars = new PillarCompiler(settings.pillar, disk, SMALL_PILLAR_BYTES);
    this.#largePillars = new PillarCompiler(settings.pillar, disk);
    const holdsNoSls = (name: string) => name.startsWith(".") || isIgnored(settings.pillar.ignored, name);
    const hides = (path: string) => path.split("/").some(holdsNoSls);
    this.#pillarRules = { disk, followsLinks: true, ignoresLinks: false, ignores: hides, hides };
    this.#pillarListings = new ListingCache(this.#pillarRules);
  }

  /** The request and the reply are msgpack. */
  async file(cmd: FileCommand, load: Buffer): Promise<Buffer> {
    const reply = await FILE_CALLS[cmd].serve(this.server, Fields.parse(load) as Fields);
    const copy = pack(reply);
    if (reply instanceof PooledRaw) reply.release();
    return copy;
  }

  changes(): Promise<Record<string, Packable>> {
    return inTimeSlices(findChanges(this.#fileRoots, this.#settings.cachedir));
  }

  smallPillar(request: PillarRequest): PillarOutcome {
    return this.#smallPillars.compile(request);
  }

  largePillar(request: PillarRequest): PillarOutcome {
    return this.#largePillars.compile(request);
  }

  /** Walks the folders that Salt walks for a pillar, passing over what it cannot read. Tells if any is foreign. */
  async pillarFolders(request: Environments): Promise<{ mayHang: boolean }> {
    const roots = new PillarRoots(this.#settings.pillar, this.#disk, request);
    (await this.#pillarListings.current(roots.needed())).requireWhole();
    return { mayHang: this.#disk.isReader };
  }

  /** Tries a root from the config, and the mounts in it. Returns the folders that it stands for and that exist. */
  tryRoot(root: string): string[] {
    const disk = this.#disk;
    const folders = root.includes(ANY_ENVIRONMENT) ? [] : expandRoots(disk, [root]);
    for (const folder of new Set([fixedPart(root), ...folders])) this.tryPath(folder, true);
    const points = new Set([...disk.mounts.all().map(({ point }) => point), ...disk.history.facts.mounts.keys()]);
    for (const folder of folders) {
      const real = disk.realPath(folder);
      for (const point of points) {
        const below = point.slice(real.length + 1);
        if (liesIn(real, point) && !this.#fileRoots.hides(below)) tryReading(disk, join(folder, below));
      }
    }
    return folders.filter((folder) => disk.stat(folder)?.isDirectory());
  }

  tryPath(path: string, isRoot = this.#disk.history.facts.roots.has(path)): void {
    if (isRoot) requireRoot(this.#disk, path);
    tryReading(this.#disk, path);
  }

  /** Tries every file in a root. Returns whether the root exists. */
  async tryAll({ option, path }: ConfiguredRoot): Promise<boolean> {
    const folders = [...this.tryRoot(path), ...this.#dynamicFolders(path).values()];
    await inTimeSlices(this.#tryFiles(this.#rulesOf(option), folders));
    return folders.length > 0;
  }

  /** A digest of each file that counts, as `<environment>:<path>`. Only changed files are read again. */
  async tryDigests(option: ConfiguredRoot["option"]): Promise<[name: string, digest: string][]> {
    const { roots } = option === "file_roots" ? this.#settings.files : this.#settings.pillar;
    const digests = new Map<string, string>();
    const slice = new TimeSlice();
    for (const [env, root] of [...roots].flatMap(([env, list]) => list.map((root) => [env, root] as const))) {
      const fixed = this.tryRoot(root).map((folder) => [env, folder] as const);
      for (const [name, folder] of [...fixed, ...this.#dynamicFolders(root)]) {
        for (const file of (await inTimeSlices(Listing.scan(this.#rulesOf(option), [folder]))).files()) {
          // As for a minion, the first root that has the file wins.
          if (BY_PRODUCT.test(file) || digests.has(`${name}:${file}`)) continue;
          digests.set(`${name}:${file}`, await this.#digest(folder, file));
          if (slice.isOver) await slice.next();
        }
      }
    }
    return [...digests];
  }

  async #digest(folder: string, relativePath: string): Promise<string> {
    try {
      const path = join(folder, relativePath);
      const stats = this.#disk.stat(path);
      return stats?.isFile() ? await this.#hashes.of({ path, relativePath, stats }) : "no file";
    } catch (error) {
      if (error instanceof RootError) return "unreadable";
      throw error;
    }
  }

  /** By environment, the folders that a root with `__env__` stands for. */
  #dynamicFolders(root: string): Map<string, string> {
    const fixed = fixedPart(root);
    const [first, ...rest] = root.slice(fixed.length + 1).split("/");
    const environments = first === ANY_ENVIRONMENT ? this.#disk.names(fixed) : [];
    return new Map(environments.map((env) => [env, join(fixed, env, ...rest)]));
  }

  #rulesOf(option: ConfiguredRoot["option"]): ListRules {
    return option === "file_roots" ? this.#fileRoots : this.#pillarRules;
  }

  *#tryFiles(rules: ListRules, folders: string[]): Generator<void> {
    for (const folder of folders) {
      for (const file of (yield* Listing.scan(rules, [folder])).files())
        yield tryReading(this.#disk, join(folder, file));
    }
  }
}
