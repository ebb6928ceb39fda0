import { dict } from "../../python-compat/value.js";
import { pack } from "../../wire/codec.js";
import { NamedSubscriber } from "../named-subscriber.js";

/** Minions drop this map in silence, which they do not for an empty frame or an empty map. */
export function beacon(n: number): Buffer {
  return pack(dict({ enc: "brine", n }), "network");
}
const BEACON_PREFIX = beacon(0).subarray(0, -1);

/**
 * The watchdog's permanent subscriber, on the library that minions use. It is written every publication, and passes on
 * only the beacons: one that arrives shows that libzmq could read all that came before it.
 */
export class LoopbackSubscriber {
  readonly #socket: NamedSubscriber;

  constructor(name: string, address: string, onBeacon: (beacon: Buffer) => void) {
    const ipv6 = address.startsWith("[");
    this.#socket = new NamedSubscriber(name, { ipv6, linger: 0, reconnectInterval: 20, receiveHighWaterMark: 0 });
    this.#socket.subscribe(BEACON_PREFIX);
    this.#socket.connect(`tcp://${address}`);
    void this.#listen(onBeacon);
  }

  close(): void {
    this.#socket.close();
  }

  async #listen(onBeacon: (beacon: Buffer) => void): Promise<void> {
    for await (const [message] of this.#socket) if (message) onBeacon(message);
  }
}
