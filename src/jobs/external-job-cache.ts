import { setTimeout as delay } from "node:timers/promises";
import { Backlog, backlogParts } from "../events/backlog.js";
import { restoreBacklog, saveBacklog } from "../events/saved-backlog.js";
import { keepTally } from "../events/tally.js";
import type { Runtime } from "../observability/runtime.js";
import { Condition } from "../util/condition.js";
import type { SaltInstall } from "../workers/find-salt.js";
import { needsSalt } from "../workers/needs.js";
import { type Call, WorkerPool } from "../workers/pool.js";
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
  const isUsed = needsSalt(runtime.config, "master_job_cache") || needsSalt(runtime.config, "ext_job_cache");
  return isUsed ? new ExternalJobCache(runtime, salt) : undefined;
}

/** Copies jobs and returns to a returner. Its worker is its own, so that no pillar holds up a job. */
export class ExternalJobCache {
  readonly pool: WorkerPool;
  readonly #changed = new Condition();
  readonly #returns: Backlog;
  readonly #copiesReturns: boolean;
  #copying: Promise<void> | undefined;
  #isStopping = false;

  constructor(runtime: Runtime, salt: SaltInstall) {
    const { config, log, metrics, checks } = runtime;
    this.pool = new WorkerPool({ config, salt, log }, { name: "job-cache", size: 1, ...QUEUE }, metrics);
    this.#returns = new Backlog("job_cache", backlogParts(runtime));
    // Under ext_job_cache, minions send their returns to the returner themselves.
    this.#copiesReturns = config.salt.job_cache && !needsSalt(config, "ext_job_cache");
    restoreBacklog(this.#returns, config.salt.cachedir);
    keepTally(runtime, "job-cache", () => [[this.#returns, this.#returns.size]]);
    const read = (pool = this.pool.check()) => (pool.ok ? (this.#returns.recentLoss ?? pool) : pool);
    checks.add({ name: "salt-job-cache", affects: "nothing", read });
    runtime.onStop(() => this.#stop().then(() => saveBacklog(this.#returns, config.salt.cachedir, log)));
    runtime.onReload(() => () => this.pool.renew());
    this.pool.warmUp();
    this.#startCopying();
  }

  async saveLoad(jid: string, load: Buffer, minions: string[]): Promise<void> {
    const done = new AbortController();
    const copied = this.#copy({ name: "save_job", caller: "jobs", load, fields: { jid, minions } }, JOB_ATTEMPTS);
    await Promise.race([copied, delay(JOB_WAIT_MS, undefined, { signal: done.signal })]);
    done.abort();
  }

  saveReturn(sender: string, load: Buffer): void {
    if (!this.#copiesReturns) return;
    if (this.#returns.add(sender, load)) this.#startCopying();
    else this.#returns.noteLoss("full", { sender });
  }

  async #stop(): Promise<void> {
    await this.#changed.until(() => !this.#copying, FLUSH_WAIT_MS);
    this.#isStopping = true;
    await this.#changed.until(() => !this.#copying, FLUSH_WAIT_MS);
    await this.pool.stop();
    await this.#copying;
  }

  #startCopying(): void {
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
    this.#changed.notify();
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
