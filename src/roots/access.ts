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
/** `check` reads every file, which takes as long as it takes while the mount answers. */
const TRY_ALL_SECONDS = 3600;

/** Runs each job where it may wait: here on the master's own disks, and else in the reader of the mounts it needs. */
export class RootAccess {
  readonly settings: RootSettings;
  readonly history: RootHistory;
  /** For work that must not cost a promise. What it throws goes to `recover`. */
  readonly jobs: RootJobs;
  /** Those that are in use. */
  readonly roots: ConfiguredRoot[];
  readonly servesFiles: boolean;
  /** Hears of each job that fails on a root, except those that only try one. */
  onFault: (error: RootError) => void = () => {};
  readonly #limits: Config["brine"];
  readonly #readers = new Map<string, Reader>();
  #isStopped = false;

  constructor(config: Config, release: Release, history: RootHistory) {
    const { cachedir } = config.salt;
    this.settings = { cachedir, files: fileSettings(config, release), pillar: pillarSettings(config, release) };
    this.history = history;
    this.jobs = new RootJobs(this.settings, new RootDisk(cachedir, history));
    this.#limits = config.brine;
    const backends = config.raw.get("fileserver_backend");
    this.servesFiles = !Array.isArray(backends) || backends.length === 0 || backends.includes("roots");
    const listed = (option: ConfiguredRoot["option"], roots: Map<string, string[]>) =>
      [...new Set([...roots.values()].flat())].map((path) => ({ option, path }));
    this.roots = [
      ...(this.servesFiles ? listed("file_roots", this.settings.files.roots) : []),
      ...listed("pillar_roots", this.settings.pillar.roots),
    ];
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
        return (await reader.run({ name, args }, name === "tryAll" ? TRY_ALL_SECONDS : undefined)) as JobResult<N>;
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
