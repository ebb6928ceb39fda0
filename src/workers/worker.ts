import { type Launch, Message, PythonProcess } from "./python-process.js";

const WATCH_INTERVAL_MS = 1000;

type FailureReason = "error" | "timeout" | "crashed" | "memory" | "queue-full" | "cannot-start" | "stopping";

/** Why a call has no answer. The message holds nothing from the site's data, so a minion may see it. */
export class WorkerError extends Error {
  override readonly name = "WorkerError";
  /** No worker saw the call, so it is safe to repeat. */
  isUnsent = false;

  constructor(
    readonly reason: FailureReason,
    message: string,
  ) {
    super(message);
  }
}

export type EndReason = "idle" | "reloaded" | "hung" | "memory" | "crashed" | "cannot-start" | "stopping";

interface Running {
  readonly caller: string;
  readonly name: string;
  readonly startedAt: number;
  readonly limitSeconds: number;
  readonly settle: (outcome: Buffer | WorkerError) => void;
}

/** One Python process that takes one call at a time, and is ended if it hangs or grows. */
export class Worker {
  readonly ended: Promise<{ reason: EndReason; how: string }>;
  /** Of the config that it was started with. */
  readonly revision: number | undefined;
  readonly #process: PythonProcess;
  readonly #maxMemoryMib: number;
  #running: Running | undefined;
  #source = "";
  #calls = 0;
  /** When it last sent a message or was given a call. */
  #heardAt = performance.now();
  #endReason: EndReason | undefined;

  constructor(launch: Launch, onFree: () => void) {
    this.revision = launch.config.revision?.();
    this.#maxMemoryMib = launch.config.brine.workers.max_memory_mib;
    this.#process = new PythonProcess(launch, { role: "worker" }, (kind, body) => {
      this.#heardAt = performance.now();
      if (kind === Message.progress) {
        this.#source = body.toString();
        return;
      }
      if (kind !== Message.ready) {
        const isAnswer = kind === Message.answer;
        this.#finish(isAnswer ? body : new WorkerError("error", `Salt raised ${body}; see the master log`));
        if (this.#process.residentMib() > this.#maxMemoryMib) this.end("memory");
      }
      onFree();
    });
    const watch = setInterval(() => this.#watch(), WATCH_INTERVAL_MS).unref();
    this.ended = this.#process.ended.then((how) => {
      clearInterval(watch);
      this.#finish(new WorkerError("crashed", `the Salt worker ${how}${this.sourceSuffix}`));
      return { reason: this.#endReason ?? (this.#process.isReady ? "crashed" : "cannot-start"), how };
    });
  }

  get state(): "starting" | "idle" | "busy" | "ending" {
    if (!this.#process.isAlive) return "ending";
    if (!this.#process.isReady) return "starting";
    return this.#running ? "busy" : "idle";
  }

  get call(): Running | undefined {
    return this.#running;
  }

  /** How long it has been starting, idle, or on one step of a call. */
  get silentSeconds(): number {
    return (performance.now() - this.#heardAt) / 1000;
  }

  /** The end of a sentence that names the pillar source being read, if there is one. */
  get sourceSuffix(): string {
    return this.#source && ` while reading ${this.#source}`;
  }

  run(request: Buffer, call: Omit<Running, "startedAt">): void {
    this.#running = { ...call, startedAt: performance.now() };
    this.#calls += 1;
    this.#heardAt = performance.now();
    this.#process.send(request);
  }

  end(reason: EndReason, failure?: WorkerError): void {
    this.#endReason ??= reason;
    this.#process.kill();
    if (failure) this.#finish(failure);
  }

  status() {
    const running = this.#running;
    return {
      pid: this.#process.pid,
      state: this.state,
      calls: this.#calls,
      memory_mib: this.#process.residentMib(),
      ...(running && {
        call: running.name,
        caller: running.caller,
        source: this.#source || undefined,
        seconds: Math.round((performance.now() - running.startedAt) / 1000),
      }),
    };
  }

  #finish(outcome: Buffer | WorkerError): void {
    const running = this.#running;
    this.#running = undefined;
    this.#source = "";
    running?.settle(outcome);
  }

  #watch(): void {
    const running = this.#running;
    if (!running) return;
    if (performance.now() - running.startedAt > running.limitSeconds * 1000) {
      this.end("hung", new WorkerError("timeout", `no answer within ${running.limitSeconds} s${this.sourceSuffix}`));
    } else if (this.#process.residentMib() > 2 * this.#maxMemoryMib) {
      // Between the limit and this, a worker may finish its call first.
      const message = `the Salt worker grew past twice brine.workers.max_memory_mib${this.sourceSuffix}`;
      this.end("memory", new WorkerError("memory", message));
    }
  }
}
