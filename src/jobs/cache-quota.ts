import type { CheckResult } from "../observability/checks.js";
import { type Attempt, attempting, type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import { StateFile } from "../os/state-file.js";
import { fitsDisk, INODE_BYTES } from "./disk-share.js";

/** A job's folder and its three files. */
export const JOB_BYTES = 4 * INODE_BYTES;
/** A return's folder and file. */
export const RETURN_BYTES = 2 * INODE_BYTES;

const DAY_SECONDS = 86_400;
const PERIODS = 24;
/** A minion that manages resources answers for all of them. */
const RESOURCES_FACTOR = 8;
/** An account is saved each time that it has grown by a step, so a crash forgets little. */
const STEPS = 64;
const MAX_STEP_BYTES = 8 * 1024 * 1024;
const SAVE_DELAY_MS = 100;
const REFUSAL_SHOWN_MS = 600_000;

interface Account {
  total: number;
  /** Oldest first. Each is forgotten once its jobs have expired. */
  periods: { endsAt: number; bytes: number }[];
}

interface Options {
  cachedir: string;
  keepSeconds: number;
  bytesPerDay: number;
  log: Logger;
}

/** What each minion has added to the job cache, and whether it may add more. */
export class CacheQuota {
  /** What the disk had free when it was last measured, less what was charged since. */
  freeBytes = Number.POSITIVE_INFINITY;
  refusals = 0;
  readonly #limit: number;
  readonly #keepMs: number;
  readonly #step: number;
  readonly #file: StateFile<[string, Account][]>;
  readonly #warn: ThrottledLog;
  readonly #trySaving: Attempt;
  readonly #accounts: Map<string, Account>;
  #saving: NodeJS.Timeout | undefined;
  #saveDelayMs = SAVE_DELAY_MS;
  #hasSaved: boolean;
  #lastRefusal: { at: number; why: string } | undefined;

  constructor({ cachedir, keepSeconds, bytesPerDay, log }: Options) {
    this.#keepMs = (keepSeconds > 0 ? keepSeconds : DAY_SECONDS) * 1000;
    this.#limit = bytesPerDay * Math.max(1, keepSeconds / DAY_SECONDS);
    this.#step = Math.min(this.#limit / STEPS, MAX_STEP_BYTES);
    this.#file = new StateFile(cachedir, "job-cache-accounts");
    this.#warn = throttled(log);
    this.#trySaving = attempting(log, "cannot save the job cache's accounts", "warn");
    const saved = this.#file.read();
    if (saved === "damaged")
      log.warn({ path: this.#file.path }, "the job cache's accounts are damaged, and start anew");
    this.#hasSaved = saved !== "missing";
    this.#accounts = new Map(typeof saved === "string" ? [] : saved);
    this.expire();
  }

  hasRoom(id: string, bytes: number, forResource: boolean): boolean {
    return this.#passedBound(id, bytes, forResource) === undefined;
  }

  /** Whether the minion may add this much. A refusal is counted and logged. */
  admits(id: string, bytes: number, forResource = false): boolean {
    const bound = this.#passedBound(id, bytes, forResource);
    if (bound === undefined) return true;
    const why = `the job cache takes no more from a minion that is past ${bound}`;
    this.refusals++;
    this.#lastRefusal = { at: performance.now(), why };
    this.#warn("refusal", { id, bytes, heldBytes: this.#held(id) }, `${why}; callers still get its returns`);
    return false;
  }

  check(): CheckResult {
    const last = this.#lastRefusal;
    if (last && performance.now() - last.at < REFUSAL_SHOWN_MS)
      return { ok: false, detail: `${last.why}; see the log` };
    return { ok: true, detail: "every minion is within its share" };
  }

  /** For the record of a job that a minion publishes, and its file in `publish_auth`. */
  takeJob(id: string, recordBytes: number): boolean {
    const bytes = recordBytes + JOB_BYTES + INODE_BYTES;
    if (!this.admits(id, bytes)) return false;
    this.charge(id, bytes);
    return true;
  }

  charge(id: string, bytes: number): void {
    const account = this.#accounts.get(id) ?? { total: 0, periods: [] };
    this.#accounts.set(id, account);
    const [now, last] = [Date.now(), account.periods.at(-1)];
    if (last && now < last.endsAt) last.bytes += bytes;
    else account.periods.push({ endsAt: now + this.#keepMs / PERIODS, bytes });
    const step = this.#step;
    if ((account.total % step) + bytes >= step)
      this.#saving ??= setTimeout(() => this.save(), this.#saveDelayMs).unref();
    account.total += bytes;
    this.freeBytes -= bytes;
  }

  expire(): void {
    const cutoff = Date.now() - this.#keepMs;
    for (const [id, account] of this.#accounts) {
      while (account.periods[0] && account.periods[0].endsAt < cutoff)
        account.total -= account.periods.shift()?.bytes ?? 0;
      if (account.periods.length === 0) this.#accounts.delete(id);
    }
  }

  /** Only the large accounts, so that a quiet fleet of any size costs nothing. */
  save(): void {
    clearTimeout(this.#saving);
    const large = [...this.#accounts].filter(([, { total }]) => total >= this.#step);
    const startedAt = performance.now();
    this.#trySaving(() => {
      if (large.length > 0 || this.#hasSaved) this.#file.write(large);
      this.#hasSaved = large.length > 0;
    });
    // However many accounts are large, saving them takes under 1% of the time.
    this.#saveDelayMs = Math.max(SAVE_DELAY_MS, (performance.now() - startedAt) * 200);
    this.#saving = undefined;
  }

  #held(id: string): number {
    return this.#accounts.get(id)?.total ?? 0;
  }

  #passedBound(id: string, bytes: number, forResource: boolean): string | undefined {
    const total = this.#held(id) + bytes;
    if (total > this.#limit * (forResource ? RESOURCES_FACTOR : 1)) return "brine.storage.minion_job_bytes";
    return fitsDisk(total, this.freeBytes - bytes) ? undefined : "its share of the disk's free space";
  }
}
