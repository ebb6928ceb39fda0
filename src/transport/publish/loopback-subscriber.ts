import { dict } from "../../python-compat/value.js";
import { pack } from "../../wire/codec.js";
import type { Deadline, StallTimer } from "./stall-timer.js";
import type { WatchdogLink } from "./watchdog-link.js";

const FIRST_BEACON_RETRY_MS = 10;
const PROVING: Deadline = { kind: "not-delivering", failure: "delivered no beacon" };

/** Minions drop this map in silence, which they do not for an empty frame or an empty map. */
function beacon(n: number): Buffer {
  return pack(dict({ enc: "brine", n }), "network");
}
const BEACON_PREFIX = beacon(0).subarray(0, -1);

interface LoopbackSubscriberOptions {
  /** Under `zmq_filtering` it takes only beacons: a copy of a job for each minion would overflow its queue. */
  beaconsOnly: boolean;
  stallTimer: StallTimer;
  publish(beacon: Buffer): void;
  onProgress(): void;
  onAnswer(): void;
  onProvenOrLost(): void;
}

/** The watchdog's permanent subscriber, with a count of what it has yet to receive. */
export class LoopbackSubscriber {
  link: WatchdogLink | undefined;
  /** A beacon has shown that its subscription is in force. */
  proven = false;
  lastMessageAt: number | undefined;
  unseenMessages = 0;
  unansweredPings = 0;

  readonly #options: LoopbackSubscriberOptions;
  #beacons = 0;
  #retry: NodeJS.Timeout | undefined;
  #proving = false;

  constructor(options: LoopbackSubscriberOptions) {
    this.#options = options;
  }

  adopt(link: WatchdogLink): void {
    const { beaconsOnly, stallTimer, onProgress, onAnswer, onProvenOrLost } = this.#options;
    this.link = link;
    this.unansweredPings = 0;
    link.on("progress", onProgress);
    link.on("message", (head) => this.#receive(head));
    link.on("pong", () => {
      this.unansweredPings -= 1;
      onAnswer();
    });
    // Heartbeats close it if the master was suspended for long, which is no reason to replace the daemon.
    link.on("closed", () => {
      const wasProven = this.proven;
      this.close();
      if (wasProven) onProvenOrLost();
    });
    link.subscribe(beaconsOnly ? BEACON_PREFIX : Buffer.alloc(0));
    if (!this.#proving) stallTimer.expect(PROVING);
    this.#proving = true;
    this.#repeatBeacon(FIRST_BEACON_RETRY_MS);
  }

  sendBeacon(): void {
    // Until it is proven it may miss any message, so the count starts at the latest beacon.
    this.unseenMessages = this.proven ? this.unseenMessages + 1 : 1;
    this.#options.publish(beacon(++this.#beacons));
  }

  ping(): void {
    this.unansweredPings += 1;
    this.link?.ping();
  }

  close(): void {
    clearTimeout(this.#retry);
    this.link?.close();
    this.link = undefined;
    this.proven = false;
  }

  /** Nothing says when a subscription is in force, so beacons are repeated until the latest one arrives. */
  #repeatBeacon(retryMs: number): void {
    this.sendBeacon();
    this.#retry = setTimeout(() => this.#repeatBeacon(retryMs * 2), retryMs);
  }

  #receive(head: Buffer): void {
    if (!this.proven && !head.equals(beacon(this.#beacons))) return;
    this.unseenMessages -= 1;
    this.lastMessageAt = performance.now();
    if (this.proven) {
      this.#options.onAnswer();
      return;
    }
    clearTimeout(this.#retry);
    this.#options.stallTimer.settle(PROVING);
    this.#proving = false;
    this.proven = true;
    this.#options.onProvenOrLost();
  }
}
