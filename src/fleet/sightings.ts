import type { MinionKeys } from "../keys/minion-keys.js";
import type { MinionDataCache } from "../minion-data/cache.js";
import { decodeBounded } from "../minion-data/document.js";
import { CacheUnreadable } from "../minion-data/folder.js";
import type { PublishPort, Subscriber } from "../transport/publish/port.js";
import { shortened } from "./masking.js";
import type { Seen } from "./minion-records.js";
import type { Presence } from "./presence.js";
import type { FleetStore } from "./store.js";

/** The time of a minion's last request is saved at most this often, and exactly at a stop. */
const LAST_SEEN_STEP_MS = 60_000;
const MAX_GRAIN_CHARS = 64;

interface Parts {
  keys: Pick<MinionKeys, "acceptedIds">;
  presence: Pick<Presence, "get" | "on" | "addressOf" | "lastUnsubscription" | "namelessAddresses">;
  publisher: Pick<PublishPort, "subscribersNamed" | "on">;
  data: Pick<MinionDataCache, "onChange" | "search">;
  fleet: FleetStore;
}

export type Connection = Omit<Seen, "by">;

/** Copies what presence and the grains say into the store, in the background, so that no request pays for it. */
export class Sightings {
  readonly #parts: Parts;
  readonly #newGrains = new Set<string>();
  readonly #subscribedAt = new WeakMap<Subscriber, number>();
  #namelessAddresses: Set<string> | undefined;
  /** Those whose connections have changed since the last sweep. */
  readonly #changed = new Set<string>();
  #sweptAllAt = Number.NEGATIVE_INFINITY;

  constructor(parts: Parts) {
    this.#parts = parts;
    parts.presence.on("connection", (id) => this.#changed.add(id));
    parts.publisher.on("subscribed", (subscribers) => {
      for (const subscriber of subscribers) {
        this.#subscribedAt.set(subscriber, Date.now());
        this.#noteChange(subscriber);
      }
    });
    parts.publisher.on("departed", (departures) => {
      for (const { subscriber } of departures) this.#noteChange(subscriber);
    });
    parts.data.onChange(({ kind, id }) => {
      if (kind === "data") this.#newGrains.add(id);
    });
  }

  /** What is known of a minion's connections: live where they are to this master, and otherwise as last reported. */
  connection(id: string): Connection | undefined {
    const { minions, members } = this.#parts.fleet;
    const own = this.#own(id);
    const others = minions.get(id)?.seen.filter(({ by }) => by !== members.own) ?? [];
    if (!others[0]) return own;
    const all = own ? [own, ...others] : others;
    // A member that has died has not reported its minions gone.
    const live = all.filter((seen) => seen === own || members.isLive(seen.by));
    const [publishPort, requestPort] = [live.some((one) => one.publishPort), live.some((one) => one.requestPort)];
    const { address, lastSeenAt } = all.reduce((a, b) => (b.lastSeenAt > a.lastSeenAt ? b : a));
    const leftAt = Math.max(...all.map(({ disconnectedAt = 0 }) => disconnectedAt));
    const disconnectedAt = publishPort || requestPort || leftAt < lastSeenAt ? undefined : leftAt;
    return { address, lastSeenAt, disconnectedAt, publishPort, requestPort };
  }

  /** Makes the next sweep look for the versions that the store lacks, as on the first start of this Brine. */
  fillInVersions(): void {
    const { keys, fleet } = this.#parts;
    for (const id of keys.acceptedIds) if (fleet.minions.get(id)?.version === undefined) this.#newGrains.add(id);
  }

  *readGrains(): Generator<void> {
    for (const id of [...this.#newGrains]) {
      if (this.#newGrains.delete(id) && this.#parts.keys.acceptedIds.has(id)) yield this.#noteSoftware(id);
    }
  }

  /** The `last` sweep before a stop sees each connected minion one more time. */
  *sweep({ last = false } = {}): Generator<void> {
    const { keys, fleet } = this.#parts;
    const isWhole = last || performance.now() - this.#sweptAllAt >= LAST_SEEN_STEP_MS;
    if (isWhole) this.#sweptAllAt = performance.now();
    const ids = isWhole ? keys.acceptedIds : [...this.#changed];
    this.#changed.clear();
    let count = 0;
    for (const id of ids) {
      if (!keys.acceptedIds.has(id)) continue;
      const [now, saved] = [this.#own(id), fleet.seenHere(id)];
      if (last && now?.publishPort) now.lastSeenAt = Date.now();
      if (now && (!saved || differ(now, saved, last ? 1 : LAST_SEEN_STEP_MS))) fleet.observe(["seen", id, now]);
      if (++count % 256 === 0) yield;
    }
  }

  /** A subscriber with no name may be any minion. */
  #noteChange({ id }: Subscriber): void {
    if (id === undefined) {
      this.#namelessAddresses = undefined;
      this.#sweptAllAt = Number.NEGATIVE_INFINITY;
    } else if (this.#parts.keys.acceptedIds.has(id)) this.#changed.add(id);
  }

  #own(id: string): Seen | undefined {
    const { presence, publisher, fleet } = this.#parts;
    const [request, left, saved] = [presence.get(id), presence.lastUnsubscription(id), fleet.seenHere(id)];
    const subscriber = publisher.subscribersNamed(id).at(-1);
    const address = presence.addressOf(id) ?? left?.address;
    if (address === undefined) return saved && { ...saved, publishPort: false, requestPort: false };
    const requestPort = request?.connected === true;
    const publishPort = subscriber !== undefined || (requestPort && this.#mayBeNameless(address));
    const leftAt = Math.max(left?.at ?? 0, request?.disconnectedAt ?? 0) || undefined;
    const subscribedAt = subscriber && this.#subscribedAt.get(subscriber);
    const lastSeenAt = Math.max(request?.lastSeenAt ?? 0, subscribedAt ?? 0, saved?.lastSeenAt ?? 0) || (leftAt ?? 0);
    const disconnectedAt = publishPort || requestPort ? undefined : leftAt;
    return { by: fleet.members.own, address, lastSeenAt, disconnectedAt, publishPort, requestPort };
  }

  /** A subscriber that gave no name may be any minion at its address. */
  #mayBeNameless(address: string): boolean {
    this.#namelessAddresses ??= this.#parts.presence.namelessAddresses();
    return this.#namelessAddresses.has(address);
  }

  #noteSoftware(id: string): void {
    const { data, fleet } = this.#parts;
    try {
      const grains = data.search("grains", [id])(id);
      const grain = (name: string) => {
        const value = decodeBounded(grains?.field(name));
        return typeof value === "string" ? shortened(value, MAX_GRAIN_CHARS) : undefined;
      };
      const known = fleet.minions.get(id);
      const [version = known?.version, os] = [grain("saltversion"), grain("osfinger") ?? grain("os")];
      if (grains && (version !== known?.version || os !== known?.os)) fleet.observe(["software", id, { version, os }]);
    } catch (error) {
      // The `minion_data` check reports it, and what was known stays.
      if (!(error instanceof CacheUnreadable)) throw error;
    }
  }
}

function differ(now: Seen, saved: Seen, stepMs: number): boolean {
  const fields = ["address", "disconnectedAt", "publishPort", "requestPort"] as const;
  return now.lastSeenAt - saved.lastSeenAt >= stepMs || fields.some((name) => now[name] !== saved[name]);
}
