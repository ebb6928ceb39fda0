import type { ChildProcess } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import type { Config } from "../config/config.js";
import type { Logger } from "../observability/log.js";
import { spawnChild } from "../os/child-process.js";
import { errorMessage, unlessMissing } from "../util/errors.js";
import { pack } from "../wire/codec.js";
import type { SaltInstall } from "./find-salt.js";
import type { GitFetches } from "./git-fetches.js";
import { PYTHON_PROGRAM } from "./program.js";
import type { ReactorErrors } from "./reactor-errors.js";

/** A message is its length in four bytes, one of these, and a body. The other end is python/brine_salt/channel.py. */
export const Message = { request: 0, ready: 1, answer: 2, failure: 3, progress: 4, service: 5 } as const;
const HEADER_BYTES = 5;

const START_TIMEOUT_MS = 60_000;
const STDERR_CLOSE_TIMEOUT_MS = 250;
const MAX_STDERR_CHARACTERS = 4000;
/** A process that waits on a hung mount can outlast SIGKILL. It runs no more of its code, so it is left behind. */
const KILL_TIMEOUT_MS = 2000;
const PYTHON_WARNING = 30;
const PYTHON_ERROR = 40;

export interface Launch {
  readonly config: Config;
  readonly salt: SaltInstall;
  readonly log: Logger;
  readonly runners?: { note(report: RunnerReport): void };
  readonly gitFetches?: Pick<GitFetches, "note">;
  readonly reactorErrors?: Pick<ReactorErrors, "noteLogged">;
}

/** A runner or wheel function, as python/brine_salt/tracking.py reports it. */
export interface Runner {
  jid: string;
  fun: string;
  user: string;
  /** `client`, `minion`, `reactor`, `schedule` or an engine. */
  source: string;
  /** The id under which Salt stores its result, and the start of its events' tags. */
  id: string;
  tag: string;
  pid: number;
  /** Its process group if it has one of its own, or else 0. */
  group: number;
}

/** Without `runner`, it has ended. */
export interface RunnerReport {
  key: string;
  runner?: Runner;
  /** Kept apart, since the arguments must not be stored. */
  audit?: { caller: string; target: string | null; targetType: string; arguments: string };
}

type Role =
  | { role: "worker" }
  | { role: "services"; services: readonly string[]; generation: number; replaced?: readonly string[] };

/** One run of the Python program, with everything that it forks. */
export class PythonProcess {
  /** Says how the process ended. */
  readonly ended: Promise<string>;
  readonly #child: ChildProcess;
  readonly #channel: Socket | undefined;
  readonly #log: Logger;
  readonly #launch: Launch;
  readonly #abandon = new AbortController();
  #isAlive = true;
  #isReady = false;

  constructor(launch: Launch, role: Role, onMessage: (kind: number, body: Buffer) => void) {
    const { salt, log } = launch;
    this.#launch = launch;
    this.#child = spawnChild(salt.python, [PYTHON_PROGRAM, role.role], {
      cwd: "/",
      // Python ends when stdin closes. Runners print their results, secrets included, to stdout.
      stdio: ["pipe", "ignore", "pipe", "pipe", "pipe"],
    });
    this.#log = log.child({ python: this.#child.pid });
    // Out of descriptors, a child has no streams and only reports an error.
    const [, , stderr, channel, records] = (this.#child.stdio ?? []) as (Socket | undefined)[];
    for (const stream of [this.#child.stdin, stderr, channel]) stream?.on("error", () => this.kill());
    this.#channel = channel;

    const tooSlow = setTimeout(() => {
      this.#log.error(`Salt's Python did not start within ${START_TIMEOUT_MS / 1000} s`);
      this.kill();
    }, START_TIMEOUT_MS);
    const onData = messageReader((kind, body) => {
      if (kind === Message.ready) {
        clearTimeout(tooSlow);
        this.#isReady = true;
      }
      onMessage(kind, body);
    });
    channel?.on("data", onData);
    stderr?.setEncoding("utf8").on("data", (text: string) => {
      this.#log.warn({ output: text.trimEnd().slice(-MAX_STDERR_CHARACTERS) }, "Salt's Python wrote to stderr");
    });
    // A background runner keeps this socket, and may outlive the worker that started it.
    if (records) this.#relay(records.unref());

    this.sendSetup(role);
    this.ended = this.#end(stderr).finally(() => clearTimeout(tooSlow));
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  get isAlive(): boolean {
    return this.#isAlive;
  }

  /** Whether it got as far as loading Salt and the config. */
  get isReady(): boolean {
    return this.#isReady;
  }

  /** Gives it the config that is in force. It never reads the files. */
  sendSetup(role: Role): void {
    const { config, log } = this.#launch;
    const logLevel = log.isLevelEnabled("info") ? "info" : "warning";
    this.send(pack({ ...role, config: config.raw, config_file: config.file, log_level: logLevel }, "bus"));
  }

  send(body: Buffer): void {
    const header = Buffer.alloc(HEADER_BYTES);
    header.writeUInt32BE(body.length);
    header[4] = Message.request;
    this.#channel?.write(Buffer.concat([header, body]));
  }

  /** 0 where the system does not tell. */
  residentMib(): number {
    const status = unlessMissing(() => readFileSync(`/proc/${this.pid}/status`, "latin1"));
    return Math.round(Number(/^VmRSS:\s*(\d+)/m.exec(status ?? "")?.[1] ?? 0) / 1024);
  }

  /** Asks it to end, and kills it if it has not within the time. */
  async stop(timeoutMs: number): Promise<void> {
    this.#child.kill("SIGTERM");
    const overdue = setTimeout(() => this.kill(), timeoutMs);
    await this.ended;
    clearTimeout(overdue);
  }

  kill(): void {
    if (!this.#isAlive) return;
    this.#isAlive = false;
    setTimeout(() => this.#abandon.abort(), KILL_TIMEOUT_MS).unref();
    try {
      if (this.pid !== undefined) process.kill(-this.pid, "SIGKILL");
    } catch {
      // The whole group has ended already.
    }
  }

  async #end(stderr: Socket | undefined): Promise<string> {
    const abandoned = this.#abandon.signal;
    const how = await once(this.#child, "exit", { signal: abandoned }).then(
      ([status, signal]) => (signal ? `was ended by ${signal}` : `ended with status ${status}`),
      (error) =>
        abandoned.aborted ? "was killed while stuck in the kernel" : `could not be started: ${errorMessage(error)}`,
    );
    this.kill();
    if (stderr && !stderr.closed) {
      await once(stderr, "close", { signal: AbortSignal.timeout(STDERR_CLOSE_TIMEOUT_MS) }).catch(() =>
        stderr.destroy(),
      );
    }
    this.#channel?.destroy();
    return how;
  }

  #relay(records: Socket): void {
    const lines = createInterface({ input: records });
    lines.on("error", (error) => this.#log.debug({ error: errorMessage(error) }, "lost the log of Salt's Python"));
    lines.on("line", (line) => {
      try {
        const { level, logger, minion, message, report, fetch } = JSON.parse(line);
        if (report) return this.#launch.runners?.note(report);
        if (fetch) return this.#launch.gitFetches?.note(fetch);
        if (level >= PYTHON_ERROR) this.#launch.reactorErrors?.noteLogged(logger, message);
        const name = level >= PYTHON_ERROR ? "error" : level >= PYTHON_WARNING ? "warn" : "info";
        this.#log[name]({ logger, id: minion ?? undefined }, "%s", message);
      } catch {
        this.#log.warn("a log record from Salt's Python was cut short");
      }
    });
  }
}

function messageReader(onMessage: (kind: number, body: Buffer) => void): (chunk: Buffer) => void {
  let chunks: Buffer[] = [];
  let heldBytes = 0;
  let neededBytes = HEADER_BYTES;
  return (chunk) => {
    chunks.push(chunk);
    heldBytes += chunk.length;
    if (heldBytes < neededBytes) return;
    let rest = chunks.length === 1 ? chunk : Buffer.concat(chunks);
    for (;;) {
      neededBytes = HEADER_BYTES + (rest.length < HEADER_BYTES ? 0 : rest.readUInt32BE(0));
      if (rest.length < neededBytes) break;
      onMessage(rest.readUInt8(4), rest.subarray(HEADER_BYTES, neededBytes));
      rest = rest.subarray(neededBytes);
    }
    chunks = rest.length > 0 ? [rest] : [];
    heldBytes = rest.length;
  };
}
