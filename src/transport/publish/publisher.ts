import { EventEmitter } from "node:events";
import type { Config } from "../../config/config.js";
import { type Logger, throttled } from "../../observability/log.js";
import { BrineError } from "../../util/errors.js";
import { heartbeatTimeoutMs } from "../zmtp.js";
import { DaemonProcess } from "./daemon-process.js";
import { gatherEvidence } from "./evidence.js";
import { Fault } from "./fault.js";
import type { PublishPort } from "./port.js";
import { type Delivery, type Publication, PublicationQueue } from "./queue.js";
import { releaseBatch, type WatchedDaemon } from "./release.js";
import { Roster, type Subscriber } from "./roster.js";
import { Settling } from "./settling.js";
import { Watchdog } from "./watchdog.js";

/** The first faults of a minute are followed by a restart at once; after that the pause doubles. */
const BACK_OFF = { windowMs: 60_000, freeFaults: 2, firstMs: 250, mostMs: 5000 };
const FLUSH_MS = 1500;
const STOPPING = { sent: false, reason: "stopping", detail: "the master stopped before it could send it" } as const;

interface PublisherOptions {
  config: Config;
  log: Logger;
  /** How many subscribers there were before this start. Publications are held until as many are back. */
  expectedSubscribers: number;
  /** How many minions may subscribe. Not the count of subscribers, which anyone can raise. */
  fleetSize(): number;
}

/** The publish port: an ordered queue in front of a daemon that is watched, and replaced when it fails. */
export class Publisher
  extends EventEmitter<{ fault: [Fault]; delivery: [Delivery, waitedMs: number] }>
  implements PublishPort
{
  readonly roster: Roster;
  /** Publications wait for a working daemon, or for its subscribers to return. */
  holding = true;
  readonly #options: PublisherOptions;
  readonly #queue: PublicationQueue;
  readonly #logUndelivered;
  #run: WatchedDaemon | undefined;
  #expected: number;
  #settling = new Settling();
  #releasing: Promise<void> | undefined;
  #stopping: Promise<void> | undefined;
  #failingSince: number | undefined;
  #launchedForLargeFleet = false;
  #recentFaults: number[] = [];
  /** Ends the hold, or the back-off. */
  #timer: NodeJS.Timeout | undefined;

  constructor(options: PublisherOptions) {
    super();
    const { salt, brine } = options.config;
    this.#options = options;
    this.#expected = options.expectedSubscribers;
    this.#logUndelivered = throttled(options.log, "error");
    this.#queue = new PublicationQueue({
      maxLength: brine.publish.queue_length,
      maxBytes: brine.publish.backlog_bytes,
      maxWaitMs: brine.publish.expire_seconds * 1000,
      whyWaiting: () =>
        this.unreadyReason ??
        this.holdReason ??
        this.#queue.pauseReason ??
        "publications came faster than they could be sent",
    });
    this.roster = new Roster({
      port: salt.publish_port,
      highWaterMark: salt.pub_hwm,
      ownPorts: () => this.#run?.watchdog.ownPorts ?? [],
      countedByDaemon: () => this.#counted,
      fleetSize: options.fleetSize,
    });
  }

  get holdReason(): string | undefined {
    return this.holding ? `${this.#counted} of ${this.#expected} subscribers are back` : undefined;
  }

  get unreadyReason(): string | undefined {
    return this.#run ? this.#run.watchdog.unreadyReason : "the publish daemon has not been started";
  }

  /** The time since the first fault from which the port has not yet recovered. */
  get failingForMs(): number {
    return this.#failingSince === undefined ? 0 : performance.now() - this.#failingSince;
  }

  get subscriberCount(): number {
    return Math.max(0, this.#counted - this.roster.phantoms);
  }

  get expectedSubscribers(): number {
    return Math.max(this.subscriberCount, this.holding ? this.#expected : 0);
  }

  get queueLength(): number {
    return this.#queue.length;
  }

  get daemon(): { pid: number | undefined; rssBytes: number; ceilingBytes: number } | undefined {
    if (!this.#run || this.#run.watchdog.fault) return undefined;
    const { daemon, watchdog } = this.#run;
    return { pid: daemon.pid, rssBytes: watchdog.rssBytes, ceilingBytes: watchdog.ceiling.bytes };
  }

  async subscribers(): Promise<readonly Subscriber[]> {
    await this.roster.survey();
    return this.roster.subscribers;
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

  async submit(publication: Publication): Promise<Delivery> {
    const submittedAt = performance.now();
    const outcome = this.#stopping ? STOPPING : this.#queue.add(publication);
    this.#release();
    const delivery = await outcome;
    if (!delivery.sent) {
      const { reason, detail } = delivery;
      const facts = { publication: publication.label, reason, detail };
      // The queue bounds how many it accepts, so each of those gets a line. Nothing bounds the refusals.
      if (reason === "queue-full") this.#logUndelivered(reason, facts, "a publication was not delivered");
      else this.#options.log.error(facts, "a publication was not delivered");
    }
    this.emit("delivery", delivery, performance.now() - submittedAt);
    return delivery;
  }

  /** Sends what can be sent at once, reports the rest, and frees the port. */
  stop(): Promise<void> {
    this.#stopping ??= this.#stop();
    return this.#stopping;
  }

  pauseFor(reason: string | undefined): void {
    this.#queue.pauseReason = reason;
    // Not at once, since sealing a publication can lead here.
    queueMicrotask(() => this.#release());
  }

  dropSubscribers(): Promise<void> {
    return this.#renew({ awaitSubscribers: false });
  }

  expectNoMore(): void {
    this.#expected = 0;
    if (this.#run && !this.#run.watchdog.fault) this.#reviewHold(this.#run.watchdog);
  }

  async #stop(): Promise<void> {
    this.roster.stop();
    await this.#retire();
    this.#queue.refuseAll(STOPPING);
  }

  async #renew({ awaitSubscribers }: { awaitSubscribers: boolean }): Promise<void> {
    const run = await this.#retire();
    if (this.#stopping || this.#run !== run) return;
    if (!awaitSubscribers) this.#expected = 0;
    // A failure to bind is logged and retried like any other fault.
    await this.#launch({ replaceIfUnbound: true })
      .watchdog.bound()
      .catch(() => {});
  }

  /** A large fleet stays so, or one near the bound would have to reconnect again and again. */
  get #isFleetLarge(): boolean {
    return this.#launchedForLargeFleet || this.#options.fleetSize() >= this.#options.config.brine.publish.large_fleet;
  }

  /** A large fleet needs another heartbeat timeout, and libzmq fixes its options at the bind. */
  #renewForLargeFleet(): void {
    const { config, log, fleetSize } = this.#options;
    if (this.#stopping || this.#launchedForLargeFleet || !this.#isFleetLarge || !heartbeatTimeoutMs(config)) return;
    this.#launchedForLargeFleet = true;
    log.warn(
      { minions: fleetSize(), subscribers: this.subscriberCount },
      "the fleet has reached brine.publish.large_fleet, so the publish daemon is started again; jobs wait for the minions",
    );
    void this.#renew({ awaitSubscribers: true });
  }

  /** Ends the current daemon without counting a fault. */
  async #retire(): Promise<WatchedDaemon | undefined> {
    const lastBatch = setTimeout(() => this.#hold(), FLUSH_MS);
    const giveUp = setTimeout(() => this.#run?.watchdog.stop(), 2 * FLUSH_MS);
    await this.#releasing;
    clearTimeout(lastBatch);
    clearTimeout(giveUp);
    const run = this.#run;
    clearTimeout(this.#timer);
    run?.watchdog.stop();
    await run?.over;
    if (this.#run === run) clearTimeout(this.#timer);
    return run;
  }

  get #counted(): number {
    return !this.#run || this.#run.watchdog.fault ? 0 : this.#run.watchdog.subscribers;
  }

  #launch({ replaceIfUnbound }: { replaceIfUnbound: boolean }): WatchedDaemon {
    this.#launchedForLargeFleet = this.#isFleetLarge;
    const daemon = new DaemonProcess(this.#options.config, { forLargeFleet: this.#launchedForLargeFleet });
    const watchdog = new Watchdog(daemon, this.#options.config);
    watchdog.on("queued", (parcel) => this.roster.noteQueued(parcel));
    watchdog.on("change", () => {
      this.roster.surveySoon();
      this.#reviewHold(watchdog);
    });
    daemon.on("report", () => watchdog.proven && !watchdog.fault && this.#renewForLargeFleet());
    const over = new Promise<void>((resolve) => {
      watchdog.once("end", (fault) => {
        const wanted = fault && !this.#stopping && (replaceIfUnbound || watchdog.boundAt !== undefined);
        clearTimeout(this.#timer);
        this.#hold();
        resolve(wanted ? this.#replace(daemon, watchdog, fault) : fault ? daemon.kill() : daemon.close());
      });
    });
    this.roster.phantoms = 0;
    this.#run = { daemon, watchdog, over };
    return this.#run;
  }

  #hold(): void {
    const leaving = Math.max(0, (this.#run?.watchdog.subscribers ?? 0) - this.roster.phantoms);
    this.#expected = Math.max(leaving, this.holding ? this.#expected : 0);
    this.holding = true;
    this.#settling = new Settling();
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
      { fault: fault.kind, ...evidence, waiting: this.#queue.length, pauseMs },
      `replacing the publish daemon, which ${fault.message}`,
    );
    // A daemon that only uses too much memory can still pass on what it holds to the subscribers that read.
    await (fault.kind === "memory" ? daemon.close() : daemon.kill());
    if (!this.#stopping) this.#timer = setTimeout(() => this.#launch({ replaceIfUnbound: true }), pauseMs);
  }

  #reviewHold(watchdog: Watchdog): void {
    if (!this.holding || !watchdog.proven || this.#stopping) return;
    const { config, log } = this.#options;
    const endsAt = (watchdog.boundAt ?? 0) + config.brine.publish.hold_seconds * 1000;
    const leftMs = Math.min(endsAt - performance.now(), this.#settling.leftMs(watchdog.subscribers, this.#expected));
    const missing = this.#expected - watchdog.subscribers;
    clearTimeout(this.#timer);
    if (leftMs > 0) {
      this.#timer = setTimeout(() => this.#reviewHold(watchdog), Math.ceil(leftMs));
      return;
    }
    const facts = { subscribers: watchdog.subscribers, expected: this.#expected, released: this.#queue.length };
    if (this.#failingSince !== undefined) {
      log.warn({ ...facts, outageMs: Math.round(this.failingForMs) }, "the publish port has recovered");
    } else if (missing > 0) {
      log[facts.released > 0 ? "warn" : "info"](facts, "publishing without the subscribers that have not come back");
    }
    this.holding = false;
    this.#failingSince = undefined;
    this.#release();
  }

  #release(): void {
    if (this.#releasing || this.holding || this.#queue.pauseReason || this.#queue.length === 0) return;
    this.#releasing = this.#releaseAll();
  }

  async #releaseAll(): Promise<void> {
    do await releaseBatch(this.#queue, this.#run as WatchedDaemon, this.#options.config);
    while (!this.holding && !this.#queue.pauseReason && this.#queue.length > 0);
    this.#releasing = undefined;
  }
}
