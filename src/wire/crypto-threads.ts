import { Worker } from "node:worker_threads";
import { unlessThrown } from "../util/errors.js";
import { type Arguments, movable, type Result, runTask, type TaskName, type TaskReply } from "./crypto-tasks.js";

const IDLE_MS = 30_000;
const RETRY_START_MS = 10_000;
const ALLOWANCE_PERIOD_MS = 1000;

interface Options {
  maxThreads: number;
  /** Another thread starts once each has this many tasks. */
  tasksPerThread: number;
  /** While no thread runs, tasks may take this much of each second on the caller's own, so a quiet master starts none. */
  allowanceMs: number;
}

interface Thread {
  readonly worker: Worker;
  /** Resolves with whether it has come up. Until then it is given nothing, since a task's memory would go with it. */
  starting: Promise<boolean> | undefined;
  tasks: number;
  /** Oldest first. */
  readonly waiting: ((reply: TaskReply) => void)[];
  readonly idleTimer: NodeJS.Timeout;
}

/**
 * Threads that start on need and end when idle. They are not Node's own pool, which has four threads on any machine,
 * serves the file reads too, and copies each input on the main thread. Callers bound how many tasks wait.
 */
export class CryptoThreads {
  readonly #threads = new Set<Thread>();
  readonly #options: Options;
  #mayStartAt = 0;
  #period = { endsAt: 0, usedMs: 0 };

  constructor(options: Options) {
    this.#options = options;
  }

  get size(): number {
    return this.#threads.size;
  }

  /** Takes away the memory of each large byte string in `args`: the caller must hold no other view of it. */
  async run<Name extends TaskName>(name: Name, ...args: Arguments<Name>): Promise<Result<Name>> {
    if (this.#threads.size === 0 && this.#hasAllowance()) return this.#runHere(name, args);
    // At a limit on threads or descriptors none can start, and a minion's return must not fail for that.
    const thread = this.#leastBusy();
    if (!thread) return this.#runHere(name, args);
    const { worker, waiting } = thread;
    thread.tasks++;
    try {
      if (thread.starting && !(await thread.starting)) return this.#runHere(name, args);
      worker.postMessage([name, args], movable(args));
      if (waiting.length === 0) worker.ref();
      const [result, failure] = await new Promise<TaskReply>((settle) => waiting.push(settle));
      if (failure !== undefined) throw new Error(`${name} failed on a crypto thread: ${failure}`);
      return result as Result<Name>;
    } finally {
      thread.tasks--;
    }
  }

  #hasAllowance(): boolean {
    const now = performance.now();
    if (now >= this.#period.endsAt) this.#period = { endsAt: now + ALLOWANCE_PERIOD_MS, usedMs: 0 };
    return this.#period.usedMs < this.#options.allowanceMs;
  }

  #runHere<Name extends TaskName>(name: Name, args: Arguments<Name>): Result<Name> {
    const startedAt = performance.now();
    try {
      return runTask(name, args);
    } finally {
      this.#period.usedMs += performance.now() - startedAt;
    }
  }

  #leastBusy(): Thread | undefined {
    const { maxThreads, tasksPerThread } = this.#options;
    let best: Thread | undefined;
    for (const thread of this.#threads) if (!best || thread.tasks < best.tasks) best = thread;
    const isEnough = best && (best.tasks < tasksPerThread || this.#threads.size >= maxThreads);
    if (isEnough || performance.now() < this.#mayStartAt) return best;
    const added = unlessThrown(() => this.#start());
    if (!added) this.#pauseStarts();
    return added ?? best;
  }

  #pauseStarts(): void {
    this.#mayStartAt = performance.now() + RETRY_START_MS;
  }

  #start(): Thread {
    const worker = new Worker(new URL("crypto-thread-main.js", import.meta.url), {
      execArgv: [],
      resourceLimits: { maxYoungGenerationSizeMb: 2 },
    });
    const waiting: Thread["waiting"] = [];
    const end = (reason: string): void => {
      this.#threads.delete(thread);
      clearTimeout(thread.idleTimer);
      for (const settle of waiting.splice(0)) settle([undefined, reason]);
      void worker.terminate();
    };
    const endIfIdle = () => waiting.length === 0 && end("it was idle");
    const starting = new Promise<TaskReply>((settle) => waiting.push(settle)).then(([, failure]) => {
      if (failure === undefined) thread.starting = undefined;
      else this.#pauseStarts();
      return failure === undefined;
    });
    const thread: Thread = { worker, starting, tasks: 0, waiting, idleTimer: setTimeout(endIfIdle, IDLE_MS).unref() };
    worker.on("message", (reply: TaskReply) => {
      waiting.shift()?.(reply);
      if (waiting.length > 0) return;
      worker.unref();
      thread.idleTimer.refresh();
    });
    worker.on("messageerror", (error) => end(error.message));
    worker.on("error", (error) => end(error.message));
    worker.on("exit", () => end("it ended"));
    this.#threads.add(thread);
    return thread;
  }
}
