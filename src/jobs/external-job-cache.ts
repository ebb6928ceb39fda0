import { setTimeout as delay } from "node:timers/promises";
import { Backlog, type BacklogParts, backlogParts } from "../events/backlog.js";
import { restoreBacklog, saveBacklog } from "../events/saved-backlog.js";
import type { CheckResult } from "../observability/checks.js";
import type { Runtime } from "../observability/runtime.js";
import { waitAtMost } from "../util/deadline.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { saltNeeds } from "../workers/needs.js";
import { type Call, WorkerPool } from "../workers/pool.js";
import type { Launch } from "../workers/python-process.js";
import { WorkerError } from "../workers/worker.js";

/** Stock `salt` looks the job up as soon as it has its reply, and asks again if that takes 5 s. */
const JOB_WAIT_MS = 2000;
const FLUSH_WAIT_MS = 3000;
const RETRY_MS = 1000;
/** A job waits in memory, so it cannot wait for ever. */
const JOB_ATTEMPTS = 600;
/** For jobs. Returns wait in the backlog, and enter the pool one at a time. */
const QUEUE = { queued: 101_000, queuedPerCaller: 100_000, waitSeconds: 3600 };

/** Undefined unless the site keeps its jobs in a returner too. */
export function startExternalJobCache(runtime: Runtime, salt: SaltInstall): ExternalJobCache | undefined {
  const { config, log } = runtime;
  const handed = saltNeeds(config).map(({ option }) => option);
  if (!handed.includes("master_job_cache") && !handed.includes("ext_job_cache")) return undefined;
  // Under ext_job_cache, minions send their returns to the returner themselves.
  const copiesReturns = config.salt.job_cache && !handed.includes("ext_job_cache");
  const cache = new ExternalJobCache({ config, salt, log }, backlogParts(runtime), { copiesReturns });
  runtime.checks.add({ name: "salt-job-cache", affects: "nothing", read: () => cache.check() });
  runtime.onStop(() => cache.stop());
  return cache;
}

/** Copies jobs and returns to a returner. Its worker is its own, so that no pillar holds up a job. */
export class ExternalJobCache {
  readonly pool: WorkerPool;
  readonly #launch: Launch;
  readonly #returns: Backlog;
  readonly #copiesReturns: boolean;
  #copying: Promise<void> | undefined;
  #isStopping = false;

  constructor(launch: Launch, parts: BacklogParts, options: { copiesReturns: boolean }) {
    this.pool = new WorkerPool(launch, { name: "job-cache", size: 1, ...QUEUE }, parts.metrics);
    this.#launch = launch;
    this.#returns = new Backlog("job_cache", parts);
    this.#copiesReturns = options.copiesReturns;
    restoreBacklog(this.#returns, launch.config.salt.cachedir);
    this.pool.warmUp();
    this.#wake();
  }

  async saveLoad(jid: string, load: Buffer, minions: string[]): Promise<void> {
    const done = new AbortController();
    const copied = this.#copy({ name: "save_job", caller: "jobs", load, fields: { jid, minions } }, JOB_ATTEMPTS);
    await Promise.race([copied, delay(JOB_WAIT_MS, undefined, { signal: done.signal })]);
    done.abort();
  }

  saveReturn(sender: string, load: Buffer): void {
    if (!this.#copiesReturns) return;
    if (this.#returns.add(sender, load)) this.#wake();
    else this.#returns.noteLoss("full", { sender });
  }

  check(): CheckResult {
    const pool = this.pool.check();
    return pool.ok ? (this.#returns.recentLoss ?? pool) : pool;
  }

  async stop(): Promise<void> {
    await waitAtMost(FLUSH_WAIT_MS, () => !this.#copying);
    this.#isStopping = true;
    await waitAtMost(FLUSH_WAIT_MS, () => !this.#copying);
    await this.pool.stop();
    await this.#copying;
    saveBacklog(this.#returns, this.#launch.config.salt.cachedir, this.#launch.log);
  }

  #wake(): void {
    if (this.#returns.size > 0) this.#copying ??= this.#copyReturns();
  }

  async #copyReturns(): Promise<void> {
    await undefined; // So that `#copying` is set before it can be cleared.
    const returns = this.#returns;
    for (let taken = returns.take(); taken; taken = this.#isStopping ? undefined : returns.take()) {
      const failure = await this.#copy({ name: "save_return", caller: "returns", load: taken.bytes });
      if (failure?.isUnsent) {
        returns.putBack([taken]);
        continue;
      }
      returns.settle(taken);
      if (failure) returns.noteLoss("interrupted");
    }
    this.#copying = undefined;
  }

  /** Asks again for as long as no worker has seen the call. The pool logs and counts each failure. */
  async #copy(call: Call, attempts = Number.POSITIVE_INFINITY): Promise<WorkerError | undefined> {
    for (let attempt = 1; ; attempt++) {
      const outcome = await this.pool.call(call).catch((error: WorkerError) => error);
      if (!(outcome instanceof WorkerError)) return undefined;
      if (!outcome.isUnsent || this.#isStopping || attempt >= attempts) return outcome;
      await delay(RETRY_MS);
    }
  }
}
