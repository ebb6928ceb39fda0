import { EventEmitter } from "node:events";
import { LRUCache } from "lru-cache";
import type { Departure, PublishPort } from "../transport/publish/port.js";

/** Ids that are refused need not exist, so anyone could otherwise grow the record. */
const MAX_REFUSALS = 20_000;

/** Times are milliseconds since the epoch. */
export interface Sighting {
  connected: boolean;
  address: string;
  connectedAt: number;
  lastSeenAt: number;
  disconnectedAt: number | undefined;
}

export interface SignInRefusal {
  reason: "protocol-version" | "protocol-downgrade" | "max-minions" | "algorithm" | "decryption";
  detail?: string;
  version?: number;
  at: number;
}

interface PeerLink {
  readonly address: string;
  readonly closed: boolean;
}

/** How a minion's last subscription here ended. */
export interface Unsubscription {
  address: string;
  reason: Departure["reason"];
  at: number;
}

interface Parts {
  publisher: Pick<PublishPort, "subscribers" | "subscribersNamed" | "on">;
  keys: { readonly acceptedIds: ReadonlySet<string> };
}

/**
 * Which minions are there, by id and so also behind NAT. A minion is *connected* while it has an authenticated
 * connection to the request port. It is *present* if it is connected or subscribed, since after a restart an idle one
 * sends no request. Anyone can subscribe under an id, so presence is for reports, and decides nothing.
 */
export class Presence extends EventEmitter<{ connection: [id: string, isConnected: boolean] }> {
  /** The minions that are connected, and those that are subscribed, to other members of a cluster. */
  elsewhere: ReadonlySet<string> = new Set();
  subscribedElsewhere: { has(id: string): boolean; keys(): Iterable<string> } = new Set<string>();
  readonly #parts: Parts;
  readonly #unsubscriptions = new Map<string, Unsubscription>();
  readonly #sightings = new Map<string, Sighting>();
  readonly #linkCounts = new Map<string, number>();
  readonly #idOfLink = new Map<PeerLink, string>();
  readonly #idsByAddress = new Map<string, Set<string>>();
  readonly #refusals = new LRUCache<string, SignInRefusal>({ max: MAX_REFUSALS });

  constructor(parts: Parts) {
    super();
    this.#parts = parts;
    parts.publisher.on("departed", (departures) => {
      for (const { subscriber, reason } of departures) {
        const { id, address } = subscriber;
        if (this.#isAccepted(id)) this.#unsubscriptions.set(id, { address, reason, at: Date.now() });
      }
    });
  }

  /** What this master itself has seen of a minion. */
  get(id: string): Readonly<Sighting> | undefined {
    return this.#sightings.get(id);
  }

  isConnected(id: string): boolean {
    return this.#linkCounts.has(id) || this.elsewhere.has(id);
  }

  isSubscribed(id: string): boolean {
    return this.#parts.publisher.subscribersNamed(id).length > 0 || this.subscribedElsewhere.has(id);
  }

  get connectedCount(): number {
    let count = this.elsewhere.size;
    for (const id of this.#linkCounts.keys()) if (!this.elsewhere.has(id)) count++;
    return count;
  }

  presentIds(): string[] {
    const ids = new Set([...this.#linkCounts.keys(), ...this.elsewhere]);
    for (const { id } of this.#parts.publisher.subscribers) if (this.#isAccepted(id)) ids.add(id);
    for (const id of this.subscribedElsewhere.keys()) if (this.#isAccepted(id)) ids.add(id);
    return [...ids];
  }

  /** Where a minion is, or else where it last called in from. */
  addressOf(id: string): string | undefined {
    const sighting = this.#sightings.get(id);
    const subscriber = sighting?.connected ? undefined : this.#parts.publisher.subscribersNamed(id).at(-1);
    return (subscriber ?? sighting)?.address;
  }

  lastUnsubscription(id: string): Unsubscription | undefined {
    return this.#unsubscriptions.get(id);
  }

  /** The addresses of subscribers that gave no name. Each may be any minion there. */
  namelessAddresses(): Set<string> {
    const nameless = [...this.#parts.publisher.subscribers].filter(({ id }) => id === undefined);
    return new Set(nameless.map(({ address }) => address));
  }

  /** The minions that are connected here, and for which nothing subscribes. */
  *unsubscribed(): Generator<[id: string, address: string]> {
    const nameless = this.namelessAddresses();
    for (const [id, { connected, address }] of this.#sightings) {
      if (connected && !nameless.has(address) && !this.isSubscribed(id)) yield [id, address];
    }
  }

  connectedHere(): string[] {
    return [...this.#linkCounts.keys()];
  }

  /** The minions last seen at an address, connected or not. */
  idsAt(address: string): string[] {
    return [...(this.#idsByAddress.get(address) ?? [])];
  }

  /** Why a minion was last turned away, until one of its requests succeeds. */
  lastRefusal(id: string): SignInRefusal | undefined {
    return this.#refusals.peek(id);
  }

  noteRefusal(id: string, refusal: Omit<SignInRefusal, "at">): void {
    if (id.length <= 255) this.#refusals.set(id, { ...refusal, at: Date.now() });
  }

  noteRequest(id: string, link: PeerLink): void {
    const now = Date.now();
    const sighting = this.#sightings.get(id);
    if (sighting) sighting.lastSeenAt = now;
    this.#refusals.delete(id);
    if (link.closed || (sighting && this.#idOfLink.get(link) === id)) return;
    this.noteClose(link);
    this.#idOfLink.set(link, id);
    const others = this.#linkCounts.get(id) ?? 0;
    this.#linkCounts.set(id, others + 1);
    if (others > 0) return;
    this.#forgetAddress(id);
    const { address } = link;
    this.#sightings.set(id, { connected: true, address, connectedAt: now, lastSeenAt: now, disconnectedAt: undefined });
    this.#idsByAddress.set(address, (this.#idsByAddress.get(address) ?? new Set<string>()).add(id));
    this.emit("connection", id, true);
  }

  noteClose(link: PeerLink): void {
    const id = this.#idOfLink.get(link);
    if (id === undefined) return;
    this.#idOfLink.delete(link);
    const left = (this.#linkCounts.get(id) ?? 1) - 1;
    if (left > 0) {
      this.#linkCounts.set(id, left);
      return;
    }
    this.#linkCounts.delete(id);
    Object.assign(this.#sightings.get(id) ?? {}, { connected: false, disconnectedAt: Date.now() });
    this.emit("connection", id, false);
  }

  /** For a minion whose key is gone. */
  forget(id: string): void {
    if (this.#linkCounts.has(id)) for (const [link, its] of this.#idOfLink) if (its === id) this.noteClose(link);
    this.#forgetAddress(id);
    this.#sightings.delete(id);
    this.#unsubscriptions.delete(id);
  }

  #isAccepted(id: string | undefined): id is string {
    return id !== undefined && this.#parts.keys.acceptedIds.has(id);
  }

  #forgetAddress(id: string): void {
    const address = this.#sightings.get(id)?.address ?? "";
    const ids = this.#idsByAddress.get(address);
    if (ids?.delete(id) && ids.size === 0) this.#idsByAddress.delete(address);
  }
}
