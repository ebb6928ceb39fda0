import type { CheckResult } from "../observability/checks.js";
import { type Logger, type ThrottledLog, throttled } from "../observability/log.js";
import type { Counter, Metrics } from "../observability/metrics.js";
import type { Runtime } from "../observability/runtime.js";
import { Fifo } from "./fifo.js";
import { ENTRY_OVERHEAD_BYTES, Spool, type Spooled } from "./spool.js";

/** The senders that are no minion. An id holds no slash. */
export const MASTER = "/master";
export const SIGN_INS = "/sign-ins";

/** How many of a sender's events may be in the shared queue. Its further ones wait for those to be taken. */
const MAX_QUEUED = { minion: 8, other: 256 };
const LOSS_SHOWN_MS = 60_000;

const LOSSES = {
  full: "their sender has used up its share of brine.storage.service_backlog_bytes",
  interrupted: "it failed or ended while it was acting on them, and nothing is done twice",
  disk: "the disk did not keep them",
  killed: "the master was killed while they waited",
  expired: "the master was stopped for too long",
} as const;

interface Sender {
  readonly name: string;
  readonly overflow: Fifo<Entry>;
  queued: number;
  bytes: number;
}

interface Entry {
  readonly sender: Sender;
  readonly spooled: Spooled;
  /** Called once: when the service has acted on the event, or when this backlog no longer answers for it. */
  readonly onDone?: (() => void) | undefined;
}

/** An event that is out of the queue, and counts until it is settled or put back. */
export interface Taken {
  readonly sender: string;
  readonly bytes: Buffer;
  readonly entry: Entry;
}

export interface BacklogParts {
  readonly spool: Spool;
  readonly maxBytes: number;
  readonly log: Logger;
  readonly metrics: Metrics;
}

/**
 * The events that one service has yet to take, in the order in which they came, except that others pass a sender that
 * has many waiting. No sender may hold more than is still free, so a flood leaves room for everyone else.
 */
export class Backlog {
  readonly service: string;
  readonly #parts: BacklogParts;
  readonly #queue = new Fifo<Entry>();
  readonly #senders = new Map<string, Sender>();
  readonly #lost: Counter;
  readonly #logLoss: ThrottledLog;
  #size = 0;
  #bytes = 0;
  #lastLoss: { at: number; why: string } | undefined;

  constructor(service: string, parts: BacklogParts) {
    const { metrics, log } = parts;
    this.service = service;
    this.#parts = parts;
    this.#logLoss = throttled(log, "error");
    const help = "Events that one of Salt's services did not get, or did not finish with.";
    this.#lost = metrics.counter("brine_service_events_lost_total", help, ["service", "reason"]);
    for (const reason of Object.keys(LOSSES)) this.#lost.labels(service, reason).inc(0);
    const waitingHelp = "Events that wait for one of Salt's services.";
    metrics.sampleGauge("brine_service_events_waiting", waitingHelp, () => this.#size, { service });
  }

  /** Counts those that are taken and not yet settled. */
  get size(): number {
    return this.#size;
  }

  /** How many are in the shared queue. */
  get ready(): number {
    return this.#queue.size;
  }

  /** False if there is no room for it, which the caller reports with `noteLoss`. */
  add(
    name: string,
    bytes: Buffer,
    { wasAdmitted, onDone }: { wasAdmitted?: boolean; onDone?: () => void } = {},
  ): boolean {
    const { spool, maxBytes } = this.#parts;
    const sender = this.#senders.get(name) ?? { name, overflow: new Fifo(), queued: 0, bytes: 0 };
    const cost = bytes.length + ENTRY_OVERHEAD_BYTES;
    const free = Math.min(maxBytes - this.#bytes, spool.room) - cost;
    const spooled = wasAdmitted || sender.bytes <= free ? spool.put(bytes) : undefined;
    if (!spooled) return false;
    this.#senders.set(name, sender);
    sender.bytes += cost;
    this.#bytes += cost;
    this.#size++;
    sender.overflow.push({ sender, spooled, onDone });
    this.#advance(sender);
    return true;
  }

  take(): Taken | undefined {
    for (let entry = this.#queue.shift(); entry; entry = this.#queue.shift()) {
      entry.sender.queued--;
      this.#advance(entry.sender);
      const bytes = this.#parts.spool.read(entry.spooled);
      if (bytes) return { sender: entry.sender.name, bytes, entry };
      this.settle({ entry });
      entry.onDone?.();
      this.noteLoss("disk");
    }
    return undefined;
  }

  /** For events that their reader never acted on. */
  putBack(taken: readonly Taken[]): void {
    for (const { entry } of taken.toReversed()) {
      entry.sender.queued++;
      this.#queue.unshift(entry);
    }
  }

  /** Empties the queue. */
  *drain(): Generator<Taken> {
    for (let taken = this.take(); taken; taken = this.take()) {
      this.settle(taken);
      taken.entry.onDone?.();
      yield taken;
    }
  }

  noteLoss(reason: keyof typeof LOSSES, { count = 1, sender }: { count?: number; sender?: string } = {}): void {
    if (count === 0) return;
    const why = `${this.service} lost events: ${LOSSES[reason]}`;
    this.#lost.labels(this.service, reason).inc(count);
    this.#lastLoss = { at: performance.now(), why };
    this.#logLoss(reason, { reason, count, sender }, why);
  }

  /** A failing result for a minute after a loss. */
  get recentLoss(): CheckResult | undefined {
    const loss = this.#lastLoss;
    return loss && performance.now() - loss.at < LOSS_SHOWN_MS ? { ok: false, detail: loss.why } : undefined;
  }

  #advance(sender: Sender): void {
    if (sender.queued >= (sender.name === MASTER || sender.name === SIGN_INS ? MAX_QUEUED.other : MAX_QUEUED.minion))
      return;
    const next = sender.overflow.shift();
    if (!next) return;
    sender.queued++;
    this.#queue.push(next);
  }

  /** For an event that its reader has acted on, or that is lost. */
  settle({ entry: { sender, spooled } }: Pick<Taken, "entry">): void {
    const cost = spooled.length + ENTRY_OVERHEAD_BYTES;
    this.#parts.spool.release(spooled);
    this.#size--;
    this.#bytes -= cost;
    sender.bytes -= cost;
    if (sender.bytes === 0) this.#senders.delete(sender.name);
  }
}

export function backlogParts({ config, log, metrics }: Runtime): BacklogParts {
  const maxBytes = config.brine.storage.service_backlog_bytes;
  return { spool: new Spool(config.salt.cachedir, log), maxBytes, log, metrics };
}
