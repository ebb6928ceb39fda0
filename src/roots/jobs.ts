import { join } from "node:path";
import { findChanges } from "../files/changes.js";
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
import { inTimeSlices } from "../util/time-slices.js";
import { type Packable, PooledRaw, pack } from "../wire/codec.js";
import { Fields } from "../wire/fields.js";

/** A pillar whose files come to more than this is compiled apart, so that parsing holds up no other request. */
const SMALL_PILLAR_BYTES = 64 * 1024;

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

  constructor(settings: RootSettings, disk: RootDisk) {
    this.#settings = settings;
    this.#disk = disk;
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
    const folders = this.tryRoot(path);
    const fixed = fixedPart(path);
    const environments = path.includes(ANY_ENVIRONMENT) ? this.#disk.names(fixed) : [];
    const rest = path.slice(fixed.length + 1).split("/");
    if (rest[0] === ANY_ENVIRONMENT) folders.push(...environments.map((env) => join(fixed, env, ...rest.slice(1))));
    await inTimeSlices(this.#tryFiles(option === "file_roots" ? this.#fileRoots : this.#pillarRules, folders));
    return folders.length > 0;
  }

  *#tryFiles(rules: ListRules, folders: string[]): Generator<void> {
    for (const folder of folders) {
      for (const file of (yield* Listing.scan(rules, [folder])).files())
        yield tryReading(this.#disk, join(folder, file));
    }
  }
}
