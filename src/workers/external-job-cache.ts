import { setTimeout as delay } from "node:timers/promises";
import type { Metrics } from "../health/metrics.js";
import { type Call, WorkerPool } from "./pool.js";
import type { Launch } from "./python-process.js";

/** Stock `salt` looks the job up as soon as it has its reply, and asks again if that takes 5 s. */
const JOB_WAIT_MS = 2000;
const FLUSH_WAIT_MS = 3000;
/** No one waits for a return to be copied, so a whole fleet's can queue. */
const BACKLOG = { queued: 101_000, queuedPerCaller: 100_000, waitSeconds: 3600 };

/** Copies jobs and returns to a returner. Its worker is its own, so that no pillar holds up a job. */
export class ExternalJobCache {
  readonly pool: WorkerPool;
  readonly #copiesReturns: boolean;
  #lastReturn: Promise<void> = Promise.resolve();

  constructor(launch: Launch, metrics: Metrics, options: { copiesReturns: boolean }) {
    this.pool = new WorkerPool(launch, { name: "job-cache", size: 1, ...BACKLOG }, metrics);
    this.#copiesReturns = options.copiesReturns;
    this.pool.warmUp();
  }

  saveLoad(jid: string, load: Buffer, minions: string[]): Promise<void> {
    return atMost(JOB_WAIT_MS, this.#copy({ name: "save_job", caller: "jobs", load, fields: { jid, minions } }));
  }

  saveReturn(load: Buffer): Promise<void> {
    if (this.#copiesReturns) this.#lastReturn = this.#copy({ name: "save_return", caller: "returns", load });
    return this.#lastReturn;
  }

  async stop(): Promise<void> {
    await atMost(FLUSH_WAIT_MS, this.#lastReturn);
    await this.pool.stop();
  }

  async #copy(call: Call): Promise<void> {
    await this.pool.call(call).catch(() => {}); // The pool has logged and counted it, and the local cache has the data.
  }
}

async function atMost(timeoutMs: number, work: Promise<void>): Promise<void> {
  const done = new AbortController();
  await Promise.race([work, delay(timeoutMs, undefined, { signal: done.signal })]);
  done.abort();
}
