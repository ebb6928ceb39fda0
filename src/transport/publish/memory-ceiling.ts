import type { DaemonProcess } from "./daemon-process.js";
import { Fault } from "./fault.js";

/** libzmq's buffers and queue blocks for one connection, which the allocator keeps after it has closed. */
const BYTES_PER_SUBSCRIBER = 64 * 1024;
/** A large publication is in memory several times over for a moment. */
const BREACH_MS = 1500;
const MIB = 1024 * 1024;

/** libzmq bounds each subscriber's queue in messages. This bounds the whole daemon in bytes. */
export class MemoryCeiling {
  readonly #daemon: DaemonProcess;
  readonly #backlogBytes: number;
  #startBytes = 0;
  #peakSubscribers = 0;
  #breachedAt: number | undefined;

  constructor(daemon: DaemonProcess, backlogBytes: number) {
    this.#daemon = daemon;
    this.#backlogBytes = backlogBytes;
  }

  get bytes(): number {
    return this.#startBytes + this.#peakSubscribers * BYTES_PER_SUBSCRIBER + this.#backlogBytes;
  }

  startAt(rssBytes: number): void {
    this.#startBytes = rssBytes;
  }

  check(rssBytes: number, subscriptions: number): Fault | undefined {
    if (subscriptions > this.#peakSubscribers) {
      // One peer can subscribe any number of times, which must not raise the ceiling.
      this.#peakSubscribers = Math.min(subscriptions, this.#daemon.inspect()?.descriptorSlots ?? Infinity);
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
