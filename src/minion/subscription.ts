import type { Context } from "zeromq";
import { type Dict, isDict } from "../python-compat/value.js";
import { NamedSubscriber } from "../transport/named-subscriber.js";
import { BROADCAST_TOPIC, topicOf } from "../transport/publish/topics.js";
import { unpack } from "../wire/codec.js";
import type { Crypticle } from "../wire/crypticle.js";
import { Fields } from "../wire/fields.js";
import type { MinionSession } from "./session.js";

export interface SubscriptionOptions {
  context?: Context;
  ipv6: boolean;
  /** Salt's `zmq_filtering`. */
  filtering?: boolean;
  reconnectMs?: number;
  /** Keeps `connected` up to date, at the cost of two more descriptors. On by default. */
  watchConnection?: boolean;
}

/** A minion's connection to the publish port. */
export class Subscription {
  connected = false;
  /** Resolves at the first connection, or at once when the connection is not watched. */
  readonly established: Promise<void>;
  readonly #socket: NamedSubscriber;

  constructor(endpoint: string, id: string, options: SubscriptionOptions) {
    const { context, ipv6, filtering, reconnectMs = 200, watchConnection = true } = options;
    this.#socket = new NamedSubscriber(id, {
      ...(context && { context }),
      ipv6,
      linger: 0,
      reconnectInterval: reconnectMs,
    });
    this.established = watchConnection ? this.#watch() : Promise.resolve();
    this.#socket.subscribe(...(filtering ? [BROADCAST_TOPIC, topicOf(id)] : []));
    this.#socket.connect(endpoint);
  }

  /** Calls `receive` with each message, in order, until the subscription is closed. */
  async listen(receive: (message: Buffer) => Promise<void>): Promise<void> {
    for await (const frames of this.#socket) await receive(frames.at(-1) as Buffer);
  }

  close(): void {
    this.connected = false;
    this.#socket.close();
  }

  #watch(): Promise<void> {
    return new Promise((resolve) => {
      this.#socket.events.on("disconnect", () => {
        this.connected = false;
      });
      // libzmq reports no handshake under ZMTP 2.0, which is how Brine greets.
      this.#socket.events.on("connect", () => {
        this.connected = !this.#socket.closed;
        resolve();
      });
      this.#socket.events.on("end", () => resolve());
    });
  }
}

/** Opens publications by a Salt minion's rules, so that one which a real minion would drop is dropped here too. */
export function publicationReader(session: Pick<MinionSession, "shared">, signInAgain: () => Promise<unknown>) {
  let last: { key: Crypticle | undefined; serial: number | bigint } | undefined;
  // Gives `undefined` for a message that is not meant for minions, such as the watchdog's beacon.
  return async (message: Buffer): Promise<Dict | undefined> => {
    const envelope = Fields.parse(message);
    const blob = envelope?.text("enc") === "aes" ? envelope.bytes("load") : undefined;
    if (!blob) return undefined;
    const plain = session.shared?.open(blob) ?? (await signInAgain().then(() => session.shared?.open(blob)));
    const load = plain && unpack(plain);
    if (!isDict(load)) throw new Error("dropped a publication that does not open with the master's key");
    const serial = load.get("serial");
    if (typeof serial !== "number" && typeof serial !== "bigint") return load;
    if (last && last.key === session.shared && serial <= last.serial) {
      throw new Error(`dropped a publication whose serial ${serial} does not follow ${last.serial}`);
    }
    last = { key: session.shared, serial };
    return load;
  };
}
