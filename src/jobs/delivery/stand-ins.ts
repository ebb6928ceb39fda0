import type { Config } from "../../config/config.js";
import type { Presence } from "../../fleet/presence.js";
import type { MinionKeys } from "../../keys/minion-keys.js";
import type { MinionDataCache } from "../../minion-data/cache.js";
import { decodeBounded } from "../../minion-data/document.js";
import { CacheUnreadable } from "../../minion-data/folder.js";
import type { Targets } from "../../targeting/targets.js";
import { syndicIds } from "../syndics.js";
import type { DeliveryLog } from "./log.js";

export interface StandInParts {
  readonly config: Config;
  keys: Pick<MinionKeys, "acceptedIds">;
  data: MinionDataCache;
  targets: Pick<Targets, "resolve">;
  presence: Pick<Presence, "get">;
}

/** Connections that get jobs for ids other than their own: syndics, deltaproxies and the managers of resources. */
export class StandIns {
  readonly #log: Pick<DeliveryLog, "record">;
  readonly #parts: StandInParts;

  constructor(parts: StandInParts, log: Pick<DeliveryLog, "record">) {
    this.#parts = parts;
    this.#log = log;
  }

  syndics(): string[] {
    const { config, keys } = this.#parts;
    return syndicIds(config).filter((id) => keys.acceptedIds.has(id));
  }

  runsRepeats(id: string): boolean {
    const { config, data } = this.#parts;
    return data.resources.hasAny(id) || syndicIds(config).includes(id);
  }

  /** The minions whose pillar makes them the control proxy of a deltaproxy. */
  deltaproxies(): string[] {
    return this.#parts.targets.resolve("proxy:proxytype:deltaproxy", "pillar", { greedy: false }).minions;
  }

  /** Those of these absent minions that may get their jobs by a deltaproxy's connection. */
  proxied(ids: readonly string[]): string[] {
    const { config, data, presence } = this.#parts;
    const { minions } = this.#log.record;
    const neverNamed = (id: string) => minions.get(id)?.route !== "own";
    if (ids.length === 0 || !config.salt.minion_data_cache) return ids.filter(neverNamed);
    try {
      const [grainsOf, pillarOf] = [data.search("grains", ids), data.search("pillar", ids)];
      const isProxy = (id: string) =>
        pillarOf(id)?.field("proxy") !== undefined || decodeBounded(grainsOf(id)?.field("kernel")) === "proxy";
      const wasHeard = (id: string) => Boolean(minions.get(id)?.signIns || presence.get(id));
      const isUnexplained = (id: string) => minions.get(id)?.route === "shared" || (wasHeard(id) && !grainsOf(id));
      const suspects = ids.filter((id) => isProxy(id) || (neverNamed(id) && isUnexplained(id)));
      // A proxy that once had a connection of its own may have been moved under a deltaproxy since.
      return suspects.every(neverNamed) || this.deltaproxies().length > 0 ? suspects : suspects.filter(neverNamed);
    } catch (error) {
      if (error instanceof CacheUnreadable) return ids.filter(neverNamed);
      throw error;
    }
  }
}
