import type { ChildProcess } from "node:child_process";
import { fileURLToPath } from "node:url";
import { type Failure, toError } from "../files/disk/failures.js";
import type { Facts, RootFact, RootHistory } from "../files/disk/history.js";
import type { Allowed } from "../files/disk/root-disk.js";
import { spawnChild } from "../os/child-process.js";
import type { SentSettings } from "../pillar/settings.js";
import type { RootJob, RootSettings } from "./jobs.js";

const PROGRAM = fileURLToPath(new URL("./reader-main.js", import.meta.url));
const START_MS = 30_000;
const IDLE_MS = 60_000;
/** Minions give up after 60 s. */
const ANSWER_SECONDS = 50;
const MAX_SENT = 64;
const MAX_WAITING = 10_000;
/** Some calls outlast SIGKILL. Once this many killed processes linger, the last one is left to wait for the mount. */
const MAX_LINGERING = 3;

/** The reader gave no answer. The message completes "the mount ...". */
export class ReaderError extends Error {}

export interface ReaderSetup {
  settings: Omit<RootSettings, "pillar"> & { pillar: SentSettings };
  allowed: Allowed;
}

/** What a reader is sent after its setup. `facts` comes along if the history has changed. */
export interface ToReader {
  id: number;
  job: RootJob;
  facts: Facts | undefined;
}

/** Any message, also an empty one, shows that the reader is not stuck. */
export interface FromReader {
  fact?: RootFact;
  id?: number;
  result?: unknown;
  failure?: Failure;
}

interface ReaderOptions {
  setup: ReaderSetup;
  history: RootHistory;
  silenceSeconds: number;
  /** False where silence may also mean long work, which would only be silent again. */
  retries: boolean;
}

interface Pending {
  job: RootJob;
  resolve(result: unknown): void;
  reject(error: Error): void;
}

/**
 * A process that reads on the master's behalf. It is no thread, since one that is stuck in the kernel keeps its process
 * from exiting. Once it has been silent too long, jobs fail at once, until the jobs that it was stuck on get through.
 */
export class Reader {
  readonly #options: ReaderOptions;
  readonly #waiting = new Set<Pending>();
  readonly #sent = new Map<number, Pending>();
  #child: ChildProcess | undefined;
  #isStarting = false;
  #factsSent = -1;
  #lastId = 0;
  #lingering = 0;
  #stall: ReaderError | undefined;
  #timer: NodeJS.Timeout | undefined;

  constructor(options: ReaderOptions) {
    this.#options = options;
  }

  /** `limitSeconds` includes the time in the queue. */
  run(job: RootJob, limitSeconds = ANSWER_SECONDS): Promise<unknown> {
    if (this.#stall) return Promise.reject(this.#stall);
    if (this.#waiting.size >= MAX_WAITING) return Promise.reject(new ReaderError("is too slow for the requests"));
    let deadline: NodeJS.Timeout;
    return new Promise((resolve, reject) => {
      const pending = { job, resolve, reject };
      deadline = setTimeout(() => {
        this.#waiting.delete(pending);
        reject(new ReaderError(`could not be read within ${limitSeconds} s`));
      }, limitSeconds * 1000);
      this.#waiting.add(pending);
      const wasIdle = this.#sent.size === 0;
      this.#sendMore();
      if (wasIdle) this.#restartTimer();
    }).finally(() => clearTimeout(deadline));
  }

  /** For a reader whose settings are out of date: it ends once no caller can still be waiting for it. */
  retire(): void {
    const stop = () => this.stop("is now read by another process");
    if (this.#sent.size === 0 || this.#stall) stop();
    else setTimeout(stop, ANSWER_SECONDS * 1000).unref();
  }

  /** Does not wait for the process, which may be unable to end. */
  stop(why = "is no longer read, as the master is stopping"): void {
    this.#failAll(new ReaderError(why));
    this.#sent.clear();
    this.#stall = undefined;
    this.#kill();
  }

  #sendMore(): void {
    for (const pending of this.#waiting) {
      if (this.#sent.size >= MAX_SENT) return;
      this.#waiting.delete(pending);
      this.#sent.set(++this.#lastId, pending);
      this.#send(this.#lastId, pending.job);
    }
  }

  #send(id: number, job: RootJob): void {
    const { facts, version } = this.#options.history;
    this.#child ??= this.#start();
    this.#child.send?.({ id, job, facts: version === this.#factsSent ? undefined : facts } satisfies ToReader);
    this.#factsSent = version;
  }

  #start(): ChildProcess {
    // With none of our pipes, so that nobody who reads them waits for a process that lingers.
    const child = spawnChild(process.execPath, [PROGRAM], {
      cwd: "/",
      stdio: ["ignore", "ignore", "ignore", "ipc"],
      serialization: "advanced",
    });
    this.#isStarting = true;
    this.#factsSent = -1;
    child.on("message", (message: FromReader) => child === this.#child && this.#receive(message));
    child.on("error", (error) => child === this.#child && this.stop(`has no reader process (${error.message})`));
    child.on(
      "exit",
      (code, signal) => child === this.#child && this.stop(`lost its reader process (${signal ?? code})`),
    );
    child.unref();
    child.channel?.unref();
    // `send` is missing if the process could not be made, and then an error follows.
    child.send?.(this.#options.setup);
    return child;
  }

  #receive({ fact, id = 0, result, failure }: FromReader): void {
    this.#isStarting = false;
    if (fact) this.#options.history.learn(...fact);
    const pending = this.#sent.get(id);
    this.#sent.delete(id);
    if (failure) pending?.reject(toError(failure));
    else pending?.resolve(result);
    if (this.#sent.size === 0) this.#stall = undefined;
    this.#sendMore();
    this.#restartTimer();
  }

  #restartTimer(): void {
    clearTimeout(this.#timer);
    const isIdle = this.#sent.size === 0;
    const busyMs = this.#options.silenceSeconds * 1000 + (this.#isStarting ? START_MS : 0);
    // If the master itself was held up, a message may be waiting, and must be read first.
    const expire = () => this.#timer === timer && (this.#sent.size === 0 ? this.#kill() : this.#onStall());
    const timer: NodeJS.Timeout = setTimeout(() => setImmediate(expire), isIdle ? IDLE_MS : busyMs).unref();
    this.#timer = timer;
  }

  #onStall(): void {
    const { silenceSeconds, retries } = this.#options;
    this.#stall = new ReaderError(`has not answered for ${silenceSeconds} s`);
    this.#failAll(this.#stall);
    if (this.#lingering >= MAX_LINGERING) {
      this.#restartTimer();
    } else if (retries) {
      // A call may have been lost for good, while the mount answers new ones.
      this.#kill();
      for (const [id, { job }] of this.#sent) this.#send(id, job);
      this.#restartTimer();
    } else this.stop();
  }

  #failAll(error: ReaderError): void {
    for (const pending of [...this.#sent.values(), ...this.#waiting]) pending.reject(error);
    this.#waiting.clear();
  }

  #kill(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const child = this.#child;
    this.#child = undefined;
    if (!child?.kill("SIGKILL")) return;
    this.#lingering++;
    child.once("exit", () => this.#lingering--);
  }
}
