import type { ChildProcess } from "node:child_process";
import { EventEmitter } from "node:events";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import type { Config } from "../../config/config.js";
import { spawnChild } from "../../os/child-process.js";
import { Condition } from "../../util/condition.js";
import { hostAndPort } from "../../util/hosts.js";
import { heartbeatTimeoutMs } from "../zmtp.js";
import { CLOSE_LINGER_MS, type DaemonCommand, type DaemonMessage, type DaemonOptions } from "./daemon-protocol.js";

const PROGRAM = fileURLToPath(new URL("./publish-daemon.js", import.meta.url));
/** A small heap and few threads. The binding warns each time that `noDrop` is switched. */
const NODE_FLAGS = ["--expose-gc", "--no-warnings", "--max-semi-space-size=1", "--v8-pool-size=1"];
const KEPT_STDERR_LENGTH = 2000;
/** Only a process stuck inside the kernel outlives SIGKILL for this long. */
const KILL_DEADLINE_MS = 5000;

function daemonOptions(config: Config, forLargeFleet: boolean): DaemonOptions {
  const { salt } = config;
  return {
    endpoint: `tcp://${hostAndPort(salt.interface, salt.publish_port)}`,
    socket: {
      ipv6: salt.ipv6 === true,
      backlog: salt.zmq_backlog,
      sendHighWaterMark: salt.pub_hwm,
      heartbeatInterval: Math.max(0, salt.zmq_heartbeat_ivl),
      // For each answer libzmq searches the timers of all connections: a third of a core with 10,000 idle minions.
      heartbeatTimeout: forLargeFleet ? 0 : heartbeatTimeoutMs(config),
      // libzmq sends no heartbeat to a peer whose buffers are full, so the kernel has to give up on that one.
      tcpMaxRetransmitTimeout: heartbeatTimeoutMs(config),
      tcpKeepalive: salt.tcp_keepalive ? 1 : 0,
      tcpKeepaliveIdle: salt.tcp_keepalive_idle || -1,
      tcpKeepaliveCount: salt.tcp_keepalive_cnt || -1,
      tcpKeepaliveInterval: salt.tcp_keepalive_intvl || -1,
    },
  };
}

/** The master's handle on one run of the publish daemon. */
export class DaemonProcess extends EventEmitter<{ report: [DaemonMessage]; ended: [how: string] }> {
  readonly #child: ChildProcess;
  readonly #ended = new AbortController();
  readonly #waitForEnd = new Condition(this.#ended.signal);
  #stderr = "";
  #lastHanded = 0;
  #lastTaken = 0;
  #outputEnded = false;

  constructor(config: Config, { forLargeFleet }: { forLargeFleet: boolean }) {
    super();
    const options = JSON.stringify(daemonOptions(config, forLargeFleet));
    this.#child = spawnChild(process.execPath, [...NODE_FLAGS, PROGRAM, options], {
      cwd: "/",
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

  /** Gives the parcel's number. */
  hand(messages: Buffer[][]): number {
    this.#send({ type: "publish", parcel: ++this.#lastHanded, messages });
    return this.#lastHanded;
  }

  /** The daemon announces a parcel before it touches it, so a dead one never sent a parcel that it did not announce. */
  neverTook(parcel: number): boolean {
    return this.#outputEnded && parcel > this.#lastTaken;
  }

  async kill(): Promise<void> {
    this.#child.kill("SIGKILL");
    await this.#waitForEnd.pause(KILL_DEADLINE_MS);
  }

  /** Lets subscribers take what is still queued for them, briefly. */
  async close(): Promise<void> {
    this.#send({ type: "close" });
    await this.#waitForEnd.pause(CLOSE_LINGER_MS);
    await this.kill();
  }

  #send(command: DaemonCommand): void {
    // A write fails only when the daemon is gone, which the "ended" event reports.
    if (this.#child.connected) this.#child.send(command, () => {});
  }

  #readLine(line: string): void {
    // NODE_OPTIONS can make Node itself, or an agent that it loads, print here.
    if (!line.startsWith('{"type":"')) return;
    const report: DaemonMessage = JSON.parse(line);
    if (report.type === "taking") this.#lastTaken = report.parcel;
    this.emit("report", report);
  }
}
