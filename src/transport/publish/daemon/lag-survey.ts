import { socketsOnPort, type TcpSocket } from "../../../os/socket-table.js";
import type { DaemonMessage, DaemonOptions, Lag } from "../daemon-protocol.js";
import type { FanOut } from "./fan-out.js";
import type { Link } from "./link.js";
import { type PublishListener, peerOf } from "./listener.js";

/** The kernel prints its whole table for each survey, so a larger fleet is surveyed less often. */
const GAP = { leastMs: 1000, msPerSubscriber: 2, mostMs: 20_000, surveysPerTimeout: 8 };

/** A subscriber that was not taking data at the last survey. */
interface Stall {
  kernelBytes: number;
  lateWrites: number;
  /** When it was last known to take data, and when it was first seen not to. */
  aliveAt: number;
  seenAt: number;
}

interface Parts {
  options: DaemonOptions;
  listener: PublishListener;
  fanOut: Pick<FanOut, "lastWriteAt" | "lastBroadcastAt">;
  report(message: DaemonMessage): void;
}

/** Finds slow and dead subscribers. ZMTP 2.0 has no heartbeat, so it goes by what their hosts have acknowledged. */
export class LagSurvey {
  readonly #parts: Parts;
  #stalls = new Map<Link, Stall>();
  #last = { at: 0, broadcastAt: performance.now(), lagging: false };

  constructor(parts: Parts) {
    this.#parts = parts;
  }

  start(): void {
    setTimeout(() => this.#survey().then(() => this.start()), this.#gapMs).unref();
  }

  get #gapMs(): number {
    const { listener, options } = this.#parts;
    const forSize = Math.max(GAP.leastMs, listener.subscribers.size * GAP.msPerSubscriber);
    return Math.min(forSize, GAP.mostMs, (options.timeoutMs || Infinity) / GAP.surveysPerTimeout);
  }

  async #survey(): Promise<void> {
    const { listener, fanOut, report } = this.#parts;
    const last = this.#last;
    if (!last.lagging && (fanOut.lastWriteAt < last.at || listener.subscribers.size === 0)) return;
    const [at, broadcastAt] = [performance.now(), fanOut.lastBroadcastAt];
    const rows = await this.#unacknowledged();

    const before = this.#stalls;
    this.#stalls = new Map();
    const lags: Lag[] = [];
    for (const link of new Set([...rows.keys(), ...listener.backlogs.links])) {
      if (!listener.subscribers.has(link.connection)) continue;
      const { sendQueueBytes = 0, blocked = false } = rows.get(link) ?? {};
      if (!blocked && !link.isBehind) continue;
      const { connection, backlogBytes } = link;
      lags.push({ connection, backlogBytes: sendQueueBytes + backlogBytes, slow: before.has(link) });
      this.#judge(link, sendQueueBytes, before.get(link));
    }
    if (lags.length + before.size > 0) report({ type: "lagging", lags });
    // What was only in flight has to be looked at again too.
    this.#last = { at, broadcastAt, lagging: lags.length + rows.size > 0 };
  }

  #judge(link: Link, kernelBytes: number, known: Stall | undefined): void {
    const now = performance.now();
    const { timeoutMs } = this.#parts.options;
    const { lateWrites } = link;
    const hasMoved = known && (kernelBytes < known.kernelBytes || lateWrites > known.lateWrites);
    const { aliveAt, seenAt } = hasMoved
      ? { aliveAt: now, seenAt: now }
      : (known ?? { aliveAt: this.#last.broadcastAt, seenAt: now });
    // The next survey would be too late. Half the time must have been watched, however rare the beacons are.
    const isDead = timeoutMs > 0 && now + this.#gapMs - aliveAt > timeoutMs && now - seenAt >= timeoutMs / 2;
    if (isDead) link.close("timeout");
    else this.#stalls.set(link, { kernelBytes, lateWrites, aliveAt, seenAt });
  }

  async #unacknowledged(): Promise<Map<Link, TcpSocket>> {
    const { listener, options } = this.#parts;
    const sockets = (await socketsOnPort(options.port, { onlyUnacknowledged: true })) ?? [];
    const byPeer = new Map(sockets.map((row) => [`${row.remoteAddress} ${row.remotePort}`, row]));
    const ports = new Set(sockets.map((row) => row.remotePort));
    const rows = new Map<Link, TcpSocket>();
    for (const link of ports.size > 0 ? listener.subscribers.values() : []) {
      if (!ports.has(link.socket.remotePort ?? 0)) continue;
      const { address, port } = peerOf(link);
      // The table leaves out the zone of a link-local address.
      const row = byPeer.get(`${address.replace(/%.*/, "")} ${port}`);
      if (row) rows.set(link, row);
    }
    return rows;
  }
}
