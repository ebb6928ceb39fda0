import { Worker } from "node:worker_threads";
import { type Failure, toError } from "../files/disk/failures.js";
import type { Facts, RootHistory } from "../files/disk/history.js";
import { type PillarSettings, type SentSettings, settingsToSend } from "./settings.js";
import type { PillarOutcome, PillarRequest } from "./types.js";

export interface ThreadData {
  settings: SentSettings;
  cachedir: string;
}

export interface ThreadRequest {
  request: PillarRequest;
  facts: Facts;
}

export type ThreadReply = PillarOutcome | { kind: "failed"; failure: Failure };

/** The thread holds parsed files, which are worth keeping through a run of requests but not for ever. */
const IDLE_MS = 5 * 60_000;
/** Enough to keep the thread busy while the main thread is, and few enough that replies do not pile up. */
const MAX_IN_FLIGHT = 16;

interface Options {
  pillar: PillarSettings;
  cachedir: string;
  history: RootHistory;
  limits: { timeout_seconds: number; queue: number };
}

interface Job {
  request: PillarRequest;
  deadline: number;
  /** A minion has one job in each round, so its many requests wait behind each other. */
  round: number;
  settle(reply: ThreadReply): void;
}

/** Compiles large pillars away from the main thread, one after another. Started on first need. */
export class PillarThread {
  #worker: Worker | undefined;
  /** By round, then oldest first. The worker has been sent the first `sent` of them. */
  readonly #jobs: Job[] = [];
  #sent = 0;
  readonly #nextRounds = new Map<string, number>();
  #timer: NodeJS.Timeout | undefined;
  readonly #options: Options;

  constructor(options: Options) {
    this.#options = options;
  }

  /** Rejects as `PillarCompiler.compile` throws. */
  async compile(request: PillarRequest): Promise<PillarOutcome> {
    const { timeout_seconds, queue } = this.#options.limits;
    if (this.#jobs.length >= queue) {
      return { kind: "refused", reason: `${queue} large pillars are already waiting (brine.pillar.queue)` };
    }
    const reply = await new Promise<ThreadReply>((settle) => {
      if (this.#jobs.length === 0) this.#nextRounds.clear();
      const round = Math.max(this.#jobs[this.#sent - 1]?.round ?? 0, this.#nextRounds.get(request.id) ?? 0);
      this.#nextRounds.set(request.id, round + 1);
      const place = this.#jobs.findLastIndex((job) => job.round <= round) + 1;
      this.#jobs.splice(place, 0, { request, settle, round, deadline: performance.now() + timeout_seconds * 1000 });
      this.#advance();
    });
    if (reply.kind === "failed") throw toError(reply.failure);
    return reply;
  }

  stop(): void {
    for (const job of this.#jobs.splice(0)) job.settle({ kind: "refused", reason: "the master is stopping" });
    this.#endWorker();
  }

  #advance(): void {
    for (const { request } of this.#jobs.slice(this.#sent, MAX_IN_FLIGHT)) {
      this.#worker ??= this.#startWorker();
      // A view would take the whole of its buffer along.
      const override = request.override && new Uint8Array(request.override);
      const copy = { ...request, grains: new Uint8Array(request.grains), override };
      this.#worker.postMessage({ request: copy, facts: this.#options.history.facts } satisfies ThreadRequest);
      this.#sent++;
    }
    clearTimeout(this.#timer);
    const [first] = this.#jobs;
    const late = `its YAML was not compiled within ${this.#options.limits.timeout_seconds} s (brine.pillar.timeout_seconds)`;
    this.#timer = first
      ? setTimeout(() => this.#abandon(late), first.deadline - performance.now())
      : setTimeout(() => this.#endWorker(), IDLE_MS).unref();
  }

  #startWorker(): Worker {
    const workerData: ThreadData = { settings: settingsToSend(this.#options.pillar), cachedir: this.#options.cachedir };
    const worker = new Worker(new URL("./thread-main.js", import.meta.url), { workerData });
    worker.on("message", (outcome: ThreadReply) => {
      if (worker !== this.#worker) return;
      this.#sent--;
      this.#jobs.shift()?.settle(outcome);
      this.#advance();
    });
    worker.on("error", (error) => {
      if (worker === this.#worker) this.#abandon(`the pillar thread failed: ${error.message}`);
    });
    worker.unref();
    return worker;
  }

  /** Fails the running job and any that are overdue. A new thread takes the rest. */
  #abandon(reason: string): void {
    this.#endWorker();
    const now = performance.now();
    for (const [place, job] of this.#jobs.splice(0).entries()) {
      if (place === 0 || job.deadline <= now) job.settle({ kind: "refused", reason });
      else this.#jobs.push(job);
    }
    this.#advance();
  }

  #endWorker(): void {
    clearTimeout(this.#timer);
    void this.#worker?.terminate();
    this.#worker = undefined;
    this.#sent = 0;
  }
}
