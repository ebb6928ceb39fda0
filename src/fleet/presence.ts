import { EventEmitter } from "node:events";
import { LRUCache } from "lru-cache";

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

/**
 * Which minions are connected, judged by authenticated connections to the request port, so that it works behind NAT.
 * A minion that has not been seen is unknown, not lost: after a restart an idle one reconnects and sends nothing.
 */
export class Presence extends EventEmitter<{ change: [] }> {
  /** The minions that are connected to other members of a cluster. */
  elsewhere: ReadonlySet<string> = new Set();
  readonly #sightings = new Map<string, Sighting>();
  readonly #linkCounts = new Map<string, number>();
  readonly #idOfLink = new Map<PeerLink, string>();
  readonly #idsByAddress = new Map<string, Set<string>>();
  readonly #refusals = new LRUCache<string, SignInRefusal>({ max: MAX_REFUSALS });

  /** What this master itself has seen of a minion. */
  get(id: string): Readonly<Sighting> | undefined {
    return this.#sightings.get(id);
  }

  isConnected(id: string): boolean {
    return this.#linkCounts.has(id) || this.elsewhere.has(id);
  }

  get connectedCount(): number {
    return this.elsewhere.size === 0 ? this.#linkCounts.size : this.connectedIds().length;
  }

  connectedIds(): string[] {
    return [...new Set([...this.#linkCounts.keys(), ...this.elsewhere])];
  }

  connectedHere(): string[] {
    return [...this.#linkCounts.keys()];
  }

  /** The minions last seen at an address, connected or not. */
  idsAt(address: string): string[] {
    return [...(this.#idsByAddress.get(address) ?? [])];
  }

  /** The addresses from which a minion is connected now. */
  addresses(): Set<string> {
    return new Set([...this.#idOfLink.keys()].map((link) => link.address));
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
    this.emit("change");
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
    this.emit("change");
  }

  /** For a minion whose key is gone. */
  forget(id: string): void {
    if (this.#linkCounts.has(id)) for (const [link, its] of this.#idOfLink) if (its === id) this.noteClose(link);
    this.#forgetAddress(id);
    this.#sightings.delete(id);
  }

  #forgetAddress(id: string): void {
    const address = this.#sightings.get(id)?.address ?? "";
    const ids = this.#idsByAddress.get(address);
    if (ids?.delete(id) && ids.size === 0) this.#idsByAddress.delete(address);
  }
}
