import {
  appendFileSync,
  existsSync,
  mkdirSync,
  renameSync,
  rmSync,
  statSync,
  utimesSync,
  writeFileSync,
} from "node:fs";
import { writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { LRUCache } from "lru-cache";
import type { Config } from "../config/config.js";
import type { Logger } from "../observability/log.js";
import { errorCode, errorMessage } from "../util/errors.js";
import { pack } from "../wire/codec.js";
import {
  DELIVERY_FILE,
  END_TIME_FILE,
  isStorableId,
  JID_FILE,
  LOAD_FILE,
  minionsFile,
  NO_CACHE_FILE,
  OUT_FILE,
  RETURN_FILE,
  returnFolderName,
} from "./cache-layout.js";
import { JobCacheReader, readMinions } from "./cache-reader.js";
import { SpaceReserve } from "./cache-reserve.js";
import { EqualReturns, type ReturnRecord } from "./equal-returns.js";
import { usersShareJobCache } from "./privacy.js";

type ReturnOutcome = "stored" | "duplicate" | "skipped" | "failed";

/** What is known of a job that is receiving returns, so that a return costs no digest and no read of the disk. */
interface OpenJob {
  readonly folder: string;
  readonly fileMode: number;
  hasLoad: boolean;
  noCache: boolean;
  touchedMs: number;
  readonly equalReturns: EqualReturns;
}

const MAX_OPEN_JOBS = 1024;
const TOUCH_INTERVAL_MS = 1000;
const TEMPORARY_FILE = `.new-${process.pid}`;
const PROBE_BYTES = 64 * 1024;

/**
 * Writes jobs and returns in Salt's layout. Writes other than drafts are synchronous, since they only reach the page
 * cache and a trip through the thread pool costs more than they do. They never throw: a job must run even when it cannot
 * be recorded. Files appear under their names whole or not at all, because Salt's reader spins for ever on a partial return.
 */
export class JobCache extends JobCacheReader {
  /** Why writes fail, from the first failure until `checkWritable` finds the disk in order. */
  writeFailure: string | undefined;
  failedWrites = 0;
  /** The jobs that do not expire just now. */
  keptJids = (): string[] => [];
  readonly reserve: SpaceReserve;
  readonly storesReturns: boolean;
  readonly #device: number | undefined;
  readonly #log: Logger;
  readonly #storesEndTime: boolean;
  readonly #fileMode: () => number;
  readonly #open = new LRUCache<string, OpenJob>({ max: MAX_OPEN_JOBS });
  #drafts = 0;

  constructor({ config, log }: { config: Config; log: Logger }) {
    super(config);
    this.#log = log;
    this.#device = statSync(this.cachedir, { throwIfNoEntry: false })?.dev;
    this.storesReturns = config.salt.job_cache && !config.salt.ext_job_cache;
    this.#storesEndTime = config.salt.job_cache_store_endtime;
    this.#fileMode = () => (usersShareJobCache(config) ? 0o666 : 0o600);
    this.reserve = new SpaceReserve(this);
  }

  /** Records a job, also under `job_cache: False`, as Salt does. A jid used again keeps its earlier minions. */
  saveJob(jid: string, loadMsgpack: Buffer, minions: string[]): boolean {
    const job = this.#openJob(jid);
    return this.#attempt(() => {
      for (let borrowed = false; ; borrowed = true) {
        try {
          createFolder(job, jid);
          mergeMinions(job, minionsFile(), minions);
          writeWhole(job.folder, LOAD_FILE, loadMsgpack, job.fileMode);
          if (borrowed && !job.hasLoad) this.reserve.lentTo(job.folder);
          job.hasLoad = true;
          return;
        } catch (error) {
          if (!isDiskFull(error) || !this.reserve.release()) throw error;
          this.#report(error);
        }
      }
    });
  }

  addMinions(jid: string, minions: string[], syndicId?: string): boolean {
    if (syndicId !== undefined && !isStorableId(syndicId)) return false;
    const job = this.#openJob(jid);
    return this.#attempt(() => {
      createFolder(job, jid);
      mergeMinions(job, minionsFile(syndicId), minions);
    });
  }

  hasJob(jid: string): boolean {
    const job = this.#openJob(jid);
    job.hasLoad ||= existsSync(`${job.folder}/${LOAD_FILE}`);
    return job.hasLoad;
  }

  /** Stores no returns for this job from now on. */
  markNoCache(jid: string): boolean {
    const job = this.#openJob(jid);
    job.noCache = true;
    return this.#attempt(() => {
      createFolder(job, jid);
      writeFileSync(`${job.folder}/${NO_CACHE_FILE}`, "");
    });
  }

  /** Adds to what is stored of a job's targets, unless the job has expired. */
  appendDelivery(jid: string, text: string): boolean {
    const { folder, fileMode: mode } = this.#openJob(jid);
    return existsSync(folder) && this.#attempt(() => appendFileSync(`${folder}/${DELIVERY_FILE}`, text, { mode }));
  }

  /** Lets a job's age count from now. */
  renew(jid: string): void {
    if (this.hasJob(jid)) this.#attempt(() => createFolder(this.#openJob(jid), jid));
  }

  keptFolders(): Set<string> {
    return new Set(this.keptJids().map((jid) => this.folderOf(jid)));
  }

  /** Writes a return to a hidden file, which `use` may save. If that write fails, `use` is given none. */
  async withDraft(jid: string, returnMsgpack: Buffer | Buffer[], use: (draft?: string) => void): Promise<void> {
    const job = this.#openJob(jid);
    if (job.noCache || jid === "nocache") return use();
    // In the job's folder, so that it is on the same disk, and expires with the job if a crash leaves it.
    const draft = `${job.folder}/${TEMPORARY_FILE}-${++this.#drafts}`;
    try {
      createFolder(job, jid);
      await writeFile(draft, returnMsgpack, { mode: job.fileMode });
    } catch {
      // `saveReturn` meets the same fault, and reports it.
      discard(draft);
      return use();
    }
    try {
      use(draft);
    } finally {
      discard(draft);
    }
  }

  /** Keeps a minion's first return for a job. */
  saveReturn(jid: string, id: string, record: ReturnRecord): ReturnOutcome {
    if (!this.storesReturns || jid === "nocache") return "skipped";
    if (!isStorableId(id)) return "failed";
    const job = this.#openJob(jid);
    if (job.noCache) return "skipped";
    const folder = `${job.folder}/${returnFolderName(id)}`;
    try {
      if (!job.equalReturns.link(folder, record)) {
        if (!claimReturnFolder(job, jid, folder)) return "duplicate";
        writeReturn(folder, record, job.fileMode);
      }
    } catch (error) {
      this.#fail(error);
      discard(folder);
      return "failed";
    }
    this.#noteReturn(job, jid);
    return "stored";
  }

  override requirePresent(): void {
    super.requirePresent();
    if (this.hasChangedDisk) throw this.unreadable("cachedir is no longer on the disk that it was on");
  }

  get hasChangedDisk(): boolean {
    return this.#device !== undefined && statSync(this.cachedir).dev !== this.#device;
  }

  /** Drops what is remembered of jobs, after some were removed from the disk. */
  forgetOpenJobs(): void {
    this.#open.clear();
  }

  /** Tries a write, and sets or clears `writeFailure` by the result. */
  checkWritable(): void {
    // Where a job would be, since Salt takes every name higher up for a folder of jobs.
    const probe = `${this.root}/00/.probe`;
    try {
      makeFolders(probe);
      writeFileSync(`${probe}/${TEMPORARY_FILE}`, Buffer.alloc(PROBE_BYTES, 1));
      if (this.writeFailure) this.#log.warn({ folder: this.root }, "The job cache can be written again");
      this.writeFailure = undefined;
    } catch (error) {
      this.#report(error);
    } finally {
      discard(probe);
    }
  }

  #noteReturn(job: OpenJob, jid: string): void {
    const now = Date.now();
    if (this.#storesEndTime)
      this.#attempt(() => writeWhole(job.folder, END_TIME_FILE, formatEndTime(now), job.fileMode));
    if (now - job.touchedMs < TOUCH_INTERVAL_MS) return;
    // As in Salt, a job's age counts from its last return.
    job.touchedMs = now;
    try {
      utimesSync(`${job.folder}/${JID_FILE}`, now / 1000, now / 1000);
    } catch {
      this.#attempt(() => createFolder(job, jid));
    }
  }

  #openJob(jid: string): OpenJob {
    let job = this.#open.get(jid);
    if (!job) {
      const folder = this.folderOf(jid);
      const noCache = existsSync(`${folder}/${NO_CACHE_FILE}`);
      const fileMode = this.#fileMode();
      const equalReturns = new EqualReturns(folder, (shared, record) => writeReturn(shared, record, fileMode));
      job = { folder, fileMode, hasLoad: false, noCache, touchedMs: 0, equalReturns };
      this.#open.set(jid, job);
    }
    return job;
  }

  #attempt(write: () => void): boolean {
    try {
      write();
      return true;
    } catch (error) {
      this.#fail(error);
      return false;
    }
  }

  #fail(error: unknown): void {
    this.failedWrites++;
    if (errorCode(error) !== "ENAMETOOLONG") this.#report(error); // One odd id says nothing about the disk.
  }

  #report(error: unknown): void {
    // Node's message ends in the path, which names a minion; the health port must not.
    const reason = errorMessage(error).replace(/, \w+(?: '.*)?$/s, "");
    if (this.writeFailure === undefined) {
      this.#log.error(
        { folder: this.root, reason },
        "The job cache cannot be written. Jobs still run, but their returns are not kept until the disk is in order",
      );
    }
    this.writeFailure = reason;
  }
}

function createFolder(job: OpenJob, jid: string): void {
  makeFolders(job.folder);
  writeFileSync(`${job.folder}/${JID_FILE}`, jid);
  job.touchedMs = Date.now();
}

/** Node's own recursive mkdir reports a read-only disk as ENOENT, which would mislead the operator. */
function makeFolders(path: string): void {
  try {
    mkdirSync(path);
  } catch (error) {
    if (errorCode(error) === "EEXIST") return;
    if (errorCode(error) !== "ENOENT") throw error;
    makeFolders(dirname(path));
    mkdirSync(path, { recursive: true });
  }
}

function mergeMinions({ folder, fileMode }: OpenJob, name: string, minions: string[]): void {
  const path = `${folder}/${name}`;
  const all = existsSync(path) ? [...new Set([...readMinions(path), ...minions])].sort() : minions;
  writeWhole(folder, name, pack(all, "network"), fileMode);
}

/** False if the minion has returned already. A folder without a return was left by a crash, and is used again. */
function claimReturnFolder(job: OpenJob, jid: string, folder: string): boolean {
  try {
    mkdirSync(folder);
  } catch (error) {
    if (errorCode(error) === "EEXIST") {
      if (existsSync(`${folder}/${RETURN_FILE}`)) return false;
      rmSync(folder, { recursive: true });
    } else if (errorCode(error) === "ENOENT") {
      job.hasLoad = false;
      createFolder(job, jid);
    } else throw error;
    mkdirSync(folder);
  }
  return true;
}

/** The return goes last: it is what marks the folder as complete. */
function writeReturn(folder: string, record: ReturnRecord, mode: number): void {
  if (record.outMsgpack) writeWhole(folder, OUT_FILE, record.outMsgpack, mode);
  if (record.draft) renameSync(record.draft, `${folder}/${RETURN_FILE}`);
  else writeWhole(folder, RETURN_FILE, record.returnMsgpack, mode);
}

function writeWhole(folder: string, name: string, content: Buffer | Buffer[] | string, mode: number): void {
  const temporary = `${folder}/${TEMPORARY_FILE}`;
  try {
    const [first = "", ...rest] = Array.isArray(content) ? content : [content];
    writeFileSync(temporary, first, { mode });
    for (const piece of rest) appendFileSync(temporary, piece);
    renameSync(temporary, `${folder}/${name}`);
  } catch (error) {
    discard(temporary);
    throw error;
  }
}

function discard(path: string): void {
  try {
    rmSync(path, { recursive: true, force: true });
  } catch {
    // The failure that led here is the one to report, and expiry removes what is left.
  }
}

/** Salt's form, in UTC: `2026, Dec 25 18:51:08.123000`. */
function formatEndTime(epochMs: number): string {
  const date = new Date(epochMs);
  const [, day, month, year] = date.toUTCString().split(" ");
  return `${year}, ${month} ${day} ${date.toISOString().slice(11, 23)}000`;
}

function isDiskFull(error: unknown): boolean {
  return errorCode(error) === "ENOSPC" || errorCode(error) === "EDQUOT";
}
