import type { Config } from "../config/config.js";
import { ForeignMount, RootError } from "../files/disk/failures.js";
import type { RootHistory } from "../files/disk/history.js";
import type { Mount } from "../files/disk/mounts.js";
import { RootDisk } from "../files/disk/root-disk.js";
import { fileSettings, type Release } from "../files/settings.js";
import { pillarSettings, settingsToSend } from "../pillar/settings.js";
import type { ConfiguredRoot, JobArguments, JobName, JobResult, RootSettings } from "./jobs.js";
import { RootJobs, runJob } from "./jobs.js";
import { Reader, ReaderError } from "./reader.js";

/** A job that crosses more mounts than this gets a reader that may touch all, and not one more for each. */
const MAX_MOUNTS_APART = 3;
const READS_ALL: JobName[] = ["tryAll", "tryDigests"];
/** Those read every file, which takes as long as it takes while the mount answers. */
const TRY_ALL_SECONDS = 3600;

type Layout = ReturnType<typeof layoutOf>;

function layoutOf(config: Config, release: Release, history: RootHistory) {
  const { cachedir } = config.salt;
  const settings = { cachedir, files: fileSettings(config, release), pillar: pillarSettings(config, release) };
  const backends = config.raw.get("fileserver_backend");
  const servesFiles = !Array.isArray(backends) || backends.length === 0 || backends.includes("roots");
  const listed = (option: ConfiguredRoot["option"], roots: Map<string, string[]>) =>
    [...new Set([...roots.values()].flat())].map((path) => ({ option, path }));
  const roots = [
    ...(servesFiles ? listed("file_roots", settings.files.roots) : []),
    ...listed("pillar_roots", settings.pillar.roots),
  ];
  return { settings, servesFiles, roots, jobs: new RootJobs(settings, new RootDisk(cachedir, history)) };
}

/** Runs each job where it may wait: here on the master's own disks, and else in the reader of the mounts it needs. */
export class RootAccess {
  readonly history: RootHistory;
  /** Hears of each job that fails on a root, except those that only try one. */
  onFault: (error: RootError) => void = () => {};
  readonly #release: Release;
  readonly #limits: Config["brine"];
  readonly #readers = new Map<string, Reader>();
  #layout: Layout;
  #isStopped = false;

  constructor(config: Config, release: Release, history: RootHistory) {
    this.history = history;
    this.#release = release;
    this.#limits = config.brine;
    this.#layout = layoutOf(config, release, history);
  }

  /** This and the three below change with a reload, so none may be kept. */
  get settings(): RootSettings {
    return this.#layout.settings;
  }

  /** For work that must not cost a promise. What it throws goes to `recover`. */
  get jobs(): RootJobs {
    return this.#layout.jobs;
  }

  /** Those that are in use. */
  get roots(): ConfiguredRoot[] {
    return this.#layout.roots;
  }

  get servesFiles(): boolean {
    return this.#layout.servesFiles;
  }

  /** Throws if the config cannot be served. Otherwise gives what puts it into force; jobs in hand finish as begun. */
  prepare(config: Config): () => void {
    const layout = layoutOf(config, this.#release, this.history);
    return () => {
      this.#layout = layout;
      for (const reader of this.#readers.values()) reader.retire();
      this.#readers.clear();
    };
  }

  /** Rejects with `RootError` if a root cannot be read, or not in time. */
  async run<N extends JobName>(name: N, ...args: JobArguments<N>): Promise<JobResult<N>> {
    try {
      return (await runJob(this.jobs, { name, args })) as JobResult<N>;
    } catch (error) {
      return await this.recover(error, name, ...args);
    }
  }

  /** Goes on with a job that threw when it was tried in this process. */
  async recover<N extends JobName>(thrown: unknown, name: N, ...args: JobArguments<N>): Promise<JobResult<N>> {
    const mounts: Mount[] = [];
    let error = thrown;
    while (error instanceof ForeignMount && !this.#isStopped) {
      const { path, mount } = error;
      this.history.learn("mounts", mount.point, mount.source);
      mounts.push(mount);
      try {
        const reader = this.#reader(mounts, name === "largePillar");
        return (await reader.run(
          { name, args },
          READS_ALL.includes(name) ? TRY_ALL_SECONDS : undefined,
        )) as JobResult<N>;
      } catch (next) {
        const points = mounts.map(({ point }) => point).join(" or ");
        error =
          next instanceof ReaderError ? new RootError(path, `needs the mount ${points}, which ${next.message}`) : next;
      }
    }
    if (error instanceof RootError && !name.startsWith("try")) this.onFault(error);
    throw error;
  }

  /** For Salt's workers, which would each expand the globs anew, also while a mount is away. Null without globs. */
  expanded(roots: Map<string, string[]>): Map<string, string[]> | null {
    const { globs } = this.history.facts;
    if (globs.size === 0) return null;
    const expand = (root: string) => globs.get(root)?.split("\0").filter(Boolean) ?? root;
    return new Map([...roots].map(([env, folders]) => [env, folders.flatMap(expand)]));
  }

  stop(): void {
    this.#isStopped = true;
    for (const reader of this.#readers.values()) reader.stop();
  }

  #reader(mounts: Mount[], isForLargePillars: boolean): Reader {
    const devices = mounts.map(({ device }) => device).sort();
    const key = `${devices} ${isForLargePillars}`;
    let reader = this.#readers.get(key);
    if (!reader) {
      const settings = { ...this.settings, pillar: settingsToSend(this.settings.pillar) };
      reader = new Reader({
        setup: { settings, allowed: devices.length > MAX_MOUNTS_APART ? "all" : devices },
        history: this.history,
        silenceSeconds: this.#limits[isForLargePillars ? "pillar" : "roots"].timeout_seconds,
        retries: !isForLargePillars,
      });
      this.#readers.set(key, reader);
    }
    return reader;
  }
}
