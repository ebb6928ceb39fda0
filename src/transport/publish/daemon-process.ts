import type { ChildProcess } from "node:child_process";
import { randomUUID } from "node:crypto";
import { EventEmitter } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { Config } from "../../config/config.js";
import { spawnChild } from "../../os/child-process.js";
import { Condition } from "../../util/condition.js";
import { unlessThrown } from "../../util/errors.js";
import { bareHost } from "../../util/hosts.js";
import { heartbeatTimeoutMs } from "../zmtp.js";
import {
  CLOSE_LINGER_MS,
  type CloseReason,
  type DaemonMessage,
  type DaemonOptions,
  type Instruction,
  WATCHDOG_NAME_VARIABLE,
} from "./daemon-protocol.js";

const PROGRAM = fileURLToPath(new URL("./publish-daemon.js", import.meta.url));
/** A small heap and few threads. */
const NODE_FLAGS = ["--expose-gc", "--max-semi-space-size=1", "--v8-pool-size=1"];
const KEPT_STDERR_LENGTH = 2000;
/** Only a process stuck inside the kernel outlives SIGKILL for this long. */
const KILL_DEADLINE_MS = 5000;
/** The time in which a closing daemon reports what each subscriber was written. */
const LAST_REPORT_MS = 700;

function daemonOptions(config: Config, firstConnection: number): DaemonOptions {
  const { salt, brine } = config;
  return {
    host: bareHost(salt.interface),
    port: salt.publish_port,
    acceptQueue: salt.zmq_backlog,
    keepAlive: salt.tcp_keepalive,
    keepAliveIdleMs: Math.max(0, salt.tcp_keepalive_idle) * 1000,
    firstConnection,
    handshakeMs: brine.limits.handshake_seconds * 1000,
    timeoutMs: heartbeatTimeoutMs(config),
    highWaterMark: salt.pub_hwm,
    backlogBytes: brine.publish.backlog_bytes,
  };
}

/** The master's handle on one run of the publish daemon. */
export class DaemonProcess extends EventEmitter<{ report: [DaemonMessage]; ended: [how: string] }> {
  readonly watchdogName = randomUUID();
  /** The number of the next command. */
  nextSequence: number;
  readonly #child: ChildProcess;
  readonly #ended = new AbortController();
  readonly #waitForEnd = new Condition(this.#ended.signal);
  #stderr = "";
  #lastTaken = 0;
  #outputEnded = false;

  /** Both numbers go on from where the previous daemon's ended. */
  constructor(config: Config, first: { connection: number; sequence: number }) {
    super();
    this.nextSequence = first.sequence;
    const options = JSON.stringify(daemonOptions(config, first.connection));
    this.#child = spawnChild(process.execPath, [...NODE_FLAGS, PROGRAM, options], {
      cwd: "/",
      env: { ...process.env, [WATCHDOG_NAME_VARIABLE]: this.watchdogName },
      stdio: ["ignore", "pipe", "pipe", "ipc"],
      serialization: "advanced",
    });
    // A spawn that failed for want of descriptors has no pipes.
    if (this.#child.stdout) createInterface(this.#child.stdout).on("line", (line) => this.#readLine(line));
    this.#child.stderr?.on("data", (text) => {
      this.#stderr = (this.#stderr + text).slice(-KEPT_STDERR_LENGTH);
    });
    const end = (how: string): void => {
      if (this.#ended.signal.aborted) return;
      this.#ended.abort();
      this.emit("ended", how);
    };
    this.#child.on("error", (error) => end(`could not be run: ${error.message}`));
    this.#child.on("close", (code, signal) => {
      this.#outputEnded = true;
      end(signal ? `was ended by ${signal}` : `exited with code ${code}`);
    });
  }

  get pid(): number | undefined {
    return this.#child.pid;
  }

  get stderr(): string {
    return this.#stderr.trim();
  }

  /** The sequence of the last publication that it has begun to write. */
  get lastTaken(): number {
    return this.#lastTaken;
  }

  /** The daemon announces a publication before it touches it, so a dead one wrote none that it did not announce. */
  get lastWritable(): number {
    return this.#outputEnded ? this.#lastTaken : this.nextSequence - 1;
  }

  /** Gives the command's sequence. */
  hand(instruction: Instruction): number {
    const sequence = this.nextSequence++;
    // A write fails only when the daemon is gone, which the "ended" event reports.
    if (this.#child.connected) this.#child.send({ ...instruction, sequence }, () => {});
    return sequence;
  }

  async kill(): Promise<void> {
    this.#child.kill("SIGKILL");
    await this.#waitForEnd.pause(KILL_DEADLINE_MS);
  }

  /** Lets subscribers take what is still queued for them, briefly. */
  async close(reason: CloseReason): Promise<void> {
    this.hand({ type: "close", reason });
    await this.#waitForEnd.pause(CLOSE_LINGER_MS + LAST_REPORT_MS);
    await this.kill();
  }

  #readLine(line: string): void {
    // NODE_OPTIONS can make Node itself, or an agent that it loads, print here. A kill can cut the last line short.
    const report = line.startsWith('{"type":"') ? unlessThrown((): DaemonMessage => JSON.parse(line)) : undefined;
    if (!report) return;
    if (report.type === "taking") this.#lastTaken = report.sequence;
    this.emit("report", report);
  }
}
