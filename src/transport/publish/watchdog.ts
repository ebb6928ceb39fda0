import { EventEmitter } from "node:events";
import pLimit from "p-limit";
import type { Config } from "../../config/config.js";
import { connectionLimit, descriptorLimit } from "../../os/descriptors.js";
import { Condition } from "../../util/condition.js";
import { errorCode } from "../../util/errors.js";
import { hostAndPort, localAddressFor, unmapped } from "../../util/hosts.js";
import { frame } from "../zmtp.js";
import type { DaemonProcess } from "./daemon-process.js";
import { type DaemonMessage, type PublishCommand, VITALS_INTERVAL_MS } from "./daemon-protocol.js";
import { Fault } from "./fault.js";
import { beacon, LoopbackSubscriber } from "./loopback-subscriber.js";
import { MemoryCeiling } from "./memory-ceiling.js";
import { Prober } from "./prober.js";
import { type Deadline, StallTimer } from "./stall-timer.js";

const PROBE_INTERVAL_MS = 1000;
const SILENT_AFTER_MS = 1.5 * VITALS_INTERVAL_MS;
/** libzmq shows no progress within a message, so each second's worth of this adds a second to the deadline. */
const SLOWEST_BYTES_PER_SECOND = 8 * 1024 * 1024;

const BINDING: Deadline = { kind: "not-started", failure: "not bound its port", graceMs: 12_000 };
const REPORTING: Deadline = { kind: "frozen", failure: "said nothing", graceMs: VITALS_INTERVAL_MS };
const DELIVERING: Deadline = { kind: "not-delivering", failure: "delivered nothing of what it was given" };

/** Gives a publication to the daemon, and returns its sequence. */
type Hand = (command: PublishCommand) => number;

interface WatchdogEvents {
  proven: [];
  /** Without a fault when the watchdog was told to stop. */
  end: [fault?: Fault];
}

/** Watches one run of the publish daemon, and believes only what its own subscriber receives over TCP. */
export class Watchdog extends EventEmitter<WatchdogEvents> {
  readonly ceiling: MemoryCeiling;
  rssBytes = 0;
  boundAt: number | undefined;
  lastDeliveryAt: number | undefined;
  fault: Fault | undefined;

  readonly #daemon: DaemonProcess;
  readonly #config: Config;
  readonly #stallTimer: StallTimer;
  readonly #beaconIntervalMs: number;
  #loopback: LoopbackSubscriber | undefined;
  #prober: Prober | undefined;
  #lastBeacon: Buffer | undefined;
  readonly #delivering = { ...DELIVERING };
  #lastHanded = 0;
  #lastBroadcastAt = performance.now();
  #full = false;
  #heardAt = 0;
  #connections = 0;
  #sinceProbeMs = 0;
  readonly #exclusive = pLimit(1);
  readonly #changed = new Condition();

  constructor(daemon: DaemonProcess, config: Config) {
    super();
    const { beacon_seconds, backlog_bytes, stall_seconds } = config.brine.publish;
    this.#daemon = daemon;
    this.#config = config;
    this.#beaconIntervalMs = Math.min(beacon_seconds * 1000, config.salt.zmq_heartbeat_ivl || Infinity);
    this.ceiling = new MemoryCeiling(backlog_bytes);
    this.#stallTimer = new StallTimer({
      limitMs: stall_seconds * 1000,
      pid: daemon.pid,
      onGrowth: () => this.#prober?.extendDeadline(),
      onTick: (tickMs) => this.#tick(tickMs),
      onOverdue: (fault) => this.#overdue(fault),
    });
    daemon.on("report", (report) => this.#hear(report));
    daemon.on("ended", (how) => this.#fail(new Fault(this.boundAt ? "exited" : "not-started", how)));
  }

  /** The daemon has delivered a beacon, and has not failed since. */
  get proven(): boolean {
    return this.lastDeliveryAt !== undefined && !this.fault;
  }

  /** Why the port cannot be called working just now, if it cannot. */
  get unreadyReason(): string | undefined {
    if (this.fault) return `the publish daemon ${this.fault.message}`;
    if (this.#full) return `the publish port is full: ${descriptorLimit()} open files is the limit (LimitNOFILE)`;
    const late = this.#stallTimer.late;
    if (late) return `the publish daemon has ${late.failure} for too long`;
    if (this.proven) return undefined;
    const localError = this.#prober?.localError;
    return localError ? `the watchdog cannot connect (${localError})` : "the publish daemon is starting";
  }

  /** Like every other wait in this class, it rejects with the fault if the daemon fails. */
  bound(): Promise<void> {
    return this.#until(() => this.boundAt !== undefined, BINDING);
  }

  /** Lets `load` hand over publications, and resolves when they have all left the port. Callers run one at a time. */
  carry(load: (hand: Hand) => Promise<void>): Promise<void> {
    return this.#exclusive(async () => {
      await this.#until(() => this.proven);
      let bytes = 0;
      await load((command) => {
        bytes += command.frames.length;
        if (!command.to && !command.topics) this.#lastBroadcastAt = performance.now();
        this.#lastHanded = this.#daemon.hand(command);
        return this.#lastHanded;
      });
      if (this.fault) throw this.fault;
      if (bytes > 0) await this.#confirm(1000 * Math.floor(bytes / SLOWEST_BYTES_PER_SECOND));
    });
  }

  stop(): void {
    this.#fail(undefined);
  }

  #fail(fault: Fault | undefined): void {
    if (this.fault) return;
    this.fault = fault ?? new Fault("exited", "was stopped with the master");
    this.#stallTimer.stop();
    this.#prober?.stop();
    this.#loopback?.close();
    this.#changed.notify();
    this.emit("end", fault);
  }

  #overdue(fault: Fault): void {
    const isPartial = fault.kind === "not-accepting" || fault.kind === "not-delivering";
    const isSilent = performance.now() - this.#heardAt >= SILENT_AFTER_MS || this.#daemon.lastTaken < this.#lastHanded;
    if (isPartial && isSilent) {
      // A frozen daemon misses every deadline, so the one that passed first does not name the cause.
      this.#fail(new Fault("frozen", `${fault.message}, and has stopped reporting`));
    } else if (fault.kind === "not-accepting" && this.#connections >= connectionLimit()) {
      // A new daemon would have no more descriptors than this one, and would cost every minion its connection.
      this.#full = true;
    } else {
      this.#fail(fault);
    }
  }

  #hear(report: DaemonMessage): void {
    if (this.fault) return;
    if (report.type === "bind-failed") {
      const cause = Object.assign(new Error(report.message), { code: report.code });
      this.#fail(new Fault("not-started", `could not bind its port: ${report.message}`, { cause }));
      return;
    }
    this.#heardAt = performance.now();
    this.#stallTimer.expect(REPORTING);
    if (report.type === "bound") {
      this.boundAt = performance.now();
      this.rssBytes = report.rssBytes;
      this.ceiling.startAt(report.rssBytes);
      const target = { host: localAddressFor(unmapped(report.address)), port: this.#config.salt.publish_port };
      this.#prober = new Prober(target, this.#stallTimer, () => this.#accepted(hostAndPort(target.host, target.port)));
      this.#prober.probe();
    } else if (report.type === "changes" && report.arrivals.length > 0) {
      this.#prober?.extendDeadline();
      // The watchdog's own subscriber may be queued behind a whole fleet.
      if (!this.proven) this.#stallTimer.extend(this.#delivering);
    } else if (report.type === "vitals") {
      this.#takeVitals(report);
    }
    this.#changed.notify();
  }

  #takeVitals({ rssBytes, connections }: DaemonMessage & { type: "vitals" }): void {
    this.rssBytes = rssBytes;
    this.#connections = connections;
    const breach = this.ceiling.check(rssBytes, connections);
    // This daemon still works, so its current batch may finish first and need not become uncertain.
    if (breach) this.#inBackground(async () => this.#fail(breach));
  }

  #tick(tickMs: number): void {
    this.#sinceProbeMs += tickMs;
    if (this.#sinceProbeMs >= PROBE_INTERVAL_MS && !this.fault) {
      this.#sinceProbeMs = 0;
      this.#prober?.probe();
    }
    if (this.proven && this.#exclusive.activeCount === 0 && this.#isIdle) this.#inBackground(() => this.#confirm());
  }

  /** Some subscribers may have been written nothing for so long that they are due a beacon. */
  get #isIdle(): boolean {
    return performance.now() - this.#lastBroadcastAt >= this.#beaconIntervalMs;
  }

  #accepted(address: string): void {
    this.#full = false;
    if (this.#loopback) return;
    try {
      this.#loopback = new LoopbackSubscriber(this.#daemon.watchdogName, address, (received) => {
        this.#lastBeacon = received;
        this.#changed.notify();
      });
    } catch (error) {
      // The master itself is out of descriptors. The next probe that succeeds leads here again.
      if (errorCode(error) === "EMFILE") return;
      throw error;
    }
    this.#inBackground(async () => {
      await this.#confirm();
      this.emit("proven");
    });
  }

  /** The daemon works in order and writes to the watchdog last, so a beacon arrives after all else has been written. */
  async #confirm(graceMs = 0): Promise<void> {
    const toAll = this.#isIdle;
    if (toAll) this.#lastBroadcastAt = performance.now();
    const expected = beacon(this.#daemon.nextSequence);
    this.#daemon.hand({ type: "beacon", frames: frame(expected), toAll });
    this.#delivering.graceMs = graceMs;
    await this.#until(() => this.#lastBeacon?.equals(expected) === true, this.#delivering);
    this.lastDeliveryAt = performance.now();
  }

  async #until(condition: () => boolean, deadline?: Deadline): Promise<void> {
    if (deadline && !this.fault) this.#stallTimer.expect(deadline);
    await this.#changed.until(() => this.fault !== undefined || condition());
    if (deadline) this.#stallTimer.settle(deadline);
    if (this.fault) throw this.fault;
  }

  #inBackground(work: () => Promise<void>): void {
    // A fault has been emitted already; anything else is a bug.
    this.#exclusive(work).catch((error) => {
      if (error !== this.fault) throw error;
    });
  }
}
