import { inspect } from "../../os/proc.js";
import { Fault } from "./fault.js";

/** libzmq's buffers and queue blocks for one connection, which the allocator keeps after it has closed. */
const BYTES_PER_CONNECTION = 64 * 1024;
/** A large publication is in memory several times over for a moment. */
const BREACH_MS = 1500;
const MIB = 1024 * 1024;

/** libzmq bounds each subscriber's queue in messages. This bounds the whole daemon in bytes. */
export class MemoryCeiling {
  readonly #pid: number | undefined;
  readonly #backlogBytes: number;
  #startBytes = 0;
  #peakConnections = 0;
  #breachedAt: number | undefined;

  constructor(pid: number | undefined, backlogBytes: number) {
    this.#pid = pid;
    this.#backlogBytes = backlogBytes;
  }

  get bytes(): number {
    return this.#startBytes + this.#peakConnections * BYTES_PER_CONNECTION + this.#backlogBytes;
  }

  startAt(rssBytes: number): void {
    this.#startBytes = rssBytes;
  }

  check(rssBytes: number, subscriptions: number): Fault | undefined {
    if (subscriptions > this.#peakConnections || rssBytes > this.bytes) {
      // By descriptors where possible: a peer can subscribe many times, and one that has not yet takes memory too.
      this.#peakConnections = Math.max(this.#peakConnections, inspect(this.#pid)?.descriptors ?? subscriptions);
    }
    if (rssBytes <= this.bytes) {
      this.#breachedAt = undefined;
      return undefined;
    }
    this.#breachedAt ??= performance.now();
    if (performance.now() - this.#breachedAt < BREACH_MS) return undefined;
    const [used, ceiling] = [rssBytes, this.bytes].map((bytes) => Math.round(bytes / MIB));
    return new Fault("memory", `holds ${used} MiB, over its ceiling of ${ceiling} MiB (brine.publish.backlog_bytes)`);
  }
}
