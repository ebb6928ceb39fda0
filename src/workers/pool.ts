import type { CheckResult } from "../observability/checks.js";
import { type ThrottledLog, throttled } from "../observability/log.js";
import type { Metrics } from "../observability/metrics.js";
import { type Packable, pack, Raw } from "../wire/codec.js";
import { FairQueue, type Queued } from "./fair-queue.js";
import type { Launch } from "./python-process.js";
import { type EndReason, Worker, WorkerError } from "./worker.js";

const MAX_QUEUED_BYTES = 256 * 1024 * 1024;
const PAUSE_AFTER_FAILED_START_MS = 5000;
const FAILURE_SHOWN_MS = 60_000;
/** Under load some worker always answers, or moves on to its next source. */
const HUNG_AFTER_SECONDS = 10;
const SLOW_START_SECONDS = 25;
const MAY_TAKE_LONG = new Set(["wheel", "minion_runner"]);
const MAX_IDLE_SWEEP_INTERVAL_SECONDS = 30;

export interface Call {
  /** A key of `_CALLS` in python/brine_salt/worker.py. */
  readonly name: string;
  /** Who asks: a minion, or else a kind of caller. They are served round-robin, and none gets every worker. */
  readonly minion?: string | undefined;
  readonly caller?: string;
  /** The request, as msgpack. */
  readonly load: Buffer;
  readonly fields?: Record<string, Packable>;
  /** How long it may run, if not `timeout_seconds`. */
  readonly limitSeconds?: number;
}

interface PoolOptions {
  readonly name: string;
  readonly size: number;
  readonly queued: number;
  readonly queuedPerCaller: number;
  /** How long a caller waits for an answer, the queue included. */
  readonly waitSeconds: number;
}

interface Pending extends Queued {
  readonly call: Call;
  worker?: Worker;
  settle(outcome: Buffer | WorkerError): void;
}

/** Salt workers, started as they are needed and replaced when they fail. */
export class WorkerPool {
  readonly #workers = new Set<Worker>();
  readonly #queue: FairQueue<Pending>;
  readonly #settings;
  readonly #metrics;
  readonly #logFailure: ThrottledLog;
  readonly #idleSweep: NodeJS.Timeout;
  #pause: NodeJS.Timeout | undefined;
  #lastFailure: { at: number; what: string } | undefined;
  #answeredAt = Number.NEGATIVE_INFINITY;
  #isStopping = false;
  readonly #launch: Launch;
  readonly #options: PoolOptions;

  constructor(launch: Launch, options: PoolOptions, metrics: Metrics) {
    this.#launch = launch;
    this.#options = options;
    this.#settings = launch.config.brine.workers;
    const limits = { items: options.queued, itemsPerCaller: options.queuedPerCaller, bytes: MAX_QUEUED_BYTES };
    this.#logFailure = throttled(launch.log, "error");
    this.#queue = new FairQueue(limits);
    this.#metrics = {
      calls: metrics.counter("brine_worker_calls_total", "Calls handed to Salt.", ["call", "outcome"]),
      seconds: metrics.histogram("brine_worker_call_seconds", "Time of a call to Salt, waiting included.", ["call"]),
      ends: metrics.counter("brine_worker_ends_total", "Salt workers that ended.", ["reason"]),
    };
    const gauge = (name: string, help: string, read: () => number) =>
      metrics.sampleGauge(name, help, read, { pool: options.name });
    gauge("brine_workers", "Salt workers that are running.", () => this.#workers.size);
    gauge("brine_workers_busy", "Salt workers in the middle of a call.", () => this.#inState("busy").length);
    gauge("brine_worker_queue", "Calls waiting for a Salt worker.", () => this.#queue.size);
    const sweepSeconds = Math.min(this.#settings.idle_seconds, MAX_IDLE_SWEEP_INTERVAL_SECONDS);
    this.#idleSweep = setInterval(() => this.#retireIdle(), sweepSeconds * 1000).unref();
  }

  /** Gives the answer as msgpack, or logs and rejects with a `WorkerError`. A call is never run twice. */
  call(call: Call): Promise<Buffer> {
    return new Promise((resolve, reject) => {
      const askedAt = performance.now();
      let isSettled = false;
      const pending: Pending = {
        call,
        caller: call.minion ? `minion ${call.minion}` : (call.caller ?? call.name),
        request: pack({ ...call.fields, name: call.name, minion: call.minion, load: new Raw(call.load) }),
        settle: (outcome) => {
          if (isSettled) return;
          isSettled = true;
          clearTimeout(deadline);
          this.#queue.remove(pending);
          this.#record(call, askedAt, outcome instanceof WorkerError ? outcome : undefined);
          if (outcome instanceof WorkerError) reject(Object.assign(outcome, { isUnsent: !pending.worker }));
          else resolve(outcome);
        },
      };
      // A call that spent its time waiting is no reason to end a sound worker, which has its own limit.
      const deadline = setTimeout(() => pending.settle(this.#timeoutError(pending)), this.#options.waitSeconds * 1000);
      if (this.#isStopping) pending.settle(stopping());
      else if (this.#queue.add(pending)) this.#dispatch();
      else pending.settle(new WorkerError("queue-full", "too many calls are waiting for a Salt worker"));
    });
  }

  /** For a pool whose first call cannot wait for Python to start. */
  warmUp(): void {
    if (this.#workers.size === 0) this.#startWorker();
  }

  /** After a reload: replaces the workers now, which the next call would otherwise wait for. */
  renew(): void {
    const wasInUse = this.#workers.size > 0;
    this.#dispatch();
    if (wasInUse && this.#current().length === 0) this.#grow();
  }

  async stop(): Promise<void> {
    this.#isStopping = true;
    clearInterval(this.#idleSweep);
    clearTimeout(this.#pause);
    this.#failWaiting(stopping());
    for (const worker of this.#workers) worker.end("stopping", stopping());
    await Promise.all([...this.#workers].map((worker) => worker.ended));
  }

  check(): CheckResult {
    const busy = this.#inState("busy").length;
    const load = `${this.#workers.size} of ${this.#options.size} started, ${busy} busy, ${this.#queue.size} waiting`;
    const silentSeconds = this.#hungSeconds();
    if (silentSeconds > 0) return { ok: false, detail: `no worker has made progress for ${silentSeconds} s; ${load}` };
    const agoMs = this.#lastFailure ? performance.now() - this.#lastFailure.at : Number.POSITIVE_INFINITY;
    if (agoMs > FAILURE_SHOWN_MS) return { ok: true, detail: load };
    return { ok: false, detail: `${this.#lastFailure?.what} ${Math.round(agoMs / 1000)} s ago; ${load}` };
  }

  status() {
    return { waiting: this.#queue.size, workers: [...this.#workers].map((worker) => worker.status()) };
  }

  /** 0 unless every worker that has work is stuck. An idle one proves nothing, since it may be frozen too. */
  #hungSeconds(): number {
    const limit = Math.min(HUNG_AFTER_SECONDS, this.#settings.timeout_seconds / 2);
    const isFull = this.#inState("busy").length >= this.#options.size;
    const busy = this.#inState("busy").filter(({ call }) => isFull || !MAY_TAKE_LONG.has(call?.name ?? ""));
    const working = [...busy, ...this.#inState("starting")];
    const isStuck = (worker: Worker) => worker.silentSeconds > (worker.state === "busy" ? limit : SLOW_START_SECONDS);
    const othersAnswer = !isFull && performance.now() - this.#answeredAt < limit * 1000;
    if (working.length === 0 || othersAnswer || !working.every(isStuck)) return 0;
    return Math.ceil(Math.min(...working.map((worker) => worker.silentSeconds)));
  }

  #dispatch(): void {
    // A worker with an older config finishes its call, and takes no other.
    const current = this.#current();
    for (const worker of this.#workers) if (!current.includes(worker) && !worker.call) worker.end("reloaded");
    const share = Math.ceil(this.#options.size / 2);
    const isUnderShare = (caller: string) => current.filter((its) => its.call?.caller === caller).length < share;
    for (let next = this.#queue.peek(isUnderShare); next; next = this.#queue.peek(isUnderShare)) {
      // Always the oldest, so that the others fall idle and end.
      const [worker] = this.#inState("idle");
      if (!worker) {
        this.#grow();
        return;
      }
      this.#queue.remove(next);
      next.worker = worker;
      const { name, limitSeconds = this.#settings.timeout_seconds } = next.call;
      worker.run(next.request, { name, caller: next.caller, limitSeconds, settle: next.settle });
    }
  }

  /** One at a time: starting Python takes a core, and the backlog may be gone by then. */
  #grow(): void {
    if (this.#pause) {
      if (this.#workers.size === 0) this.#failWaiting(new WorkerError("cannot-start", "Salt's Python does not start"));
    } else if (this.#current().length < this.#options.size && this.#inState("starting").length === 0) {
      this.#startWorker();
    }
  }

  #startWorker(): void {
    const worker = new Worker(this.#launch, () => this.#dispatch());
    this.#workers.add(worker);
    void worker.ended.then(({ reason, how }) => {
      this.#workers.delete(worker);
      this.#noteEnd(reason, how);
      this.#dispatch();
    });
  }

  #noteEnd(reason: EndReason, how: string): void {
    this.#metrics.ends.labels(reason).inc();
    if (reason === "idle" || reason === "reloaded" || reason === "stopping" || this.#isStopping) return;
    this.#lastFailure = { at: performance.now(), what: `a worker ended (${reason})` };
    if (reason !== "cannot-start") {
      this.#launch.log.warn({ reason }, `a Salt worker ${how}, and is replaced at the next need`);
      return;
    }
    this.#launch.log.error({ reason }, `a Salt worker ${how} before it was ready`);
    this.#pause = setTimeout(() => {
      this.#pause = undefined;
      this.#dispatch();
    }, PAUSE_AFTER_FAILED_START_MS);
  }

  #record({ name, minion }: Call, askedAt: number, failure: WorkerError | undefined): void {
    const now = performance.now();
    this.#metrics.calls.labels(name, failure?.reason ?? "ok").inc();
    this.#metrics.seconds.labels(name).observe((now - askedAt) / 1000);
    if (!failure) {
      this.#answeredAt = now;
      return;
    }
    const { reason } = failure;
    this.#lastFailure = { at: now, what: `a ${name} call failed (${reason})` };
    const message = `a ${name} call to Salt failed: ${failure.message}`;
    // A minion's operator looks for its name in the log. Other callers may be unauthenticated, or come by the thousand.
    if (minion) this.#launch.log.error({ id: minion, reason }, "%s", message);
    else this.#logFailure(`${name} ${reason}`, { reason }, message);
  }

  #timeoutError({ worker }: Pending): WorkerError {
    const limit = `within ${this.#options.waitSeconds} s`;
    const message = worker ? `no answer ${limit}${worker.sourceSuffix}` : `no worker was free ${limit}`;
    return new WorkerError("timeout", message);
  }

  #failWaiting(failure: WorkerError): void {
    for (let next = this.#queue.peek(); next; next = this.#queue.peek()) next.settle(failure);
  }

  #retireIdle(): void {
    const [, ...extra] = this.#workers;
    for (const worker of extra)
      if (worker.state === "idle" && worker.silentSeconds >= this.#settings.idle_seconds) worker.end("idle");
  }

  #current(): Worker[] {
    const revision = this.#launch.config.revision?.();
    return [...this.#workers].filter((worker) => worker.revision === revision);
  }

  #inState(state: Worker["state"]): Worker[] {
    return [...this.#workers].filter((worker) => worker.state === state);
  }
}

function stopping(): WorkerError {
  return new WorkerError("stopping", "the master is stopping");
}
