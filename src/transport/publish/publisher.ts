import { EventEmitter } from "node:events";
import type { Config } from "../../config/config.js";
import { type Logger, throttled } from "../../observability/log.js";
import { BrineError } from "../../util/errors.js";
import { DaemonProcess } from "./daemon-process.js";
import type { CloseReason } from "./daemon-protocol.js";
import { gatherEvidence } from "./evidence.js";
import { Fault } from "./fault.js";
import { Outbox } from "./outbox.js";
import type { Admission, Delivery, Departure, Publication, PublishPort, Subscriber } from "./port.js";
import { releaseBatch, type WatchedDaemon } from "./release.js";
import { Roster } from "./roster.js";
import { Watchdog } from "./watchdog.js";

/** The first faults of a minute are followed by a restart at once; after that the pause doubles. */
const BACK_OFF = { windowMs: 60_000, freeFaults: 2, firstMs: 250, mostMs: 5000 };
const FLUSH_MS = 1500;
const STOPPING = { sent: false, reason: "stopping", detail: "the master stopped before it could send it" } as const;

interface PublisherOptions {
  config: Config;
  log: Logger;
}

interface PublisherEvents {
  fault: [Fault];
  delivery: [Delivery, waitedMs: number];
  subscribed: [readonly Subscriber[]];
  departed: [readonly Departure[]];
}

/** The publish port: an ordered queue in front of a daemon that is watched, and replaced when it fails. */
export class Publisher extends EventEmitter<PublisherEvents> implements PublishPort {
  readonly roster = new Roster();
  /** Publications wait for a working daemon. */
  holding = true;
  readonly #options: PublisherOptions;
  readonly #outbox: Outbox;
  readonly #logUndelivered;
  #run: WatchedDaemon | undefined;
  #admitsAtOnce = true;
  #releasing: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;
  #failingSince: number | undefined;
  #recentFaults: number[] = [];
  #backOff: NodeJS.Timeout | undefined;

  constructor(options: PublisherOptions) {
    super();
    const { queue_length, backlog_bytes, expire_seconds } = options.config.brine.publish;
    this.#options = options;
    this.#logUndelivered = throttled(options.log, "error");
    const whyWaiting = (): string =>
      this.unreadyReason ?? this.#outbox.queue.pauseReason ?? "publications came faster than they could be sent";
    this.#outbox = new Outbox({
      limits: { maxLength: queue_length, maxBytes: backlog_bytes, maxWaitMs: expire_seconds * 1000, whyWaiting },
      enqueue: (queue, publication) => void this.#follow(publication, queue.add(publication)),
    });
    this.roster.on("departed", (departures) => this.emit("departed", departures));
    this.roster.on("subscribed", (subscribers) => {
      if (this.#admitsAtOnce) this.admit({ subscribers });
      this.emit("subscribed", subscribers);
    });
  }

  get unreadyReason(): string | undefined {
    return this.#run ? this.#run.watchdog.unreadyReason : "the publish daemon has not been started";
  }

  /** The time since the first fault from which the port has not yet recovered. */
  get failingForMs(): number {
    return this.#failingSince === undefined ? 0 : performance.now() - this.#failingSince;
  }

  get subscriberCount(): number {
    return this.roster.size;
  }

  get subscribers(): Iterable<Subscriber> {
    return this.roster.all;
  }

  get queueLength(): number {
    return this.#outbox.queue.length;
  }

  get daemon(): { pid: number | undefined; rssBytes: number; ceilingBytes: number } | undefined {
    if (!this.#run || this.#run.watchdog.fault) return undefined;
    const { daemon, watchdog } = this.#run;
    return { pid: daemon.pid, rssBytes: watchdog.rssBytes, ceilingBytes: watchdog.ceiling.bytes };
  }

  subscribersNamed(id: string): readonly Subscriber[] {
    return this.roster.named(id);
  }

  /** Resolves when the port is bound. Rejects with the bind's own error, and may then be called again. */
  async start(): Promise<void> {
    const { daemon, watchdog, over } = this.#launch({ replaceIfUnbound: false });
    try {
      await watchdog.bound();
    } catch (error) {
      await over;
      if (!(error instanceof Fault)) throw error;
      if (error.cause) throw error.cause;
      throw new BrineError("PUBLISH_DAEMON_FAILED", `the publish daemon ${error.message}\n${daemon.stderr}`.trim());
    }
  }

  submit(publication: Publication): Promise<Delivery> {
    const delivery = this.#follow(publication, this.#stopping ? STOPPING : this.#outbox.queue.add(publication));
    this.#release();
    return delivery;
  }

  requireAdmission(): void {
    this.#admitsAtOnce = false;
  }

  admit(admission: Admission): void {
    this.#outbox.add(admission);
    this.#release();
  }

  /** Sends what can be sent at once, reports the rest, and frees the port. */
  stop(): Promise<void> {
    this.#stopping ??= this.#stop();
    return this.#stopping;
  }

  pauseFor(reason: string | undefined): void {
    this.#outbox.queue.pauseReason = reason;
    // Not at once, since sealing a publication can lead here.
    queueMicrotask(() => this.#release());
  }

  async dropSubscribers(): Promise<void> {
    const run = await this.#retire();
    if (this.#stopping || this.#run !== run) return;
    // A failure to bind is logged and retried like any other fault.
    await this.#launch({ replaceIfUnbound: true })
      .watchdog.bound()
      .catch(() => {});
  }

  async #follow(publication: Publication, outcome: Delivery | Promise<Delivery>): Promise<Delivery> {
    const submittedAt = performance.now();
    const delivery = await outcome;
    if (!delivery.sent) {
      const { reason, detail } = delivery;
      if (reason === "withdrawn") return delivery;
      const facts = { publication: publication.label, reason, detail };
      // The queue bounds how many it accepts, so each of those gets a line. Nothing bounds the refusals.
      if (reason === "queue-full") this.#logUndelivered(reason, facts, "a publication was not delivered");
      else this.#options.log.error(facts, "a publication was not delivered");
    }
    this.emit("delivery", delivery, performance.now() - submittedAt);
    return delivery;
  }

  async #stop(): Promise<void> {
    await this.#retire();
    await this.#releasing;
    this.#outbox.queue.refuseAll(STOPPING);
  }

  /** Ends the current daemon without counting a fault. */
  async #retire(): Promise<WatchedDaemon | undefined> {
    const lastBatch = setTimeout(() => {
      this.holding = true;
    }, FLUSH_MS);
    const giveUp = setTimeout(() => this.#run?.watchdog.stop(), 2 * FLUSH_MS);
    await this.#releasing;
    clearTimeout(lastBatch);
    clearTimeout(giveUp);
    const run = this.#run;
    clearTimeout(this.#backOff);
    run?.watchdog.stop();
    await run?.over;
    if (this.#run === run) clearTimeout(this.#backOff);
    return run;
  }

  #launch({ replaceIfUnbound }: { replaceIfUnbound: boolean }): WatchedDaemon {
    const first = { connection: this.roster.nextConnection, sequence: this.#run?.daemon.nextSequence ?? 1 };
    const daemon = new DaemonProcess(this.#options.config, first);
    const watchdog = new Watchdog(daemon, this.#options.config);
    daemon.on("report", (report) => this.roster.hear(report));
    watchdog.on("proven", () => this.#recover(watchdog));
    const over = new Promise<void>((resolve) => {
      watchdog.once("end", (fault) => {
        const wanted = fault && !this.#stopping && (replaceIfUnbound || watchdog.boundAt !== undefined);
        this.holding = true;
        resolve(wanted ? this.#replace(daemon, watchdog, fault) : this.#end(daemon, fault));
      });
    });
    this.#run = { daemon, watchdog, over };
    return this.#run;
  }

  async #end(daemon: DaemonProcess, fault: Fault | undefined): Promise<void> {
    const reason: CloseReason = fault ? "daemon-ended" : "dropped";
    // A daemon that only uses too much memory can still pass on what it holds to the subscribers that read.
    await (!fault || fault.kind === "memory" ? daemon.close(reason) : daemon.kill());
    daemon.removeAllListeners("report");
    this.#outbox.withdrawMissed();
    this.roster.closeAll(reason, daemon.lastWritable);
  }

  async #replace(daemon: DaemonProcess, watchdog: Watchdog, fault: Fault): Promise<void> {
    const { config, log } = this.#options;
    const now = performance.now();
    this.#failingSince ??= now;
    this.#recentFaults = [...this.#recentFaults.filter((at) => now - at < BACK_OFF.windowMs), now];
    const excess = this.#recentFaults.length - BACK_OFF.freeFaults;
    const pauseMs = excess > 0 ? Math.min(BACK_OFF.mostMs, BACK_OFF.firstMs * 2 ** (excess - 1)) : 0;
    this.emit("fault", fault);

    const evidence = await gatherEvidence(daemon, watchdog, config.salt.publish_port);
    log.error(
      { fault: fault.kind, ...evidence, subscribers: this.subscriberCount, waiting: this.queueLength, pauseMs },
      `replacing the publish daemon, which ${fault.message}`,
    );
    await this.#end(daemon, fault);
    if (!this.#stopping) this.#backOff = setTimeout(() => this.#launch({ replaceIfUnbound: true }), pauseMs);
  }

  #recover(watchdog: Watchdog): void {
    if (!watchdog.proven || this.#stopping) return;
    if (this.#failingSince !== undefined) {
      const facts = { released: this.queueLength, outageMs: Math.round(this.failingForMs) };
      this.#options.log.warn(facts, "the publish port has recovered");
    }
    this.holding = false;
    this.#failingSince = undefined;
    this.#release();
  }

  #release(): void {
    if (!this.#releasing && !this.holding && this.#outbox.hasWork) this.#releasing = this.#releaseAll();
  }

  async #releaseAll(): Promise<void> {
    const parts = { config: this.#options.config, outbox: this.#outbox, roster: this.roster };
    do await releaseBatch({ ...parts, ...(this.#run as WatchedDaemon) });
    while (!this.holding && this.#outbox.hasWork);
    this.#releasing = undefined;
  }
}
