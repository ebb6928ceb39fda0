import { Fault } from "./fault.js";

/** Several times what a connection takes. The allocator keeps it after the connection has closed. */
const BYTES_PER_CONNECTION = 32 * 1024;
/** A large publication is in memory several times over for a moment. */
const BREACH_MS = 1500;
const MIB = 1024 * 1024;
/** For the heap's growth, and for publications on their way through. */
const WORKING_BYTES = 48 * MIB;

/** The daemon keeps its backlogs within `backlog_bytes` by itself. This finds a leak. */
export class MemoryCeiling {
  readonly #backlogBytes: number;
  #startBytes = 0;
  #peakConnections = 0;
  #breachedAt: number | undefined;

  constructor(backlogBytes: number) {
    this.#backlogBytes = backlogBytes;
  }

  get bytes(): number {
    return this.#startBytes + WORKING_BYTES + this.#peakConnections * BYTES_PER_CONNECTION + this.#backlogBytes;
  }

  startAt(rssBytes: number): void {
    this.#startBytes = rssBytes;
  }

  check(rssBytes: number, connections: number): Fault | undefined {
    this.#peakConnections = Math.max(this.#peakConnections, connections);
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
