import { EventEmitter } from "node:events";
import pLimit from "p-limit";
import type { Config } from "../../config/config.js";
import { connectionLimit, descriptorLimit } from "../../os/descriptors.js";
import { Condition } from "../../util/condition.js";
import type { DaemonProcess } from "./daemon-process.js";
import { type DaemonMessage, VITALS_INTERVAL_MS } from "./daemon-protocol.js";
import { Fault } from "./fault.js";
import { LoopbackSubscriber } from "./loopback-subscriber.js";
import { MemoryCeiling } from "./memory-ceiling.js";
import { Prober } from "./prober.js";
import { type Deadline, StallTimer } from "./stall-timer.js";
import type { WatchdogLink } from "./watchdog-link.js";

const PROBE_INTERVAL_MS = 1000;
const SILENT_AFTER_MS = 1.5 * VITALS_INTERVAL_MS;

const BINDING: Deadline = { kind: "not-started", failure: "not bound its port", graceMs: 12_000 };
const REPORTING: Deadline = { kind: "frozen", failure: "said nothing", graceMs: VITALS_INTERVAL_MS };
const ANSWERING: Deadline = { kind: "frozen", failure: "not answered on its port" };
const DELIVERING: Deadline = { kind: "not-delivering", failure: "delivered nothing of what it was given" };

/** Gives messages to the daemon, and returns the parcel's number. */
type Hand = (messages: Buffer[][]) => number;

interface WatchdogEvents {
  change: [];
  queued: [parcel: { isBeacon: boolean; overflowed: boolean }];
  /** Without a fault when the watchdog was told to stop. */
  end: [fault?: Fault];
}

/** Watches one run of the publish daemon, and believes only what its own subscriber receives over TCP. */
export class Watchdog extends EventEmitter<WatchdogEvents> {
  readonly ceiling: MemoryCeiling;
  rssBytes = 0;
  boundAt: number | undefined;
  fault: Fault | undefined;

  readonly #daemon: DaemonProcess;
  readonly #config: Config;
  readonly #stallTimer: StallTimer;
  readonly #loopback: LoopbackSubscriber;
  #prober: Prober | undefined;
  #full = false;
  #heardAt = 0;
  #vitals = { subscriptions: 0, arrivals: 0 };
  readonly #unqueued: { isBeacon: boolean }[] = [];
  #sinceProbeMs = 0;
  readonly #exclusive = pLimit(1);
  readonly #changed = new Condition();

  constructor(daemon: DaemonProcess, config: Config) {
    super();
    this.#daemon = daemon;
    this.#config = config;
    this.ceiling = new MemoryCeiling(daemon.pid, config.brine.publish.backlog_bytes);
    this.#stallTimer = new StallTimer({
      limitMs: config.brine.publish.stall_seconds * 1000,
      pid: daemon.pid,
      onGrowth: () => this.#prober?.extendDeadline(),
      onTick: (tickMs) => this.#tick(tickMs),
      onOverdue: (fault) => this.#overdue(fault),
    });
    this.#loopback = new LoopbackSubscriber({
      beaconsOnly: config.salt.zmq_filtering,
      stallTimer: this.#stallTimer,
      publish: (beacon) => this.#hand([[beacon]], { isBeacon: true }),
      onProgress: () => this.#stallTimer.extend(DELIVERING),
      onAnswer: () => this.#changed.notify(),
      onProvenOrLost: () => {
        if (!this.proven) this.#prober?.probe();
        this.#changed.notify();
        this.emit("change");
      },
    });
    daemon.on("report", (report) => this.#hear(report));
    daemon.on("ended", (how) => this.#fail(new Fault(this.boundAt ? "exited" : "not-started", how)));
  }

  get proven(): boolean {
    return this.#loopback.proven;
  }

  get lastDeliveryAt(): number | undefined {
    return this.#loopback.lastMessageAt;
  }

  /** By the daemon's count, without the watchdog's own subscription. */
  get subscribers(): number {
    return Math.max(0, this.#vitals.subscriptions - (this.#config.salt.zmq_filtering ? 0 : 1));
  }

  get ownPorts(): (number | undefined)[] {
    return [this.#loopback.link?.localPort, ...(this.#prober?.localPorts ?? [])];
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

  /** Lets `load` hand over messages, and resolves when they have all left the port. Callers run one at a time. */
  carry(load: (hand: Hand) => Promise<void>): Promise<void> {
    return this.#exclusive(async () => {
      // What a daemon with a stuck I/O thread takes is neither sent nor provably unsent, so ask that thread first.
      do await this.#until(() => this.#loopback.proven);
      while (!(await this.#roundTrip()));
      const filtering = this.#config.salt.zmq_filtering;
      await load((messages) => {
        if (!filtering) this.#loopback.unseenMessages += messages.length;
        return this.#hand(messages, { isBeacon: false });
      });
      if (filtering) this.#loopback.sendBeacon();
      await this.#allSeen();
      // Ours may be the first of thousands of subscribers. A PONG shows that libzmq has written to the others too.
      await this.#roundTrip();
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
    this.#loopback.close();
    this.#changed.notify();
    this.emit("end", fault);
  }

  #overdue(fault: Fault): void {
    const isPartial = fault.kind === "not-accepting" || fault.kind === "not-delivering";
    if (isPartial && performance.now() - this.#heardAt >= SILENT_AFTER_MS) {
      // A frozen daemon misses every deadline, so the one that passed first does not name the cause.
      this.#fail(new Fault("frozen", `${fault.message}, and has stopped reporting`));
    } else if (fault.kind === "not-accepting" && this.subscribers >= connectionLimit()) {
      // A new daemon would have no more descriptors than this one, and would cost every minion its connection.
      this.#full = true;
      this.emit("change");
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
      this.#prober = new Prober(report.endpoint, this.#stallTimer, (link) => this.#accepted(link));
      this.#prober.probe();
    } else if (report.type === "queued") {
      this.emit("queued", { isBeacon: this.#unqueued.shift()?.isBeacon === true, overflowed: report.overflowed });
    } else if (report.type === "vitals") {
      this.#takeVitals(report);
    }
    this.#changed.notify();
  }

  #takeVitals(vitals: DaemonMessage & { type: "vitals" }): void {
    const before = this.#vitals;
    this.#vitals = vitals;
    this.rssBytes = vitals.rssBytes;
    if (vitals.arrivals > before.arrivals) this.#prober?.extendDeadline();
    if (vitals.arrivals > before.arrivals || vitals.subscriptions !== before.subscriptions) this.emit("change");
    const breach = this.ceiling.check(vitals.rssBytes, vitals.subscriptions);
    // This daemon still works, so its current batch may finish first and need not become uncertain.
    if (breach) this.#inBackground(async () => this.#fail(breach));
  }

  #tick(tickMs: number): void {
    this.#sinceProbeMs += tickMs;
    if (this.#sinceProbeMs >= PROBE_INTERVAL_MS && !this.fault) {
      this.#sinceProbeMs = 0;
      this.#prober?.probe();
    }
    const quietMs = performance.now() - (this.lastDeliveryAt ?? 0);
    if (
      this.proven &&
      this.#exclusive.activeCount === 0 &&
      quietMs >= this.#config.brine.publish.beacon_seconds * 1000
    ) {
      this.#inBackground(async () => {
        this.#loopback.sendBeacon();
        await this.#allSeen();
      });
    }
  }

  #accepted(link: WatchdogLink): void {
    this.#full = false;
    if (this.#loopback.link) link.close();
    else this.#loopback.adopt(link);
  }

  #hand(messages: Buffer[][], parcel: { isBeacon: boolean }): number {
    this.#unqueued.push(parcel);
    return this.#daemon.hand(messages);
  }

  /** If the loopback subscriber reconnects meanwhile, its new beacon proves that earlier messages have left. */
  #allSeen(): Promise<void> {
    const loopback = this.#loopback;
    return this.#until(() => loopback.proven && loopback.unseenMessages + this.#unqueued.length === 0, DELIVERING);
  }

  /** False if the loopback subscriber lost its connection meanwhile. */
  async #roundTrip(): Promise<boolean> {
    const loopback = this.#loopback;
    loopback.ping();
    await this.#until(() => !loopback.proven || loopback.unansweredPings === 0, ANSWERING);
    return loopback.proven;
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
