import { EventEmitter } from "node:events";
import { socketsOnPort, type TcpSocket } from "../../os/socket-table.js";

/** The kernel prints its whole table for each survey, so a larger fleet is surveyed less often. */
const SURVEY_GAP = { leastMs: 1000, msPerMinion: 2, idleMs: 60_000 };
/** More than is in flight to a subscriber that keeps up. */
const BEHIND_BYTES = 256 * 1024;
const MAX_PENDING_OVERFLOWS = 1000;

/** A connection to the publish port. ZeroMQ gives it no name, only an address. */
export interface Subscriber {
  address: string;
  port: number;
  /** In the kernel. libzmq may hold up to `pub_hwm` more messages. */
  backlogBytes: number;
  slow: boolean;
  /** An estimate of the publications that it has lost since it became slow. */
  dropped: number;
}

/** A subscriber that was behind at the last survey. Each `...At` is the number of publications sent by then. */
interface Laggard {
  subscriber: Subscriber;
  keptUpAt: number;
  behindAt: number;
  overflowedAt?: number | undefined;
}

export const CHANGES = ["slow", "dropping", "recovered", "closed"] as const;

/** What one survey found new. `unnamedDrops` counts losses of subscribers that had caught up or left by then. */
export type Findings = Record<(typeof CHANGES)[number], Subscriber[]> & { unnamedDrops: number; tableRead: boolean };

interface RosterOptions {
  port: number;
  highWaterMark: number;
  ownPorts(): (number | undefined)[];
  countedByDaemon(): number;
  fleetSize(): number;
}

/** Who is connected to the publish port and who is falling behind, from the kernel's socket table. */
export class Roster extends EventEmitter<{ surveyed: [Findings] }> {
  subscribers: readonly Subscriber[] = [];
  droppedTotal = 0;
  /** Subscriptions that the daemon counted beyond the connections that exist: one peer can repeat its own. */
  phantoms = 0;

  readonly #options: RosterOptions;
  #laggards = new Map<string, Laggard>();
  #published = 0;
  #overflows: number[] = [];
  #last = { at: performance.now(), published: 0 };
  #next: { at: number; timer: NodeJS.Timeout } | undefined;
  #running: Promise<void> | undefined;
  #stopped = false;

  constructor(options: RosterOptions) {
    super();
    this.#options = options;
  }

  noteQueued({ isBeacon, overflowed }: { isBeacon: boolean; overflowed: boolean }): void {
    if (overflowed && this.#overflows.length < MAX_PENDING_OVERFLOWS) this.#overflows.push(this.#published);
    if (!isBeacon) this.#published += 1;
    if (overflowed || !isBeacon) this.surveySoon();
  }

  surveySoon(): void {
    // Minions that are still signing in have rows in the table too.
    const gapMs = Math.max(this.subscribers.length, this.#options.fleetSize()) * SURVEY_GAP.msPerMinion;
    const notBefore = this.#last.at + Math.min(gapMs, SURVEY_GAP.idleMs);
    this.#surveyAt(Math.max(notBefore, performance.now() + SURVEY_GAP.leastMs));
  }

  /** Brings `subscribers` up to date now. */
  survey(): Promise<void> {
    this.#running ??= this.#survey().finally(() => {
      this.#running = undefined;
    });
    return this.#running;
  }

  stop(): void {
    this.#stopped = true;
    clearTimeout(this.#next?.timer);
  }

  #surveyAt(at: number): void {
    if (this.#stopped || (this.#next && this.#next.at <= at)) return;
    clearTimeout(this.#next?.timer);
    const timer = setTimeout(() => {
      this.#next = undefined;
      if (this.#running) this.surveySoon();
      else void this.survey();
    }, at - performance.now());
    this.#next = { at, timer: timer.unref() };
  }

  async #survey(): Promise<void> {
    const { port, ownPorts, countedByDaemon } = this.#options;
    const before = { own: ownPorts(), counted: countedByDaemon(), published: this.#published };
    const overflows = this.#overflows.splice(0);
    const sockets = await socketsOnPort(port);
    const own = [...before.own, ...ownPorts()];
    const isOwn = (row: TcpSocket) =>
      own.includes(row.remotePort) && (row.remoteAddress === row.localAddress || row.remoteAddress === "127.0.0.1");
    const rows = sockets?.filter((row) => row.state === "ESTABLISHED" && row.inode !== 0 && !isOwn(row));
    if (rows) this.phantoms = Math.max(0, Math.min(before.counted, countedByDaemon()) - rows.length);

    const findings = this.#compare(rows, overflows, before.published);
    this.#last = { at: performance.now(), published: before.published };
    this.#surveyAt(this.#last.at + SURVEY_GAP.idleMs);
    if (this.#laggards.size > 0) this.surveySoon();
    if (!this.#stopped) this.emit("surveyed", findings);
  }

  #compare(rows: TcpSocket[] | undefined, overflows: number[], published: number): Findings {
    const findings: Findings = {
      slow: [],
      dropping: [],
      recovered: [],
      closed: [],
      unnamedDrops: 0,
      tableRead: !!rows,
    };
    if (rows) {
      const unseen = this.#laggards;
      this.#laggards = new Map();
      this.subscribers = rows.map((row) => {
        const key = `${row.remoteAddress} ${row.remotePort}`;
        const known = unseen.get(key);
        unseen.delete(key);
        const { remoteAddress: address, remotePort: port, sendQueueBytes: backlogBytes } = row;
        const subscriber = { address, port, backlogBytes, slow: false, dropped: 0 };
        if (!(row.sendQueueBytes > (row.blocked ? 0 : BEHIND_BYTES))) {
          if (known?.subscriber.slow) findings.recovered.push(known.subscriber);
          return subscriber;
        }
        const laggard = known ?? { subscriber, keptUpAt: this.#last.published, behindAt: published };
        laggard.subscriber.backlogBytes = row.sendQueueBytes;
        this.#laggards.set(key, laggard);
        this.#judge(laggard, { seenBefore: known !== undefined, overflows, published }, findings);
        return laggard.subscriber;
      });
      for (const { subscriber, behindAt } of unseen.values()) {
        if (!subscriber.slow) continue;
        this.#countDrops(subscriber, this.#last.published - behindAt); // Its queue was lost when it closed.
        findings.closed.push(subscriber);
      }
    }
    if (findings.dropping.length === 0) findings.unnamedDrops = overflows.length;
    this.droppedTotal += findings.unnamedDrops;
    return findings;
  }

  #judge(laggard: Laggard, now: { seenBefore: boolean; overflows: number[]; published: number }, findings: Findings) {
    const { subscriber } = laggard;
    if (laggard.overflowedAt === undefined) {
      // libzmq does not say whose queue is full. It cannot be one that was empty half a queue ago.
      laggard.overflowedAt = now.overflows.find((at) => at - laggard.keptUpAt >= this.#options.highWaterMark / 2);
      if (laggard.overflowedAt !== undefined) findings.dropping.push(subscriber);
      else if (now.seenBefore && !subscriber.slow) findings.slow.push(subscriber);
    }
    subscriber.slow = now.seenBefore || laggard.overflowedAt !== undefined;
    if (laggard.overflowedAt !== undefined) this.#countDrops(subscriber, now.published - laggard.overflowedAt);
  }

  #countDrops(subscriber: Subscriber, atLeast: number): void {
    this.droppedTotal += Math.max(0, atLeast - subscriber.dropped);
    subscriber.dropped = Math.max(subscriber.dropped, atLeast);
  }
}
